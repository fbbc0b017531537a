//! The typed API: serde and Rust's own key types, over [`raw`](crate::raw). It decides nothing
//! itself.

mod asynchronous;
mod batch;
mod claims;
mod keys;
mod maintenance;
mod migration;
mod operation;
mod replace;
mod reply;
mod snapshot;
mod store;
mod tables;
mod transaction;

pub use self::asynchronous::Pending;
pub use self::batch::{Answers, Batch};
pub use self::claims::{Begun, HeldClaim};
pub use self::keys::Keys;
pub use self::migration::Migration;
pub use self::operation::Operation;
pub use self::replace::NewRows;
pub use self::reply::Reply;
pub use self::snapshot::Snapshot;
pub use self::store::Store;
pub use self::tables::{Row, Rows, Table};
pub use self::transaction::{Decision, Transaction};
