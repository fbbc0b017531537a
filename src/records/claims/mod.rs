//! Claims on work that runs outside any transaction.

pub(crate) mod claim;
#[cfg(feature = "export")]
pub(crate) mod export;
pub(crate) mod index;
pub(crate) mod record;
mod repair;

use super::kind::{RecordKind, Verification};
use super::repair::RepairContext;
use crate::clock::Now;
use crate::error::{Error, Result};
use crate::model::Stats;
use crate::state::State;
use crate::storage::{TableId, frame};

pub(crate) struct ClaimRecords;

impl RecordKind for ClaimRecords {
    fn repair(&self, repair: &mut RepairContext<'_>) -> Result<()> {
        repair::run(repair)
    }

    fn verify(&self, state: &State, found: &mut Verification) -> Result<()> {
        let check = |key: &[u8], value: &[u8]| {
            let (hash, claim) = record::decode(key, value)?;
            // A token above the manifest's counter would be issued a second time.
            if hash != state.header.hash(claim.id()) || claim.token.number > state.manifest.tokens {
                return Err(frame::damage(
                    TableId::Claims,
                    key,
                    "is no claim that this store began",
                ));
            }
            Ok(())
        };
        let claims = found.check_table(state, TableId::Claims, check)?;
        let copies = found.check_table(state, TableId::ClaimCopies, |key, value| {
            let (hash, copy) = record::decode_in(TableId::ClaimCopies, key, value)?;
            let agrees =
                record::get(state, hash)?.is_some_and(|claim| claim.without_detail() == copy);
            if agrees {
                Ok(())
            } else {
                Err(frame::damage(TableId::ClaimCopies, key, "does not agree with its claim"))
            }
        })?;
        // Every copy has been matched to a claim, so equal counts mean that every claim has a copy.
        if claims != copies {
            found
                .note(Err(Error::damaged(format_args!("{claims} claims have {copies} copies"))))?;
        }
        Ok(())
    }

    fn measure(&self, state: &State, now: Now, stats: &mut Stats) -> Result<()> {
        state.each_record(TableId::Claims, |key, value| {
            let claim = record::decode(key, value)?.1.at(now.store);
            if claim.is_open() {
                stats.claims.add(1, (key.len() + value.len()) as u64);
                stats.unsettled_claims += u64::from(!claim.is_processing());
            }
            Ok(())
        })
    }

    #[cfg(feature = "export")]
    fn export(&self, state: &State, out: &mut crate::records::lines::LineWriter<'_>) -> Result<()> {
        export::write(state, out)
    }
}
