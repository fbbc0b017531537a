//! The findings of a verification.

use std::fmt::Debug;

use crate::state::durable::State;
use crate::storage::area::Area;
use crate::types::error::{Error, Result};

pub(super) const MAX_PROBLEMS: usize = 100;

/// What verification found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Verification {
    /// The receipts that were read.
    pub receipts: u64,
    /// The application's rows that were read.
    pub rows: u64,
    /// What is damaged, one sentence each, up to 100 of them.
    pub problems: Vec<String>,
    /// The receipts that a repair has given up, and whose retries fail until they have aged out.
    pub(crate) lost_receipts: u64,
}

impl Verification {
    /// Whether nothing is damaged.
    #[must_use]
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    /// Notes damage and goes on. Any other error ends the verification.
    pub(crate) fn note(&mut self, checked: Result<()>) -> Result<()> {
        let problem = match checked {
            Err(Error::Damaged(problem)) => problem,
            other => return other,
        };
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
        Ok(())
    }

    /// Checks each record of an area, and that none is lost. Returns their number.
    pub(crate) fn check_area(
        &mut self,
        state: &State,
        area: Area,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        let scanned = state.each_record(area, |key, value| {
            count += 1;
            self.note(check(key, value))
        });
        self.note(scanned)?;
        Ok(count)
    }
}
