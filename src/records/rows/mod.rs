//! The application's tables.

#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod layers;
pub(crate) mod lost;
pub(crate) mod record;
pub(crate) mod scan;
mod sides;
pub(crate) mod span;
pub(crate) mod table;
pub(crate) mod untyped;
pub(crate) mod writes;

use serde::de::IgnoredAny;

use super::kind::{RecordKind, Verification};
use super::repair::RepairContext;
use crate::clock::Now;
use crate::codec::encoded;
use crate::error::Result;
use crate::model::{Revision, Stats};
use crate::state::State;
use crate::storage::{TableId, Tally, frame};

const NOT_OURS: &str = "is no row that this store wrote";

pub(crate) struct RowRecords;

impl RecordKind for RowRecords {
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        let mut live = sides::LiveRows::new(state);
        found.rows = found.check_table(state, TableId::Rows, |key, stored| {
            if check(key, stored)? > state.head.revision {
                Err(frame::damage(TableId::Rows, key, NOT_OURS))
            } else {
                live.table_of(key).map(drop)
            }
        })?;
        Ok(())
    }

    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        let mut head = repair.manifest.head;
        repair.remove_damaged(TableId::Rows, |key, stored| {
            span::table_of(key).ok_or_else(|| frame::damage(TableId::Rows, key, NOT_OURS))?;
            head.revision = head.revision.max(check(key, stored)?);
            Ok(())
        })?;
        // A manifest that was found in a loose leaf may be older than the rows. Raise its revision
        // to the highest that a row has, so that none is issued twice.
        repair.manifest.head = head;
        let spans = Vec::from_iter(repair.gaps_in(TableId::Rows).map(|gap| gap.keys.clone()));
        lost::add(repair, spans);
        sides::recover_places(repair)?;
        repair.commit()
    }

    fn measure(&self, state: &State, _: Now, stats: &mut Stats) -> Result<()> {
        let Tally { count, bytes } = state.tables.row_tally()?;
        stats.rows.add(count, bytes);
        Ok(())
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::records::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}

/// Checks a row's record and that its value is well-formed CBOR, and returns its revision.
fn check(key: &[u8], stored: &[u8]) -> Result<Revision> {
    let record::Stored { revision, value, .. } = record::decode(key, stored)?;
    encoded::read::<IgnoredAny>(value)
        .map(|_| revision)
        .map_err(|_| frame::damage(TableId::Rows, key, NOT_OURS))
}
