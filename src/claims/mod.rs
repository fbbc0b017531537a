//! Claims on work that runs outside any transaction.

pub(crate) mod claim;
#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod index;
pub(crate) mod record;
mod repair;

use crate::kind::Kind;
use crate::kind::repairing::Repairing;
use crate::kind::stats::Stats;
use crate::kind::verification::Verification;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::frame;
use crate::time::now::Now;
use crate::types::error::{Error, Result};

pub(crate) struct ClaimRecords;

impl Kind for ClaimRecords {
    fn repair(&self, repair: &mut Repairing<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        let check = |key: &[u8], value: &[u8]| {
            let (hash, claim) = record::decode(key, value)?;
            if hash != state.header.hash(claim.id()) || claim.token.number > state.manifest.tokens {
                return Err(frame::damage(Area::Claims, key, "is no claim that this store began"));
            }
            Ok(())
        };
        let claims = found.check_area(state, Area::Claims, check)?;
        let copies = found.check_area(state, Area::ClaimCopies, |key, value| {
            let (hash, copy) = record::decode_in(Area::ClaimCopies, key, value)?;
            let agrees = record::get(state, hash)?.is_some_and(|it| it.without_detail() == copy);
            if agrees {
                Ok(())
            } else {
                Err(frame::damage(Area::ClaimCopies, key, "does not agree with its claim"))
            }
        })?;
        if claims != copies {
            found
                .note(Err(Error::damaged(format_args!("{claims} claims have {copies} copies"))))?;
        }
        Ok(())
    }

    fn measure(&self, state: &State, now: Now, stats: &mut Stats) -> Result<()> {
        state.each_record(Area::Claims, |key, value| {
            let claim = record::decode(key, value)?.1.at(now.store);
            if claim.is_open() {
                stats.claims.add(1, (key.len() + value.len()) as u64);
                stats.unsettled_claims += u64::from(!claim.is_processing());
            }
            Ok(())
        })
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::kind::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}
