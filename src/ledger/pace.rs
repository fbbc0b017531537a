//! How large a batch the link carries.

use serde::{Deserialize, Serialize};

/// It is stored, so that a sync goes on from what the last one has learnt.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pace {
    /// `None` while no batch is known to be too large.
    limit: Option<u32>,
    failed_at: u32,
}

impl Pace {
    pub fn limit(self, largest: usize) -> usize {
        self.limit.map_or(largest, |limit| largest.min(limit.max(1) as usize))
    }

    /// To a quarter, since each failure may take a whole timeout. On a link that was good, the first may be an accident.
    pub fn note_failure(&mut self, sent: usize, is_refusal: bool) {
        let may_be_accident = *self == Self::default() && !is_refusal;
        self.failed_at = sent.try_into().unwrap_or(u32::MAX);
        self.limit = (!may_be_accident).then_some(self.failed_at / 4);
    }

    /// Quickly up to half of what failed, and then by a quarter.
    pub fn note_success(&mut self, sent: usize, largest: usize) {
        if self.limit.is_some() && sent < self.limit(largest) {
            return;
        }
        let grown =
            self.limit.map(|it| (self.failed_at / 2).max(it.max(1).saturating_add(it / 4 + 1)));
        self.limit = grown.filter(|&it| (it as usize) < largest);
        if self.limit.is_none() {
            *self = Self::default();
        }
    }
}
