//! Sequences of operations, sweeps, policies and reopens against the model.

use sha2::{Digest, Sha256};

#[path = "../../tests/store/model.rs"]
mod model;

pub use model::check;

/// Any bytes are a history, so these are just repeatable noise.
pub fn seeds() -> Vec<Vec<u8>> {
    (0..8).map(|seed| (0..16).flat_map(|block| Sha256::digest([seed, block])).collect()).collect()
}
