//! What every kind of record stands on: the store's header and manifest, and one durable state of
//! the store.

pub(crate) mod durable;
pub(crate) mod header;
pub(crate) mod id_hash;
pub(crate) mod losses;
pub(crate) mod manifest;
pub(crate) mod schema;
pub(crate) mod seq;
