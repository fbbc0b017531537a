//! Restores lost claims from their copies, and lost copies from their claims.

use super::record;
use crate::error::Result;
use crate::records::repair::RepairContext;
use crate::state::UntracedRange;
use crate::storage::{ALL, TableId};

pub(super) fn run(repair: &mut RepairContext<'_>) -> Result<()> {
    for table in [TableId::Claims, TableId::ClaimCopies] {
        repair
            .remove_damaged(table, |key, value| record::decode_in(table, key, value).map(drop))?;
    }
    rekey(repair)?;
    let state = repair.state.clone();
    state.read(TableId::ClaimCopies).each(ALL, |key, value| {
        let (hash, copy) = record::decode_in(TableId::ClaimCopies, key, value)?;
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
    let has_all_copies = repair.gaps_in(TableId::ClaimCopies).next().is_none();
    let mut left = state.read(TableId::Claims).count()? + repair.report.lost_claims.len() as u64;
    for gap in Vec::from_iter(repair.gaps_in(TableId::Claims).filter(|_| !has_all_copies).cloned())
    {
        let count = gap.noted_records.saturating_sub(left);
        left += count;
        repair.add_untraced(UntracedRange {
            hashes: gap.keys,
            ..UntracedRange::new(count, None, repair.latest_time())
        });
    }
    repair.commit()
}

/// A store whose header was lost has a new salt, and so its ids have new hashes.
fn rekey(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    for table in [TableId::ClaimCopies, TableId::Claims] {
        state.read(table).each(ALL, |key, value| {
            let (old, claim) = record::decode_in(table, key, value)?;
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
