//! What a kind of record provides, so that work on a whole store can loop over the kinds.

#[cfg(feature = "export")]
pub(crate) mod bytes;
#[cfg(feature = "export")]
pub(crate) mod import;
#[cfg(feature = "export")]
pub(crate) mod lines;
pub(crate) mod repairing;
pub(crate) mod stats;
pub(crate) mod verification;

#[cfg(feature = "export")]
use self::lines::LineWriter;
use self::stats::Stats;
use self::verification::Verification;
use crate::kind::repairing::Repairing;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::records::Records;
use crate::time::now::Now;
use crate::types::error::Result;
use crate::types::format::Format;

pub(crate) type Upgraded<'a> = Box<dyn Iterator<Item = Result<Records>> + 'a>;

/// One kind of record. Its folder holds all that depends on its bytes.
pub(crate) trait Kind {
    /// The areas that hold its records, which a backup copies.
    fn areas(&self) -> &'static [Area];

    /// The records of an area as a later format has them, in runs of bounded size, or `None` if
    /// they stay as they are.
    fn upgraded<'a>(&self, _state: &'a State, _area: Area, _to: Format) -> Option<Upgraded<'a>> {
        None
    }

    /// Notes every damaged record in `found`. Only other failures are errors.
    fn verify(&self, state: &State, found: &mut Verification) -> Result<()>;

    /// Makes its records agree again with one another, and notes what is lost.
    fn repair(&self, repair: &mut Repairing<'_>) -> Result<()>;

    /// Fills in its part of `stats`, if it has one.
    fn measure(&self, _state: &State, _now: Now, _stats: &mut Stats) -> Result<()> {
        Ok(())
    }

    /// Writes its lines of an export, if it has any.
    #[cfg(feature = "export")]
    fn export(&self, _state: &State, _out: &mut LineWriter<'_>) -> Result<()> {
        Ok(())
    }
}
