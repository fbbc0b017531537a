//! Restores lost claims from their copies, and lost copies from their claims.

use super::record;
use crate::kind::repairing::Repairing;
use crate::state::losses::Doubt;
use crate::storage::area::Area;
use crate::storage::scan::ALL;
use crate::types::error::Result;

pub(super) fn run(repair: &mut Repairing<'_>) -> Result<()> {
    for area in [Area::Claims, Area::ClaimCopies] {
        repair.remove_damaged(area, |key, value| record::decode_in(area, key, value).map(drop))?;
    }
    rekey(repair)?;
    let state = repair.state.clone();
    state.read(Area::ClaimCopies).each(ALL, |key, value| {
        let (hash, copy) = record::decode_in(Area::ClaimCopies, key, value)?;
        if record::get(&state, hash)?.is_none() {
            record::add_edits(hash, Some(&copy), &mut repair.edits);
            repair.manifest.tokens = repair.manifest.tokens.max(copy.token.number);
            repair.report.lost_claims.push(copy.intent.id);
        }
        Ok(())
    })?;
    for claim in record::all(state.clone()) {
        let claim = claim?;
        repair.manifest.tokens = repair.manifest.tokens.max(claim.token.number);
        record::add_edits(state.header.hash(claim.id()), Some(&claim), &mut repair.edits);
        repair.commit_if_large()?;
    }

    // A claim's key is the hash of its id, so only the ids that fall into a gap are in doubt.
    let has_all_copies = repair.gaps_in(Area::ClaimCopies).next().is_none();
    let mut left = state.read(Area::Claims).count()? + repair.report.lost_claims.len() as u64;
    for gap in Vec::from_iter(repair.gaps_in(Area::Claims).filter(|_| !has_all_copies).cloned()) {
        let count = gap.noted_records.saturating_sub(left);
        left += count;
        repair
            .add_doubt(Doubt { hashes: gap.keys, ..Doubt::new(count, None, repair.latest_time()) });
    }
    repair.commit()
}

/// A store whose header was lost has a new salt, and so its ids have new hashes.
fn rekey(repair: &mut Repairing<'_>) -> Result<()> {
    let state = repair.state.clone();
    for area in [Area::ClaimCopies, Area::Claims] {
        state.read(area).each(ALL, |key, value| {
            let (old, claim) = record::decode_in(area, key, value)?;
            let new = state.header.hash(claim.id());
            if new != old {
                record::add_edits(old, None, &mut repair.edits);
                record::add_edits(new, Some(&claim), &mut repair.edits);
            }
            Ok(())
        })?;
    }
    repair.commit()
}
