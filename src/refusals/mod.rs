//! The record of recent mismatches and expired retries. It is only for people, so no answer depends on it.

pub(crate) mod recent;
mod record;
pub(crate) mod refused;

use crate::kind::Kind;
use crate::kind::repairing::Repairing;
use crate::kind::verification::Verification;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::types::error::Result;

pub(crate) struct RefusalRecords;

impl Kind for RefusalRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        found.check_area(state, Area::Refusals, check).map(drop)
    }

    fn repair(&self, repair: &mut Repairing<'_>) -> Result<()> {
        repair.remove_damaged(Area::Refusals, check)
    }
}

fn check(key: &[u8], value: &[u8]) -> Result<()> {
    record::decode(key, value).map(drop)
}
