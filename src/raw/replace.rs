//! Replaces all rows of a table, however many there are, beside other work.

use std::fmt;
use std::mem::take;
use std::time::{Duration, Instant};

use super::store::Store;
use crate::codec::{Encoded, KeyPart, key_parts};
use crate::engine::core::Engine;
use crate::engine::replace::CLEAR_BYTES;
use crate::error::{BoxError, Error, Result, catch_panic};
use crate::limits;
use crate::model::Revision;
use crate::records::rows::record::{self, Stored};
use crate::records::rows::span;
use crate::records::rows::table::Table;
use crate::storage::sorter::Sorter;
use crate::storage::{Record, Records};
use crate::sync::lock;

/// About the size of a commit that loads rows. A caller may have to wait for one.
const LOAD_BYTES: usize = 16 << 10;
/// About the memory that the journal takes for a row, beside its bytes.
const ROW_OVERHEAD_BYTES: usize = 64;

const LONGEST_REST: Duration = Duration::from_millis(10);

/// Gives a table's new rows.
pub type Fill<'h> = &'h mut dyn FnMut(&mut NewRows<'_>) -> Result<(), BoxError>;

/// The rows that are to replace a table's. See [`NewRows`](crate::NewRows).
pub struct NewRows<'a> {
    table: Table<'a>,
    sorter: Sorter<'a>,
    pub(crate) most_bytes: usize,
    /// The first failure, which ends the replacement even if it is ignored.
    fault: Option<Error>,
}

impl NewRows<'_> {
    /// Sets the value under `key`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the key does not have the table's form; and as
    /// [`put`](crate::NewRows::put).
    pub fn put(&mut self, key: &[KeyPart], value: &Encoded) -> Result<()> {
        if self.table.key_form.is_empty() {
            self.table.key_form = key_parts::form_of(key).as_bytes().into();
        }
        let key = self.table.stored_key(key);
        self.add(key.as_ref().map(|key| (span::past_table(key), value)).map_err(Error::clone))
    }

    /// Adds a row, whose key lacks the table's prefix, or notes the failure to make one.
    pub(crate) fn add(&mut self, row: Result<(&[u8], &Encoded)>) -> Result<()> {
        let added = self.fault.clone().map_or(row, Err).and_then(|(key, value)| {
            let value = value.as_bytes();
            limits::check("a row", key.len() + value.len(), self.most_bytes, "bytes")?;
            self.sorter.add(key, value)
        });
        let added = added.map_err(|error| if error.is_out_of_room() { Error::Full } else { error });
        added.inspect_err(|error| self.fault = Some(error.clone()))
    }
}

impl fmt::Debug for NewRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewRows").field("table", &self.table).finish_non_exhaustive()
    }
}

impl Store {
    /// As [`Store::replace_table`](crate::Store::replace_table).
    pub fn replace_table(&self, table: &Table<'_>, fill: Fill<'_>) -> Result<u64> {
        let shared = &self.worker()?.shared;
        let mut rows = NewRows {
            table: match table.key_form.is_empty() {
                // The new rows' keys lack the table's prefix, so its place does not matter to them.
                true => self.snapshot()?.layers().resolve(table, &[])?,
                false => table.clone(),
            },
            sorter: Sorter::new(&*self.0.volume, self.0.settings.memory.sorting()),
            most_bytes: shared.limits.write_bytes,
            fault: None,
        };
        let filled = catch_panic(|| fill(&mut rows).map_err(|it| Error::Application(it.into())));
        rows.fault.take().map_or(filled, Err)?;
        let table = &rows.table.clone();
        // The table has never had a row, and gets none.
        if table.key_form.is_empty() {
            return Ok(0);
        }

        let _one_at_a_time = lock(&shared.replacing);
        self.clear_spare_rows()?;
        let replaced = self.load_and_switch(table, rows.sorter.finish()?);
        // The sorter's file goes first, since clearing may need its room.
        drop(rows);
        let _left_to_upkeep = self.clear_spare_rows();
        replaced
    }

    /// In the order of their keys, the rows fill each page once, and leave it full.
    fn load_and_switch(
        &self,
        table: &Table<'_>,
        rows: impl Iterator<Item = Result<Record>>,
    ) -> Result<u64> {
        let (side, epoch) = self.step(|engine| engine.begin_replacing(table))?;
        let (prefix, version) = (span::prefix_of(table.name, side), table.version);
        let (mut rows, mut pace, mut count) = (rows.peekable(), Pace::new(self), 0);
        let mut commit = Records::default();
        while let Some((key, value)) = rows.next().transpose()? {
            let (key, revision) = ([&prefix[..], &key].concat(), Revision::new(0));
            commit.push(&key, &record::encode(&key, Stored { revision, version, value: &value }));
            count += 1;
            if commit.bytes() >= LOAD_BYTES || rows.peek().is_none() {
                let memory = commit.bytes() + commit.len() * ROW_OVERHEAD_BYTES;
                let loaded = pace.run(memory, |it| it.load_spare_rows(take(&mut commit), epoch));
                // Whether or not these rows are durable, the table is the old one.
                loaded.map_err(|error| match error {
                    Error::CommitUncertain(cause) => Error::clone(&cause),
                    error => error,
                })?;
            }
        }
        self.step(|engine| engine.change_sides(table, epoch)).map(|()| count)
    }

    fn clear_spare_rows(&self) -> Result<()> {
        let mut pace = Pace::new(self);
        while pace.run(CLEAR_BYTES, Engine::clear_spare_rows)? {}
        Ok(())
    }
}

/// Keeps bulk work from filling the journal, or from making a checkpoint long. Either would have the
/// callers wait.
struct Pace<'a> {
    store: &'a Store,
    /// The work since the last checkpoint, in bytes.
    added: usize,
    /// When the last commit began, and how many operations the store had run by then.
    last: (Instant, u64),
}

impl<'a> Pace<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, added: 0, last: (Instant::now(), 0) }
    }

    fn run<T>(&mut self, bytes: usize, commit: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let lock = &self.store.worker()?.lock;
        if self.added >= self.store.0.settings.memory.overlay() / 8 {
            let checkpoint = lock.acquire()?.writer.flush().drain()?;
            checkpoint.into_iter().for_each(|wait| wait());
            self.added = 0;
        }
        self.added += bytes;
        // While callers are busy, it takes half of the time at most.
        let operations = self.store.counters().first_seen;
        if operations != self.last.1 {
            std::thread::sleep(self.last.0.elapsed().min(LONGEST_REST));
        }
        self.last = (Instant::now(), operations);
        lock.give_way();
        commit(&mut *lock.acquire()?)
    }
}
