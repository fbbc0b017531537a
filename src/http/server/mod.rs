//! The serving end.

pub(super) mod body;
mod call;
mod kept;
pub(super) mod key;
pub(super) mod layer;
pub(super) mod problem;
pub(super) mod response;
