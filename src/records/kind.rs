//! What a kind of record provides, so that work on a whole store can loop over the kinds, and the
//! report that their verification fills in.

use std::fmt::Debug;

#[cfg(feature = "export")]
use super::lines::LineWriter;
use super::repair::RepairContext;
use crate::clock::Now;
use crate::error::{Error, Result};
use crate::model::{MAX_PROBLEMS, Stats};
use crate::state::State;
use crate::storage::TableId;

/// One kind of record. Its folder holds all that depends on its bytes.
pub(crate) trait RecordKind {
    /// Notes every damaged record in `found`. Only other failures are errors.
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()>;

    /// Makes its records agree with one another again, and notes what is lost. It must commit its
    /// edits before it returns, and be safe to run again after a crash.
    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()>;

    /// Fills in its part of `stats`, if it has one.
    fn measure(&self, _state: &State, _now: Now, _stats: &mut Stats) -> Result<()> {
        Ok(())
    }

    /// Writes its lines of an export. What is left out does not survive an import.
    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut LineWriter<'_>) -> Result<()>;
}

/// A kind that no answer depends on, so a repair drops what is damaged. Its records describe one
/// file and those who use it, so they are not exported.
pub(crate) struct Expendable {
    pub table: TableId,
    /// Fails if a key and its value do not decode.
    pub check: fn(&[u8], &[u8]) -> Result<()>,
}

impl RecordKind for Expendable {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        found.check_table(state, self.table, self.check).map(drop)
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair.remove_damaged(self.table, self.check)
    }

    #[cfg(feature = "export")]
    fn export(&self, _: &State, _: &mut LineWriter<'_>) -> Result<()> {
        Ok(())
    }
}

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
    /// The receipts that a repair has found lost, and whose retries fail until they have aged out.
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
        // Several checks may meet the same damaged record, which is listed once.
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
        Ok(())
    }

    /// Checks each record of a table, and that none is lost. Returns their number.
    pub(crate) fn check_table(
        &mut self,
        state: &State,
        table: TableId,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        let scanned = state.each_record(table, |key, value| {
            count += 1;
            self.note(check(key, value))
        });
        // A scan that breaks off, or that finds fewer records than the table's count, is damage
        // too.
        self.note(scanned)?;
        Ok(count)
    }
}
