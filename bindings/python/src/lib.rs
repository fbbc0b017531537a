//! `counterfoil._native`: the store's calls, on tuples. The Python package beside it gives them their
//! classes and their documentation, and `_native.pyi` has their types.
//!
//! No thread waits for the store while it holds the GIL, since a handler on another thread may hold the
//! store's lock and be waiting for the GIL.

// Each module imports only from those in the paragraphs before it.
mod callback;

mod error;

mod decode;
mod encode;
mod key;
mod turn;

mod options;
mod rows;

mod transaction;

mod operation;

mod outbox;

mod store;

/// The native half of `counterfoil`. Nothing in it is public.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::operation::Claim;
    #[pymodule_export]
    use crate::outbox::{Delivery, Relay};
    #[pymodule_export]
    use crate::rows::Snapshot;
    #[pymodule_export]
    use crate::store::Store;
    #[pymodule_export]
    use crate::transaction::Transaction;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
