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
use self::repairing::Repairing;
use self::stats::Stats;
use self::verification::Verification;
use crate::state::durable::State;
use crate::time::now::Now;
use crate::types::error::Result;

/// One kind of record. Its folder holds all that depends on its bytes.
pub(crate) trait Kind {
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
