//! The application's tables.

#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod layers;
pub(crate) mod record;
pub(crate) mod table;

use serde::de::IgnoredAny;

use crate::kind::Kind;
use crate::kind::stats::Stats;
use crate::kind::verification::Verification;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::storage::totals::Tally;
use crate::time::timestamp::Now;
use crate::types::encoded;
use crate::types::error::Result;

pub(crate) struct RowRecords;

impl Kind for RowRecords {
    fn areas(&self) -> &'static [Area] {
        &[Area::Rows]
    }

    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        found.rows = found.check_area(state, Area::Rows, |key, stored| {
            let (revision, value) = record::decode(key, stored)?;
            if revision > state.head.revision || encoded::decode::<IgnoredAny>(value).is_err() {
                return Err(frame::damage(Area::Rows, key, "is no row that this store wrote"));
            }
            Ok(())
        })?;
        Ok(())
    }

    fn measure(&self, state: &State, _: Now, stats: &mut Stats) -> Result<()> {
        let Tally { count, bytes } = state.tables.row_tally()?;
        stats.rows.add(count, bytes);
        Ok(())
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::kind::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}
