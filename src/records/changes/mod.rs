//! The record of the changes that operators have asked for. No answer to an operation depends on it.

pub(crate) mod record;

use super::kind::{RecordKind, Verification};
use super::repair::RepairContext;
use crate::error::Result;
use crate::state::State;
use crate::storage::TableId;

pub(crate) struct ChangeRecords;

impl RecordKind for ChangeRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        found.check_table(state, TableId::Changes, check).map(drop)
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair.remove_damaged(TableId::Changes, check)
    }

    /// They are of one file and its machine's users, so they are not exported.
    #[cfg(feature = "export")]
    fn export(&self, _: &State, _: &mut super::lines::LineWriter<'_>) -> Result<()> {
        Ok(())
    }
}

fn check(key: &[u8], value: &[u8]) -> Result<()> {
    record::decode(key, value).map(drop)
}
