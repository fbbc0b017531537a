//! One durable state of the store.

use std::ops::Range;
use std::sync::Arc;

use super::header::{self, Header};
use super::losses::Losses;
use super::manifest::{Head, Manifest};
use super::seq::Seq;
use crate::storage::area::Area;
use crate::storage::scan::ALL;
use crate::storage::tables::{Reader, Tables};
use crate::time::timestamp::Timestamp;
use crate::types::error::{Error, Refusal, Result};
use crate::types::progress::Meter;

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
    /// Is told of each receipt and row that a long read passes.
    pub meter: Option<Arc<Meter>>,
}

impl State {
    /// The state as of the last commit that wrote the manifest. Only the log knows of later ones.
    pub fn as_of_manifest(tables: Tables) -> Result<Self> {
        if !tables.has_meta()? {
            return Err(Error::refused(Refusal::NotAStore));
        }
        let header = tables.read(Area::Meta).require(header::KEY, Header::decode)?;
        if !tables.read(Area::Gaps).is_surely_empty()? {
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
            meter: None,
        })
    }

    /// The positions of the receipts that no segment of the index covers yet.
    pub fn tail_span(&self) -> Range<Seq> {
        self.manifest.sealed..self.head.next
    }

    /// Every read of a record starts here.
    pub fn read(&self, area: Area) -> Reader<'_> {
        self.tables.read(area)
    }

    /// Visits every record of an area, and fails if any has been lost.
    pub fn each_record(
        &self,
        area: Area,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let meter = self.meter.as_ref().filter(|_| matches!(area, Area::Log | Area::Rows));
        let (mut found, expected) = (0, self.read(area).count()?);
        self.read(area).each(ALL, |key, value| {
            meter.iter().for_each(|meter| meter.tick());
            found += 1;
            visit(key, value)
        })?;
        if found != expected {
            let table = area.name();
            return Err(Error::damaged(format_args!(
                "the {table} table has {found} of its {expected} records"
            )));
        }
        Ok(())
    }
}
