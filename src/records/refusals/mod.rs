//! The record of recent mismatches and expired retries. It is only for people, so no answer depends on it.

pub(crate) mod recent;
pub(crate) mod record;

use super::kind::{RecordKind, Verification};
use super::repair::RepairContext;
use crate::error::Result;
use crate::state::State;
use crate::storage::TableId;

pub(crate) struct RefusalRecords;

impl RecordKind for RefusalRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        found.check_table(state, TableId::Refusals, check).map(drop)
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair.remove_damaged(TableId::Refusals, check)
    }

    /// Refusals describe one store's recent traffic, so they are not exported.
    #[cfg(feature = "export")]
    fn export(&self, _: &State, _: &mut super::lines::LineWriter<'_>) -> Result<()> {
        Ok(())
    }
}

fn check(key: &[u8], value: &[u8]) -> Result<()> {
    record::decode(key, value).map(drop)
}
