//! The stored bytes, as `docs/format.md` describes them. Pure: nothing here does I/O, and no
//! input makes it panic.

pub(crate) mod claim;
pub(crate) mod effect;
pub(crate) mod link;
pub(crate) mod receipt;
pub(crate) mod retired;
pub(crate) mod row;
pub(crate) mod segment;
