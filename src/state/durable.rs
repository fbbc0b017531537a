//! One durable state of the store.

use std::ops::Range;
use std::sync::Arc;

use super::header;
use super::header::Header;
use super::losses::Losses;
use super::manifest::{Head, Manifest};
use super::parked::ParkedCount;
use super::seq::Seq;
use crate::clock::Timestamp;
use crate::error::{Error, FileProblem, Result};
use crate::model::Meter;
use crate::storage::{ALL, Reader, TableId, Tables};

/// The store as one commit left it. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct State {
    pub tables: Arc<Tables>,
    pub header: Header,
    pub manifest: Arc<Manifest>,
    pub head: Head,
    /// The time on the log's last receipt, or a later one if that is not known.
    pub last_recorded_at: Option<Timestamp>,
    pub losses: Arc<Losses>,
    pub parked: ParkedCount,
    /// Reports progress for each receipt and row that a long read visits.
    pub meter: Option<Arc<Meter>>,
}

impl State {
    /// Loads the state as of the last commit that wrote the manifest. Later commits have only
    /// appended to the log, so the caller must bring `head` up to date from its last receipt.
    pub fn as_of_manifest(tables: Tables) -> Result<Self> {
        if !tables.has_meta() {
            return Err(Error::unusable_file(FileProblem::NotAStore));
        }
        let header = tables.read(TableId::Meta).require(header::KEY, Header::decode)?;
        // Gaps mean that pages were mended but the records not yet repaired. Lost records would
        // read as absent, so an id could run twice.
        if !tables.read(TableId::Gaps).is_surely_empty()? {
            return Err(Error::damaged("a repair was cut short"));
        }
        let manifest = Arc::new(Manifest::load(&tables)?);
        let losses = Arc::new(Losses::load(&tables)?);
        Ok(Self {
            tables: Arc::new(tables),
            losses,
            header,
            head: manifest.head,
            manifest,
            last_recorded_at: None,
            parked: ParkedCount::default(),
            meter: None,
        })
    }

    /// The positions of the receipts that no segment of the index covers yet.
    pub fn tail_span(&self) -> Range<Seq> {
        self.manifest.sealed..self.head.next
    }

    /// Returns a reader for one table of this state.
    pub fn read(&self, table: TableId) -> Reader<'_> {
        self.tables.read(table)
    }

    /// Visits every record of a table, and fails if any has been lost.
    pub fn each_record(
        &self,
        table: TableId,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let meter = self.meter.as_ref().filter(|_| matches!(table, TableId::Log | TableId::Rows));
        let (mut found, expected) = (0, self.read(table).count()?);
        self.read(table).each(ALL, |key, value| {
            meter.iter().for_each(|meter| meter.tick());
            found += 1;
            visit(key, value)
        })?;
        // A scan cannot notice a missing record, but the count stored at the commit can.
        if found != expected {
            let name = table.name();
            return Err(Error::damaged(format_args!(
                "the {name} table has {found} of its {expected} records"
            )));
        }
        Ok(())
    }
}
