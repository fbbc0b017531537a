//! The commits that replace a table: one begins, many load its spare side, one changes sides, and many
//! clear the old rows away. Readers see only the one that changes sides.

use std::sync::Arc;

use super::commit::group::Plan;
use super::commit::writer::Provisional;
use super::core::{Engine, Work};
use crate::error::{Error, Result};
use crate::model::Epoch;
use crate::records::rows::span;
use crate::records::rows::table::Table;
use crate::state::{Place, Side, State};
use crate::storage::{Records, Scan, TableId};

/// About the bytes of spare rows that one commit clears, and so reads under the writer lock.
pub(crate) const CLEAR_BYTES: usize = 32 << 10;

impl Engine {
    /// Notes that the table's spare side is going to get rows. Returns that side.
    pub fn begin_replacing(&mut self, table: &Table<'_>) -> Provisional<(Side, Epoch)> {
        self.provisionally(|engine, now| {
            engine.stage(Work::New, now, |execution| {
                execution.room.check()?;
                let (side, written) = execution.transact(None, |tx| {
                    let place = tx.prepare_to_replace(table)?;
                    // The side has no rows as a rule, but a range of lost ones may reach over it.
                    tx.written.rows.clear(span::of_table(table.name, place.side.other()));
                    let noted = Place { has_spare_rows: true, ..place };
                    tx.schema_mut().tables.set_place(table.name, noted);
                    Ok(place.side.other())
                })?;
                execution.group.add_writes(written);
                Ok((side, execution.view.state.manifest.epoch))
            })
        })
    }

    /// Commits rows of a spare side, which follow all that it has.
    pub fn load_spare_rows(&mut self, rows: Records, epoch: Epoch) -> Result<()> {
        let now = self.writer.shared.now();
        self.stage(Work::New, now, |execution| {
            check_epoch(&execution.view.state, epoch).and(execution.room.check())
        })?;
        let mut plan = Plan::default();
        plan.edits.fill(TableId::Rows, rows);
        self.writer.flush().commit(plan)
    }

    /// Makes the spare side the table's own, under a new revision. The load began in `epoch`.
    pub fn change_sides(&mut self, table: &Table<'_>, epoch: Epoch) -> Provisional<()> {
        self.provisionally(|engine, now| {
            engine.stage(Work::Finishing, now, |execution| {
                let state = &execution.view.state;
                check_epoch(state, epoch)?;
                let ((), written) = execution.transact(None, |tx| {
                    let (side, replaced_at) =
                        (tx.prepare_to_replace(table)?.side.other(), tx.revision().get());
                    let place = Place { side, replaced_at, has_spare_rows: true };
                    tx.schema_mut().tables.set_place(table.name, place);
                    Ok(())
                })?;
                execution.group.add_revision(state, written);
                Ok(())
            })
        })
    }

    /// Clears the first of the spare rows that any table has, and says whether there were any. No load
    /// may be under way.
    pub fn clear_spare_rows(&mut self) -> Result<bool> {
        self.writer.flush();
        let state = self.writer.shared.state()?;
        let spare = state.manifest.schema.tables.places().find(|(_, place)| place.has_spare_rows);
        let Some((table, place)) = spare.map(|(table, place)| (table.to_owned(), place)) else {
            return Ok(false);
        };
        let (mut keys, mut bytes) = (span::of_table(&table, place.side.other()), 0);
        let mut first_kept = None;
        state.read(TableId::Rows).scan(keys.clone(), |key, stored| {
            if bytes >= CLEAR_BYTES {
                first_kept = Some(key.into());
                return Ok(Scan::Stop);
            }
            bytes += key.len() + stored.len();
            Ok(Scan::Continue)
        })?;
        drop(state);
        let has_spare_rows = first_kept.is_some();
        keys.end = first_kept.unwrap_or(keys.end);
        let cleared = self.write_internal(Work::Finishing, &mut |tx| {
            // A recovery since the scan may have taken the table back to its other side.
            if tx.schema().tables.place(&table) != place {
                return Ok(());
            }
            tx.written.rows.clear(keys.clone());
            tx.written.freed_bytes = bytes;
            if !has_spare_rows {
                tx.schema_mut().tables.set_place(&table, Place { has_spare_rows, ..place });
            }
            Ok(())
        });
        self.writer.flush();
        cleared.wait().map(|()| true)
    }

    /// Clears some of what a replacement has left when it was cut short, and says whether there may be more.
    pub fn clear_debris(&mut self) -> bool {
        let shared = self.writer.shared.clone();
        // The lock is held for as long as a replacement runs, which then clears up itself.
        let Some(_no_replacement) = crate::sync::try_lock(&shared.replacing) else { return false };
        self.writer.check_writable().is_ok()
            && self.clear_spare_rows().unwrap_or_else(|error| {
                shared.note_upkeep_error(error);
                false
            })
    }
}

/// Fails if any commit or row has been lost since a load began, which always starts an epoch.
fn check_epoch(state: &State, began_in: Epoch) -> Result<()> {
    let lost = || Error::Recovering(Arc::new(Error::damaged("some of the new rows may be lost")));
    if state.manifest.epoch == began_in { Ok(()) } else { Err(lost()) }
}
