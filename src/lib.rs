//! An embedded idempotency store.
//!
//! A caller that times out cannot know whether its operation happened. Counterfoil commits the
//! operation's **receipt** and its change of state in one atomic write to one file, so a
//! retry gets the original answer and is never applied twice: not after a crash or an upgrade,
//! nor after the receipt has aged out.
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
//! If you are new here, read `docs/guide.md` in the repository, which builds a whole daemon.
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
//! | go on after damage or a failing disk | [`Store::health`], [`Store::lost_rows`], [`Store::accept_loss`] |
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

// Each module imports only from those in the paragraphs before it.
mod events;
mod sync;

mod clock;
mod task;

mod error;

mod limits;
mod memory;

mod codec;

mod model;

mod fingerprint;

mod storage;

mod state;

mod records;

mod rebuild;

mod legacy;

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

pub use api::{
    Answers, Batch, Begun, Decision, HeldClaim, Keys, Migration, NewRows, Operation, Pending,
    Reply, Row, Rows, Snapshot, Store, Table, Transaction,
};
pub use clock::{Clock, ClockReport, DateDoubt, ManualClock, Timestamp};
pub use codec::{AsKey, Encoded, KeyPart, KeyPrefix, TableKey};
pub use engine::commit::condition::Condition;
pub use engine::commit::counters::Counters;
pub use engine::commit::lookup::{Evidence, Status};
pub use engine::config::Access;
pub use engine::upkeep::compaction::Compaction;
pub use engine::upkeep::scheduler::Sweeping;
pub use error::code::ErrorCode;
pub use error::{Blocked, BoxError, Error, FailedClaim, FileProblem, Result, Retry, UntracedIds};
pub use fingerprint::{JsonText, RawBytes, unordered};
pub use limits::Limits;
pub use model::{
    Backoff, DatedKeys, Difference, Epoch, Fingerprint, Keep, Latency, Loss, LostEffect, LostIds,
    LostRows, OperationId, Outcome, Policy, Progress, Receipt, Recovery, Rejection, Repair,
    ReplayAge, ResultType, Review, Revision, Space, Stats, SweepReport, Usage, Verdict,
};
pub use raw::concerns::Concern;
pub use raw::health::Health;
pub use raw::options::Options;
pub use raw::transfer::Overwrite;
pub use records::changes::record::Change;
pub use records::claims::claim::{Claim, FencingToken, Lease, Settlement};
pub use records::kind::Verification;
pub use records::outbox::effect::{Effect, EffectId};
pub use records::receipts::history::{Cursor, HistoryPage, HistoryQuery, ScopeInfo};
pub use records::receipts::retention::stage::Ages;
pub use records::refusals::record::{RefusedAs, RefusedRetry};
pub use records::rows::table::UntypedRow;
pub use records::rows::untyped::TableInfo;
pub use relay::handle::{Relay, RunningRelay};
#[cfg(unix)]
pub use relay::polled::{Delivery, PolledRelay};
pub use relay::sink::{
    AsyncBatchSink, AsyncSink, BatchOutcome, BatchSink, Failure, FailureKind, Sink,
};
pub use storage::FORMAT_VERSION;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/tables.md")]
#[doc = include_str!("../docs/effects-and-claims.md")]
#[doc = include_str!("../docs/retention.md")]
#[doc = include_str!("../docs/upgrades.md")]
#[cfg_attr(all(feature = "http-server", feature = "ledger"), doc = include_str!("../docs/http.md"))]
struct CodeInTheDocs;
