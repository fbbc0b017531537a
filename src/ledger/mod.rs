//! The sending side: what a daemon has asked of the store above it, and what became of each
//! request. It needs the feature `ledger`.
//!
//! [Record](Ledger::record) an [`Intent`] before its first send, and call
//! [`sync`](Ledger::sync) with a [`Transport`] whenever the server may be reachable.
//! [`view`](Ledger::view) shows confirmed state with pending work on top, and
//! [`handover`](Ledger::handover) what is still open.

mod answers;
mod entry;
mod handle;
mod intent;
mod manual_actions;
mod order;
mod payloads;
mod queue;
mod records;
mod scope_rows;
mod sync;
mod transport;
mod witness;

pub use answers::Received;
pub use entry::{Entry, Handover, Hold, Standing};
pub use handle::{Confirmed, Ledger, LocalView};
pub use intent::{Intent, Recorded};
pub use manual_actions::Warning;
pub use sync::{Stop, SyncOptions, Synced};
pub use transport::{Answer, Answered, Outgoing, Server, ServerReceipt, Transport, TransportError};
