//! Applies edits in a write transaction.

use std::ops::Bound;

use redb::{CursorError, WriteTransaction};

use super::snapshot::definition;
use crate::error::Result;
use crate::storage::edits::{Edit, Edits};
use crate::storage::table::{Records, TableId};
use crate::storage::totals::{Tally, Total as _};

impl Edits {
    pub(super) fn apply(&self, transaction: &WriteTransaction) -> Result<(), redb::Error> {
        self.tables
            .keys()
            .try_for_each(|&table_id| self.apply_to(table_id, transaction, &mut Tally::default()))
    }

    /// Applies the edits to one table, and brings its `tally` up to date.
    pub(super) fn apply_to(
        &self,
        table_id: TableId,
        transaction: &WriteTransaction,
        tally: &mut Tally,
    ) -> Result<(), redb::Error> {
        let Some(edits) = self.tables.get(&table_id) else { return Ok(()) };
        let mut table = transaction.open_table(definition(table_id))?;
        for edit in edits {
            match edit {
                Edit::Put((key, value)) => put(&mut table, (key, value), tally)?,
                Edit::Remove(key) => {
                    if let Some(old) = table.remove(&key[..])? {
                        tally.subtract(Tally::of(key, old.value()));
                    }
                }
                Edit::Clear(keys) => {
                    table.retain_in(&keys.start[..]..&keys.end[..], |key, old| {
                        tally.subtract(Tally::of(key, old));
                        false
                    })?
                }
                Edit::Fill(records) => fill(&mut table, records, tally)?,
                Edit::PutAll(records) => {
                    records.iter().try_for_each(|record| put(&mut table, record, tally))?
                }
            }
        }
        Ok(())
    }
}

type RawTable<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

fn put(
    table: &mut RawTable<'_>,
    (key, value): (&[u8], &[u8]),
    tally: &mut Tally,
) -> Result<(), redb::Error> {
    tally.add(Tally::of(key, value));
    if let Some(old) = table.insert(key, value)? {
        tally.subtract(Tally::of(key, old.value()));
    }
    Ok(())
}

fn fill(table: &mut RawTable<'_>, records: &Records, tally: &mut Tally) -> Result<(), redb::Error> {
    let mut at = 0;
    while at < records.len() {
        let (start, mut cursor) = (at, table.lower_bound_mut(Bound::Included(records.get(at).0))?);
        while at < records.len() {
            let (key, value) = records.get(at);
            match cursor.insert_before(key, value) {
                Ok(()) => tally.add(Tally::of(key, value)),
                Err(CursorError::UnorderedKey) => break,
                Err(error) => return Err(error.into()),
            }
            at += 1;
        }
        cursor.close()?;
        // The cursor cannot overwrite a record.
        if at == start {
            put(table, records.get(at), tally)?;
            at += 1;
        }
    }
    Ok(())
}
