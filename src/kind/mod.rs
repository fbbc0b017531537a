//! What a kind of record provides, so that work on a whole store can loop over the kinds.

#[cfg(feature = "export")]
pub(crate) mod bytes;
#[cfg(feature = "export")]
pub(crate) mod import;
#[cfg(feature = "export")]
pub(crate) mod lines;
pub(crate) mod stats;
pub(crate) mod verification;

#[cfg(feature = "export")]
use self::lines::LineWriter;
use self::stats::Stats;
use self::verification::Verification;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::time::timestamp::Now;
use crate::types::error::Result;

/// One kind of record. Its folder holds all that depends on its bytes.
pub(crate) trait Kind {
    /// The areas that hold its records, which a backup copies.
    fn areas(&self) -> &'static [Area];

    /// Notes every damaged record in `found`. Only other failures are errors.
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()>;

    /// Fills in its part of `stats`.
    fn measure(&self, state: &State, now: Now, stats: &mut Stats) -> Result<()>;

    /// Writes its lines of an export.
    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut LineWriter<'_>) -> Result<()>;
}
