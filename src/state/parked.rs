//! The number of parked effects, which is stored nowhere.

use std::sync::{Arc, OnceLock};

use crate::error::Result;

/// It is counted once for all the states that follow from one load, and commits then adjust it.
#[derive(Clone, Default)]
pub(crate) struct ParkedCount {
    at_load: Arc<OnceLock<i64>>,
    /// What commits have added since the load, or taken away.
    pub change: i64,
}

impl ParkedCount {
    /// `count` reads the outbox of this state, and is called only if no other state's has been read.
    pub fn get_or_count(&self, count: impl FnOnce() -> Result<i64>) -> Result<u64> {
        let at_load = match self.at_load.get() {
            Some(&known) => known,
            None => count().map(|now| *self.at_load.get_or_init(|| now - self.change))?,
        };
        debug_assert!(at_load + self.change >= 0, "only a parked effect is taken off the count");
        Ok((at_load + self.change).max(0).unsigned_abs())
    }
}
