//! Tables, ranges and rows as arguments and results; and snapshots.

use std::ops::Bound::{self as Limit, Excluded, Included, Unbounded};

use counterfoil::KeyPart;
use counterfoil::raw::{self, Keys, Rows};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::{Result, invalid, text};
use crate::turn::lock;
use crate::{decode, key};

/// A table, from its name or from a tuple of its name, form of key and version.
pub(crate) struct Table(String, Option<String>, u32);

impl Table {
    pub fn new(table: &Bound<'_, PyAny>) -> PyResult<Self> {
        match table.cast::<PyTuple>() {
            Ok(tuple) => tuple.extract().map(|(name, form, version)| Self(name, form, version)),
            Err(_) => Ok(Self(text("table", table)?, None, 1)),
        }
    }

    pub fn raw(&self) -> counterfoil::Result<raw::Table<'_>> {
        let Self(name, form, version) = self;
        let table = form.as_ref().map(|form| raw::Table::new(name, form)).transpose()?;
        Ok(table.unwrap_or_else(|| raw::Table::named(name)).version(*version))
    }
}

/// A tuple of a prefix, the first key, the key to stop before, and the key that a scan has passed. Each may be
/// `None`.
type Bounds<'py> = [Option<Bound<'py, PyAny>>; 4];

pub(crate) struct Range {
    prefix: Vec<KeyPart>,
    start: Limit<Vec<KeyPart>>,
    end: Limit<Vec<KeyPart>>,
}

impl Range {
    pub fn new(bounds: &Bound<'_, PyAny>) -> PyResult<Self> {
        let bounds: Bounds<'_> = bounds.extract()?;
        let [prefix, start, stop, passed] =
            bounds.map(|key| key.as_ref().map(key::parts).transpose());
        Ok(Self {
            prefix: prefix?.unwrap_or_default(),
            start: passed?.map(Excluded).or(start?.map(Included)).unwrap_or(Unbounded),
            end: stop?.map_or(Unbounded, Excluded),
        })
    }

    pub fn keys(&self) -> Keys<'_> {
        let (start, end) = (self.start.as_ref().map(Vec::as_slice), self.end.as_ref());
        Keys { prefix: &self.prefix, start, end: end.map(Vec::as_slice) }
    }
}

/// A row's value, revision and version.
pub(crate) type Row<'py> = (Bound<'py, PyAny>, u64, u32);
/// A row after its key.
pub(crate) type Entry<'py> = (Bound<'py, PyAny>, Row<'py>);
type RawEntry = (Vec<KeyPart>, raw::Row);

pub(crate) fn row(py: Python<'_>, row: raw::Row) -> Result<Row<'_>> {
    Ok((decode::value(py, &row.value)?, row.revision.get(), row.version))
}

pub(crate) fn entry(py: Python<'_>, (key, its_row): RawEntry) -> Result<Entry<'_>> {
    Ok((key::object(py, &key)?, row(py, its_row)?))
}

/// A scan takes one row at a time, so that it borrows nothing between them.
pub(crate) fn first(mut rows: Rows<'_>, reverse: bool) -> counterfoil::Result<Option<RawEntry>> {
    if reverse { rows.next_back() } else { rows.next() }.transpose()
}

/// The tables as one commit left them.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Snapshot {
    open: std::sync::Mutex<Option<raw::Snapshot>>,
    #[pyo3(get)]
    revision: u64,
    #[pyo3(get)]
    epoch: String,
}

impl Snapshot {
    pub fn new(snapshot: raw::Snapshot) -> Self {
        let (revision, epoch) = (snapshot.revision().get(), snapshot.epoch().to_string());
        Self { open: Some(snapshot).into(), revision, epoch }
    }

    fn open(&self) -> PyResult<raw::Snapshot> {
        let snapshot = lock(&self.open).clone();
        snapshot.ok_or_else(|| invalid("snapshot", "it has been closed"))
    }
}

#[pymethods]
impl Snapshot {
    fn get<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        key: &Bound<'_, PyAny>,
    ) -> Result<Option<Row<'py>>> {
        let (py, table, key) = (table.py(), Table::new(table)?, key::parts(key)?);
        let snapshot = self.open()?;
        py.detach(|| snapshot.get(&table.raw()?, &key))?.map(|found| row(py, found)).transpose()
    }

    fn first<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        bounds: &Bound<'_, PyAny>,
        reverse: bool,
    ) -> Result<Option<Entry<'py>>> {
        let (py, table, range) = (table.py(), Table::new(table)?, Range::new(bounds)?);
        let snapshot = self.open()?;
        let found = py.detach(|| first(snapshot.scan(&table.raw()?, range.keys())?, reverse))?;
        found.map(|found| entry(py, found)).transpose()
    }

    fn close(&self) {
        lock(&self.open).take();
    }
}
