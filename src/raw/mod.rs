//! The whole store on bytes, with no type parameters: for tools, and for bindings to other languages.
//!
//! Values are [CBOR](crate::Encoded), tables are named together with the form of their keys,
//! handlers are `dyn`, and each error has a [stable number](crate::Error::code). The typed API is
//! built on this one, so either replays the other's receipts and reads the other's rows.
//!
//! ```
//! use counterfoil::raw::{Operation, Payload, Store, Table};
//! use counterfoil::{Encoded, KeyPart, OperationId, Options, Outcome};
//!
//! let store = Store::open_in_memory(&Options::new())?;
//! let (stock, bolt) = (Table::new("stock", "string")?, [KeyPart::Text("bolt".into())]);
//! let id = OperationId::new("shop-1", "count-1")?;
//! let count = || Operation::new(id.clone(), "stock.count".into(), Payload::json(r#"{"bolt": 7}"#));
//!
//! let seven = Encoded::from_cbor(&[7])?;
//! store.execute(count(), &mut |tx| {
//!     tx.put(&stock, &bolt, &seven)?;
//!     Ok(Outcome::Accepted(seven.clone()))
//! })?;
//! assert!(store.execute(count(), &mut |_| Err("it ran twice".into()))?.is_replay());
//! assert_eq!(store.snapshot()?.get(&stock, &bolt)?.map(|row| row.value), Some(seven));
//! # Ok::<(), counterfoil::Error>(())
//! ```

pub(crate) mod batch;
mod claims;
pub(crate) mod concerns;
pub mod control;
pub(crate) mod health;
pub(crate) mod maintenance;
mod open;
pub(crate) mod options;
pub(crate) mod outbox;
mod replace;
pub(crate) mod snapshot;
pub(crate) mod store;
pub(crate) mod transfer;

pub use self::batch::{Batch, BatchHandler};
pub use self::replace::{Fill, NewRows};
pub use self::snapshot::Snapshot;
pub use self::store::Store;
pub use crate::codec::{Token, Tokens};
pub use crate::engine::commit::transaction::{Handler, Reserve, Settle, Transaction, Write};
pub use crate::fingerprint::{Operation, Payload};
pub use crate::model::Reply;
pub use crate::records::claims::claim::{Begun, HeldClaim};
pub use crate::records::rows::scan::Rows;
pub use crate::records::rows::table::{Keys, Row, Table};
