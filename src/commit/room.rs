//! What the disk budget lets an operation write.

use super::group::{Group, Written};
use crate::state::durable::State;
use crate::types::error::{Error, Result};

/// A smaller write is covered by the budget's reserve.
const LARGE_WRITE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    /// New work is taken. A large write must fit in this many bytes.
    For(u64),
    /// Only what ends open work or frees space is taken.
    Full { has_reserve: bool },
    /// Nothing can be freed while the snapshot lasts, so only what ends open work is taken.
    HeldBySnapshot,
}

impl Room {
    pub const UNLIMITED: Self = Self::For(u64::MAX);

    /// Fails unless any new work is taken.
    pub fn check(self) -> Result<()> {
        match self {
            Self::For(_) => Ok(()),
            Self::Full { .. } => Err(Error::Full),
            Self::HeldBySnapshot => Err(Error::HeldBySnapshot),
        }
    }

    /// Checks a receipt of about this size together with what its handler has written, and notes
    /// there what a full store gains by it.
    pub(super) fn check_writes(
        self,
        state: &State,
        group: &Group,
        written: &mut Written,
        receipt_bytes: usize,
    ) -> Result<()> {
        let fits = match self {
            Self::For(_) if written.bytes + receipt_bytes < LARGE_WRITE_BYTES => true,
            Self::For(room) => {
                let rows = written.rows.rows.values().flatten().map(Vec::len);
                let values = rows.chain(written.effects.iter().map(|effect| effect.body.len()));
                // redb gives a large value a power of two of pages.
                values.chain([receipt_bytes]).map(|it| it.next_power_of_two() as u64).sum::<u64>()
                    <= room
            }
            Self::Full { has_reserve } => {
                let replaced = written.rows.replaced_bytes(state, &group.rows)?;
                let kept = written
                    .rows
                    .rows
                    .iter()
                    .filter_map(|(key, it)| Some(key.len() + it.as_ref()?.len()));
                // While the reserve lasts, it pays for the receipts of small removals.
                let added = kept.sum::<usize>() + if has_reserve { 0 } else { receipt_bytes };
                written.freed_bytes = replaced.saturating_sub(added);
                added < replaced && written.effects.is_empty() && receipt_bytes < LARGE_WRITE_BYTES
            }
            Self::HeldBySnapshot => false,
        };
        if fits { Ok(()) } else { self.check().and(Err(Error::Full)) }
    }
}
