//! The serving end.

pub(super) mod body;
mod call;
mod coding;
mod fields;
mod intent;
mod kept;
pub(super) mod key;
pub(super) mod layer;
mod legacy;
pub(super) mod problem;
pub(super) mod response;
pub(super) mod service;
