//! Reads of current state and of history.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::clock::Timestamp;
use crate::codec::KeyPart;
use crate::error::Result;
use crate::model::{Epoch, Revision};
use crate::records::receipts::history::{
    Cursor, HistoryPage, HistoryQuery, ScopeInfo, scopes, search,
};
use crate::records::rows::layers::Layers;
use crate::records::rows::scan::Rows;
use crate::records::rows::table::{Keys, Row, Table, UntypedRow};
use crate::records::rows::untyped;
use crate::records::rows::untyped::TableInfo;
use crate::state::State;
use crate::sync::Owner;

/// The store as one durable commit left it, on bytes. See the typed [`Snapshot`](crate::Snapshot).
#[derive(Clone)]
pub struct Snapshot {
    pub(super) state: State,
    /// Counts the open snapshots.
    pub(super) _token: Arc<()>,
    pub(super) owner: Owner,
}

impl Snapshot {
    /// As [`Snapshot::revision`](crate::Snapshot::revision).
    #[must_use]
    pub fn revision(&self) -> Revision {
        self.state.head.revision
    }

    /// As [`Snapshot::epoch`](crate::Snapshot::epoch).
    #[must_use]
    pub fn epoch(&self) -> Epoch {
        self.state.manifest.epoch
    }

    /// As [`Snapshot::horizon`](crate::Snapshot::horizon).
    #[must_use]
    pub fn horizon(&self) -> Vec<RangeInclusive<Timestamp>> {
        self.state.manifest.horizon.to_vec()
    }

    /// The row under `key`. It fails as [`Transaction::get`](crate::raw::Transaction::get) does.
    pub fn get(&self, table: &Table<'_>, key: &[KeyPart]) -> Result<Option<Row>> {
        self.owner.check()?;
        self.layers().untyped_row(table, key)
    }

    /// The rows under `keys`, in order, from either end. It fails if the keys do not have the
    /// table's form.
    pub fn scan<'s>(&'s self, table: &Table<'s>, keys: Keys<'_>) -> Result<Rows<'s>> {
        self.owner.check()?;
        Rows::untyped(self.layers(), table, keys)
    }

    pub(crate) fn layers(&self) -> Layers<'_> {
        Layers::durable(&self.state)
    }

    /// As [`Snapshot::tables`](crate::Snapshot::tables).
    pub fn tables(&self) -> Result<Vec<TableInfo>> {
        untyped::tables(&self.state)
    }

    /// As [`Snapshot::untyped_rows`](crate::Snapshot::untyped_rows).
    pub fn untyped_rows(
        &self,
        table: &str,
        prefix: &[&str],
    ) -> Result<impl Iterator<Item = Result<UntypedRow>> + Send + use<'_>> {
        untyped::rows(&self.state, table, prefix)
    }

    /// As [`Snapshot::schema_version`](crate::Snapshot::schema_version).
    #[must_use]
    pub fn schema_version(&self) -> u32 {
        self.state.manifest.schema.version
    }

    /// As [`Snapshot::history`](crate::Snapshot::history).
    pub fn history(&self, scope: &str, from: Cursor, limit: usize) -> Result<HistoryPage> {
        self.search(&HistoryQuery::new().scope(scope), Some(from), limit)
    }

    /// As [`Snapshot::search`](crate::Snapshot::search).
    pub fn search(
        &self,
        query: &HistoryQuery,
        from: Option<Cursor>,
        limit: usize,
    ) -> Result<HistoryPage> {
        search(&self.state, query, from, limit)
    }

    /// As [`Snapshot::scopes`](crate::Snapshot::scopes).
    pub fn scopes(&self) -> Result<Vec<ScopeInfo>> {
        scopes(&self.state)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("revision", &self.revision()).finish_non_exhaustive()
    }
}
