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
    // This comes first, since the steps below match claims and copies by their keys.
    rekey(repair)?;
    let state = repair.state.clone();
    // Restore each lost claim from its copy. Its detail and its outline are gone.
    state.read(TableId::ClaimCopies).each(ALL, |key, value| {
        let (hash, copy) = record::decode_in(TableId::ClaimCopies, key, value)?;
        if record::get(&state, hash)?.is_none() {
            record::add_edits(hash, Some(&copy), &mut repair.edits);
            repair.manifest.tokens = repair.manifest.tokens.max(copy.token.number);
            repair.report.lost_claims.push(copy.intent.id);
        }
        Ok(())
    })?;
    // Write every surviving claim again, which restores any lost copy. A recovered manifest may be
    // older than the claims, so raise its counter to keep a token from being issued twice.
    for claim in record::all(state.clone()) {
        let claim = claim?;
        repair.manifest.tokens = repair.manifest.tokens.max(claim.token.number);
        record::add_edits(state.header.hash(claim.id()), Some(&claim), &mut repair.edits);
        repair.commit_if_large()?;
    }

    // If every copy survived, every claim has been restored. Otherwise some may be lost with their
    // copies. A claim's key is the hash of its id, so only the ids that fall into a gap are in
    // doubt.
    let has_all_copies = repair.gaps_in(TableId::ClaimCopies).next().is_none();
    let mut accounted =
        state.read(TableId::Claims).count()? + repair.report.lost_claims.len() as u64;
    for gap in Vec::from_iter(repair.gaps_in(TableId::Claims).filter(|_| !has_all_copies).cloned())
    {
        // The shortfall is known only for the whole table, so it is not counted again for later
        // gaps.
        let count = gap.noted_records.saturating_sub(accounted);
        accounted += count;
        repair.add_untraced(UntracedRange {
            hashes: gap.keys,
            ..UntracedRange::new(count, None, repair.latest_time())
        });
    }
    repair.commit()
}

/// Moves claims to the present hashes of their ids. A store whose header was lost has a new salt.
fn rekey(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    // Copies go first. Each move writes both tables, so the full claim then overwrites its copy.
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
