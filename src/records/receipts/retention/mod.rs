//! Plans the commits that age receipts and keep the index small. Nothing here writes.

pub(crate) mod ageing;
pub(crate) mod catalog;
pub(crate) mod forecast;
pub(crate) mod rebuild;
pub(crate) mod stage;
