//! One durable state of the store.

use std::sync::Arc;

use super::header::{self, Header};
use super::manifest::{self, Head, Manifest};
use super::seq::Seq;
use crate::format::receipt::ReceiptRef;
use crate::storage::area::Area;
use crate::storage::tables::{ALL, End, Reader, Tables};
use crate::types::error::{Error, Refusal, Result};
use crate::types::progress::{Meter, OnProgress};

/// The store as one commit left it. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct State {
    pub tables: Arc<Tables>,
    pub header: Header,
    pub manifest: Arc<Manifest>,
    pub head: Head,
    /// Is told of each receipt and row that a long read passes.
    pub meter: Option<Arc<Meter>>,
}

impl State {
    pub fn load(tables: Tables) -> Result<Self> {
        if !tables.has_meta()? {
            return Err(Error::refused(Refusal::NotAStore));
        }
        let header = tables.read(Area::Meta).require(header::KEY, Header::decode)?;
        let mut manifest = tables.read(Area::Meta).require(manifest::KEY, Manifest::decode)?;
        let mut head = manifest.head;
        if let Some((key, value)) = tables.read(Area::Log).end(ALL, End::Last)? {
            let seq = Seq::from_key(&key)?;
            let last = ReceiptRef::decode(seq, &value)?;
            if seq >= head.next {
                head = Head { next: seq.next(), revision: last.store_revision() };
            }
            manifest.timekeeping.time = manifest.timekeeping.time.max(last.store_time());
        }
        // Nothing else would notice a log that has lost its end, and those ids would run again.
        let accounted = tables.read(Area::Log).count()?.saturating_add(manifest.retired);
        if accounted != head.next.0 {
            return Err(Error::damaged(format_args!(
                "{accounted} receipts were recorded, but the log ends at position {}",
                head.next
            )));
        }
        Ok(Self {
            tables: Arc::new(tables),
            header,
            manifest: Arc::new(manifest),
            head,
            meter: None,
        })
    }

    /// Reports the progress of a read that passes over the log `passes` times, and the rows once.
    pub fn metered(self, progress: Option<&OnProgress>, passes: u64) -> Result<Self> {
        let Some(progress) = progress else { return Ok(self) };
        let receipts = self.read(Area::Log).count()?.saturating_mul(passes);
        let total = receipts.saturating_add(self.read(Area::Rows).count()?);
        Ok(Self { meter: Some(Arc::new(Meter::new(progress.clone(), total))), ..self })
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
