//! A repair that is under way.
//!
//! Each step looks at what is there and adds what is missing, so one that is cut short is simply done
//! again. The gaps stay in the file until the last has ended, and no store opens on it before that.

use std::sync::Arc;

use crate::clock::{Now, Timestamp};
use crate::error::{Error, Result};
use crate::model::{MAX_PROBLEMS, Repair};
use crate::state::{Losses, Manifest, State, UntracedRange};
use crate::storage::table::key_after;
use crate::storage::{ALL, Database, Edits, Gap, KeySpan, TableId, Tables};

const COMMIT_BYTES: usize = 2 << 20;

pub(crate) struct RepairContext<'a> {
    pub database: &'a mut Database,
    /// As of the last [commit](Self::commit).
    pub state: State,
    pub edits: Edits,
    pub manifest: Manifest,
    pub losses: Losses,
    pub gaps: Vec<Gap>,
    /// The damaged file, if the repair is of a copy.
    pub source: Option<Tables>,
    pub now: Now,
    /// A salvage leaves nothing for a person or for time to deal with.
    pub is_salvage: bool,
    pub report: Repair,
}

impl RepairContext<'_> {
    pub fn commit(&mut self) -> Result<()> {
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

    /// The tables in which the damage was met, which have the loose leaves and the counts from before it.
    pub fn damaged(&self) -> &Tables {
        self.source.as_ref().unwrap_or(&self.state.tables)
    }

    /// Keeps the memory bounded.
    pub fn commit_if_large(&mut self) -> Result<()> {
        if self.edits.most_growth() > 2 * COMMIT_BYTES as u64 { self.commit() } else { Ok(()) }
    }

    pub fn gaps_in(&self, table: TableId) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(move |gap| gap.is_in(table))
    }

    /// Removes the records that fail `check`, and notes a gap for each. Its key cannot be trusted, so the
    /// gap reaches to its neighbours.
    pub fn remove_damaged(
        &mut self,
        table: TableId,
        mut check: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (state, mut start, mut is_open) = (self.state.clone(), Vec::new(), false);
        let (noted, known) = (state.read(table).count()?, self.gaps.len());
        state.read(table).each(ALL, |key, value| {
            match check(key, value) {
                Ok(()) => {
                    if std::mem::take(&mut is_open)
                        && let Some(gap) = self.gaps.last_mut()
                    {
                        gap.keys.end = Some(key.to_vec());
                    }
                    start = key_after(key);
                }
                Err(Error::Damaged(problem)) => {
                    self.note_damage(problem);
                    self.edits.remove(table, key.to_vec());
                    if !std::mem::replace(&mut is_open, true) {
                        self.gaps.push(Gap::new(
                            table,
                            KeySpan { start: start.clone(), end: None },
                            noted,
                        ));
                    }
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        if self.gaps.len() == known {
            return Ok(());
        }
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

    pub fn add_untraced(&mut self, doubt: UntracedRange) {
        self.report.add_untraced(doubt.count, doubt.since());
        self.losses.doubts.push(doubt);
    }

    /// No key that the store has seen was issued later than this, by any of its clocks.
    pub fn latest_time(&self) -> Timestamp {
        self.now.date.max(self.now.store.as_timestamp())
    }
}

/// Tells damage, which a repair goes on past, from any other failure.
pub(crate) fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::Damaged(_)) => Ok(None),
        read => read.map(Some),
    }
}
