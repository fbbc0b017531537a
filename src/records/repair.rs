//! The state that all kinds of record share during a repair.
//!
//! Each step looks at what is there and adds what is missing, so a step that a crash cuts short is
//! simply run again. The gaps stay in the file until the last step has ended, and no store opens on
//! the file before that.

use std::sync::Arc;

use crate::clock::{CLIENTS_AHEAD_BY, Now, Timestamp};
use crate::error::{Error, Result};
use crate::model::{MAX_PROBLEMS, Repair};
use crate::state::{Losses, Manifest, State, UntracedRange};
use crate::storage::table::key_after;
use crate::storage::{ALL, Database, Edits, Gap, KeySpan, TableId, Tables};

/// About how many bytes of records a repair holds before it commits them.
const COMMIT_BYTES: usize = 2 << 20;

/// A repair that is under way. Steps read `state`, and change `edits`, `manifest` and `losses`.
pub(crate) struct RepairContext<'a> {
    pub database: &'a mut Database,
    /// As of the last [commit](Self::commit).
    pub state: State,
    pub edits: Edits,
    pub manifest: Manifest,
    pub losses: Losses,
    /// The ranges of keys that damage has taken, in every table.
    pub gaps: Vec<Gap>,
    /// The damaged file, if the repair is of a copy.
    pub source: Option<Tables>,
    pub now: Now,
    /// A salvage settles each loss at once: lost receipts expire and lost effects are removed. A
    /// repair leaves those to ageing and to an operator.
    pub is_salvage: bool,
    /// The header and the manifest are the current ones, and not older ones or stand-ins.
    pub has_own_records: bool,
    /// See [`Settings::seed`](crate::storage::Settings::seed).
    pub seed: Option<u64>,
    pub report: Repair,
}

impl RepairContext<'_> {
    /// Commits the edits, the manifest and the losses together, and brings `state` up to them.
    pub fn commit(&mut self) -> Result<()> {
        // Clients may have seen work that the store now lacks, which a new epoch tells them. It
        // starts in the commit that records the loss, so no crash can come between the two.
        let Repair { untraced_ids, lost_rows, lost_effects, .. } = &self.report;
        if untraced_ids.is_some() || !lost_rows.is_empty() || !lost_effects.is_empty() {
            self.start_epoch()?;
        }
        let (mut edits, manifest) = (std::mem::take(&mut self.edits), self.manifest.clone());
        manifest.add_edits(&mut edits);
        if self.losses != *self.state.losses {
            self.losses.add_edits(&mut edits);
        }
        self.database.commit(&edits)?;
        self.state = State {
            tables: Arc::new(self.database.tables()?),
            head: manifest.head,
            manifest: Arc::new(manifest),
            losses: Arc::new(self.losses.clone()),
            ..self.state.clone()
        };
        Ok(())
    }

    /// Gives the store a new epoch, unless this repair has already.
    pub fn start_epoch(&mut self) -> Result<()> {
        if self.report.new_epoch.is_none() {
            self.manifest.epoch = self.manifest.epoch.after_loss(self.seed)?;
            self.report.new_epoch = Some(self.manifest.epoch);
        }
        Ok(())
    }

    /// The tables in which the damage was met, which have the loose leaves and the counts from before it.
    pub fn damaged(&self) -> &Tables {
        self.source.as_ref().unwrap_or(&self.state.tables)
    }

    /// Commits if many edits have gathered, which bounds the memory.
    pub fn commit_if_large(&mut self) -> Result<()> {
        // `most_growth` counts each byte twice.
        if self.edits.most_growth() > 2 * COMMIT_BYTES as u64 { self.commit() } else { Ok(()) }
    }

    pub fn gaps_in(&self, table: TableId) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(move |gap| gap.is_in(table))
    }

    /// Removes the records that fail `check`, and notes a gap for each run of them. A damaged
    /// record's key cannot be trusted, so the gap reaches from the sound record before to the one
    /// after.
    pub fn remove_damaged(
        &mut self,
        table: TableId,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (state, mut start, mut in_gap) = (self.state.clone(), Vec::new(), false);
        let (noted_records, earlier_gaps) = (state.read(table).count()?, self.gaps.len());
        state.read(table).each(ALL, |key, value| {
            match check(key, value) {
                Ok(()) => {
                    // The first sound record after a damaged run ends that run's gap.
                    if std::mem::take(&mut in_gap)
                        && let Some(gap) = self.gaps.last_mut()
                    {
                        gap.keys.end = Some(key.to_vec());
                    }
                    start = key_after(key);
                }
                Err(Error::Damaged(problem)) => {
                    self.note_damage(problem);
                    self.edits.remove(table, key.to_vec());
                    if !std::mem::replace(&mut in_gap, true) {
                        self.gaps.push(Gap::new(
                            table,
                            KeySpan { start: start.clone(), end: None },
                            noted_records,
                        ));
                    }
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        if self.gaps.len() == earlier_gaps {
            return Ok(());
        }
        // Store the gaps in the commit that removes the records. Otherwise a crash would leave a
        // table that looks sound, with no sign of what it has lost.
        self.gaps
            .iter()
            .zip(0..)
            .for_each(|(gap, at)| self.edits.put(TableId::Gaps, gap.to_record(at)));
        self.commit()
    }

    pub fn note_damage(&mut self, problem: String) {
        if self.report.damage.len() < MAX_PROBLEMS {
            self.report.damage.push(problem);
        }
    }

    /// Records that some ids are lost without trace, in the report and in the store.
    pub fn add_untraced(&mut self, range: UntracedRange) {
        self.report.add_untraced(range.count, range.since());
        self.losses.untraced_ids.push(range);
    }

    /// No key that the store has seen was issued later than this, by any of its clocks.
    pub fn latest_time(&self) -> Timestamp {
        // Keys that the store has generated since an earlier loss may be dated ahead.
        let generated = self.state.losses.runs_keys_from().and_then(|it| it.less(CLIENTS_AHEAD_BY));
        generated.into_iter().fold(self.now.date.max(self.now.store.as_timestamp()), Ord::max)
    }
}

/// Turns damage, which a repair goes on past, into `None`. Any other failure stays an error.
pub(crate) fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Damaged(_)) => Ok(None),
        read => read.map(Some),
    }
}
