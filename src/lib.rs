//! An embedded idempotency store.
//!
//! A caller that times out cannot know whether its operation happened. Counterfoil commits the
//! operation's **receipt** and its change of state in one atomic write to one file, so a
//! retry gets the original answer and never a second effect: after a crash, after an upgrade,
//! and even after the receipt has aged out.
//!
//! ```
//! use counterfoil::{Operation, OperationId, Outcome, Store, Table};
//!
//! const BALANCE: Table<String, u64> = Table::new("balance");
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("meter.db");
//! let store = Store::open(path)?;
//! let top_up = |key: &str, cents: u64| {
//!     let id = OperationId::new("meter-7", key)?;
//!     store.execute(Operation::new(id, "top-up", cents), |tx| {
//!         let balance = tx.get(BALANCE, "meter-7")?.unwrap_or(0) + cents;
//!         tx.put(BALANCE, "meter-7", &balance)?;
//!         Ok(Outcome::Accepted(balance))
//!     })
//! };
//!
//! assert_eq!(top_up("a", 500)?.outcome(), &Outcome::Accepted(500));
//! assert_eq!(top_up("b", 200)?.outcome(), &Outcome::Accepted(700));
//! // The retry gets its own first answer, and changes nothing.
//! assert_eq!(top_up("a", 500)?.outcome(), &Outcome::Accepted(500));
//! assert_eq!(store.snapshot()?.get(BALANCE, "meter-7")?, Some(700));
//! # Ok::<(), counterfoil::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | describe an intent | [`Operation`], [`OperationId`] |
//! | execute it | [`Store::execute`], [`Store::execute_async`], [`Store::execute_batch`] |
//! | write a handler | [`Transaction`], [`Table`], [`Outcome`] |
//! | read state and history | [`Snapshot`], [`Store::status`] |
//! | change a payload or a result | [`Operation::older_payload`], [`ResultType`] |
//! | choose what is kept | [`Policy`], [`Store::generate_key`] |
//! | send a message once it has committed | [`Transaction::emit`], [`Relay`] |
//! | do work outside the store | [`Store::begin`] |
//! | back up, restore or check a store | [`Store::backup`], [`Options::restore`], [`Store::verify`] |
//! | go on after damage or a failing disk | [`Options::recover_in_place`], [`Options::salvage`], [`Store::lost_rows`] |
//! | convert a file of an older format | [`Store::open`], [`Options::upgrade`] |
//! | say why a retry was refused | [`Options::explain_refusals`], [`Store::explain`], [`Store::refusals`] |
//! | watch a running store | [`Store::health`], [`Store::counters`] |
//! | handle a failure | [`Error`], [`Error::retry`] |
//! | work on bytes, in a tool or from another language | [`raw`], [`Error::code`] |
//! | test an application | [`Options::open_in_memory`], [`Options::open_copy_in_memory`], [`ManualClock`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `http-server`, `http-client` | The module `http`: routes that are safe to retry, and a sink for the outbox |
//! | `ledger` | The module `ledger`: the sending side |
//! | `http` | Those three |
//! | `nats` | The module `nats`: a sink for JetStream |
//! | `export` | Export and import as JSON Lines |
//! | `testing` | The module `testing`: a simulated disk that fills up, fails and loses power |
//! | `tracing` | Events under the target `counterfoil`. They carry ids, and never a payload, a result or a detail |
//! | `cli` | The `counterfoil` tool |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

// Each module imports only from those before it.
mod events;
mod sync;
mod task;
mod time;

mod types;

mod fingerprint;
mod storage;

mod state;

mod kind;

mod receipts;
mod rows;

mod claims;
mod outbox;
mod refusals;

mod admin;

mod legacy;

mod commit;

mod upkeep;

mod engine;

pub mod raw;

mod api;

mod relay;

#[cfg(any(feature = "http-client", feature = "http-server"))]
pub mod http;
#[cfg(feature = "ledger")]
pub mod ledger;
#[cfg(feature = "nats")]
pub mod nats;
#[cfg(feature = "testing")]
pub mod testing;

#[doc(hidden)]
pub mod unstable;

pub use api::claims::{Begun, HeldClaim};
pub use api::keys::Keys;
pub use api::migration::Migration;
pub use api::operation::Operation;
pub use api::transaction::{Decision, Transaction};
pub use claims::claim::{Claim, FencingToken, Lease, Settlement};
pub use commit::counters::Counters;
pub use commit::status::{Evidence, Status};
pub use engine::open::Access;
pub use fingerprint::payload::{JsonText, RawBytes, unordered};
pub use kind::stats::{Stats, Usage};
pub use kind::verification::Verification;
pub use outbox::effect::{Effect, EffectId};
pub use receipts::history::{Cursor, HistoryPage, HistoryQuery};
pub use receipts::retention::stage::Ages;
pub use receipts::scopes::ScopeInfo;
pub use refusals::refused::{RefusedAs, RefusedRetry};
pub use relay::handle::{Relay, RunningRelay};
pub use relay::sink::{AsyncSink, Failure, FailureKind, Sink};
pub use rows::key::{AsKey, KeyPrefix, TableKey};
pub use rows::listing::TableInfo;
pub use rows::parts::KeyPart;

pub use api::batch::{Answers, Batch};
pub use api::pending::Pending;
pub use api::snapshot::Snapshot;
pub use api::store::Store;
pub use api::tables::{Row, Rows, Table};
pub use commit::condition::Condition;
pub use raw::health::Health;
pub use raw::options::Options;
pub use raw::transfer::Overwrite;
pub use rows::table::UntypedRow;
pub use storage::failure::quiet_about_damage;
pub use storage::layout::FORMAT_VERSION;
pub use time::clock::{Clock, ManualClock};
pub use time::report::{ClockReport, DateDoubt};
pub use time::timestamp::Timestamp;
pub use types::backoff::Backoff;
pub use types::difference::Difference;
pub use types::encoded::Encoded;
pub use types::error::{Blocked, BoxError, Error, ErrorCode, Refusal, Result, Retry};

pub use api::reply::Reply;
pub use types::id::OperationId;
pub use types::intent::Fingerprint;
pub use types::latency::Latency;
pub use types::limits::Limits;
pub use types::outcome::{Outcome, Rejection, Review, Verdict};
pub use types::policy::{DatedKeys, Keep, Policy};
pub use types::progress::Progress;
pub use types::receipt::{Epoch, Receipt, ResultType, Revision};
pub use types::recovery::Recovery;
pub use types::repair::{LostEffect, LostIds, LostRows, Repair, UntracedIds};
pub use types::reply::ReplayAge;
pub use types::space::Space;
pub use types::sweep::SweepReport;
pub use upkeep::compaction::Compaction;
pub use upkeep::scheduler::Sweeping;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/operations.md")]
#[doc = include_str!("../docs/support.md")]
#[doc = include_str!("../docs/retention.md")]
#[doc = include_str!("../docs/time.md")]
#[doc = include_str!("../docs/outbox.md")]
#[doc = include_str!("../docs/claims.md")]
#[doc = include_str!("../docs/tables.md")]
#[doc = include_str!("../docs/upgrades.md")]
#[doc = include_str!("../docs/from-redb.md")]
#[cfg_attr(feature = "http-server", doc = include_str!("../docs/serving.md"))]
#[cfg_attr(feature = "ledger", doc = include_str!("../docs/sending.md"))]
struct CodeInTheDocs;
