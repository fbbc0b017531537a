//! The log: receipts under consecutive positions, with the means to read, extend and rewrite it.
//! Here it is one record for each receipt. Storage packs those into blocks with `packing`.

use std::ops::Range;
use std::sync::Arc;

use super::packing;
use super::packing::PACKER;
use super::record::{LostReceipt, ReceiptRef};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::model::{Receipt, Usage};
use crate::state::{Head, Header, IdHash, Seq, State};
use crate::storage::{
    ALL, Edits, End, LogTally, RECORD_OVERHEAD, Records, Scan, TableId, Tables, Tally, Total as _,
    frame,
};

/// About the size of an encoded receipt, for estimates and for sizing buffers.
pub(crate) const USUAL_RECEIPT_BYTES: usize = 160;

/// The log of one state.
#[derive(Clone, Copy)]
pub(crate) struct Log<'a>(pub &'a State);

/// A receipt as the log holds it. It is not checked until it is decoded.
#[derive(Clone, Copy)]
pub(crate) struct LogEntry<'a> {
    pub seq: Seq,
    stored: &'a [u8],
}

impl<'a> LogEntry<'a> {
    pub fn new(key: &[u8], stored: &'a [u8]) -> Result<Self> {
        Ok(Self { seq: Seq::from_key(key)?, stored })
    }

    pub fn at(seq: Seq, stored: &'a [u8]) -> Self {
        Self { seq, stored }
    }

    /// Decodes the receipt. A [lost](LostReceipt) one fails as damage, with a message that says so.
    pub fn decode(self) -> Result<ReceiptRef<'a>> {
        ReceiptRef::decode(self.seq, self.stored)
            .map_err(|error| self.lost().map_or(error, |_| Log::damage(self.seq, "is lost")))
    }

    pub fn to_receipt(self) -> Result<Receipt> {
        self.decode()?.to_receipt(self.seq)
    }

    /// The placeholder that a repair has left here, if that is what this entry is.
    pub fn lost(self) -> Option<LostReceipt> {
        LostReceipt::decode(self.seq, self.stored)
    }

    /// The hash of its id, which is known for a lost receipt too.
    pub fn hash(self, header: &Header) -> Result<IdHash> {
        let of_receipt = || {
            self.decode().map(|receipt| header.hash_parts(receipt.intent.scope, receipt.intent.key))
        };
        self.lost().map_or_else(of_receipt, |lost| Ok(lost.hash))
    }

    pub fn stored(self) -> &'a [u8] {
        self.stored
    }

    /// The size of the encoded receipt.
    pub fn encoded_bytes(self) -> usize {
        self.stored.len()
    }

    /// What it takes in the file, with its key.
    pub fn stored_bytes(self) -> u64 {
        (self.stored.len() + size_of::<Seq>() + RECORD_OVERHEAD) as u64
    }
}

impl Log<'_> {
    pub const TABLE: TableId = TableId::Log;

    /// Loads a state, and brings its head and its time up to date from the log's last receipt.
    pub fn load_state(tables: Tables) -> Result<State> {
        let mut state = State::as_of_manifest(tables)?;
        // Most commits do not rewrite the manifest, so the last receipt may be ahead of it. If that
        // receipt is lost, the repair which found so has brought the manifest up to date.
        if let Some((key, value)) = state.read(Self::TABLE).end(ALL, End::Last)?
            && let entry = LogEntry::new(&key, &value)?
            && entry.lost().is_none()
        {
            let last = entry.decode()?;
            if entry.seq >= state.head.next {
                state.head = Head { next: entry.seq.next(), revision: last.store_revision() };
            }
            let time = &mut Arc::make_mut(&mut state.manifest).saved_time.time;
            *time = last.store_time().max(*time);
            state.last_recorded_at = Some(last.recorded_at());
        } else if !state.read(Self::TABLE).is_surely_empty()? {
            // The last receipt's time is unknown. Taking the latest possible one makes the next
            // commit note a rewind, which is always safe for a search.
            state.last_recorded_at = Some(Timestamp::from_unix_millis(i64::MAX));
        }
        // Every position is either in the log or counted as retired. Without this check nothing
        // would notice a log that has lost its end, and those ids would run again.
        let accounted = Log(&state).count()?.saturating_add(state.manifest.retired);
        if accounted != state.head.next.0 {
            return Err(Error::damaged(format_args!(
                "{accounted} receipts were recorded, but the log ends at position {}",
                state.head.next
            )));
        }
        Ok(state)
    }

    pub fn damage(seq: Seq, problem: &str) -> Error {
        frame::damage(Self::TABLE, &seq.key(), problem)
    }

    /// Reports `problem` as damage to the receipt at `seq`, unless `holds`.
    pub fn ensure(holds: bool, seq: Seq, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(Self::damage(seq, problem)) }
    }

    pub fn count(self) -> Result<u64> {
        self.0.read(Self::TABLE).count()
    }

    /// What the full receipts take, and what the compact ones do.
    pub fn usage(self) -> Result<(Usage, Usage)> {
        let LogTally { all: mut full, compact } = self.0.tables.log_tally(PACKER)?;
        full.subtract(compact);
        let usage = |Tally { count, bytes }| Usage {
            count,
            bytes: bytes.saturating_add(count.saturating_mul(RECORD_OVERHEAD as u64)),
        };
        Ok((usage(full), usage(compact)))
    }

    /// Passes the entry at `seq` to `read`, if the log has one.
    pub fn read<T>(
        self,
        seq: Seq,
        read: impl FnOnce(LogEntry<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0.read(Self::TABLE).get(&seq.key(), |stored| read(LogEntry { seq, stored }))
    }

    /// The receipt at `seq` if it is sound and in a block, from which it is decoded just once. Otherwise
    /// only [`read`](Self::read) can tell what is there.
    pub fn get_packed(self, seq: Seq) -> Result<Option<Box<Receipt>>> {
        self.0.tables.in_block(seq.0, |first, rows| packing::find(rows, first, seq))
    }

    /// The receipt at `seq`, unless it has left the log or is [lost](LostReceipt).
    pub fn get(self, seq: Seq) -> Result<Option<Receipt>> {
        Ok(self
            .read(seq, |entry| entry.lost().is_none().then(|| entry.to_receipt()).transpose())?
            .flatten())
    }

    /// Whether the log has an entry at `seq`, even a lost or damaged one.
    pub fn has(self, seq: Seq) -> Result<bool> {
        Ok(self.read(seq, |_| Ok(()))?.is_some())
    }

    /// Reads the first receipt in `span`, if there is one.
    pub fn first<T>(
        self,
        span: Range<Seq>,
        read: impl FnOnce(LogEntry<'_>) -> T,
    ) -> Result<Option<T>> {
        // A search of a range unpacks a whole block, and the first position usually has a receipt.
        let from = |end: Seq| self.0.read(Self::TABLE).end(span.start.key()..end.key(), End::First);
        let first = from(span.end.min(span.start.next()))?
            .map_or_else(|| from(span.end), |it| Ok(Some(it)))?;
        first.map(|(key, value)| LogEntry::new(&key, &value).map(read)).transpose()
    }

    /// Visits the receipts in `span`, in order.
    pub fn scan(
        self,
        span: Range<Seq>,
        visit: impl FnMut(LogEntry<'_>) -> Result<Scan>,
    ) -> Result<()> {
        self.scan_from(span, End::First, visit)
    }

    /// Visits the receipts in `span`, from either end.
    pub fn scan_from(
        self,
        span: Range<Seq>,
        from: End,
        mut visit: impl FnMut(LogEntry<'_>) -> Result<Scan>,
    ) -> Result<()> {
        if span.is_empty() {
            return Ok(());
        }
        self.0.read(Self::TABLE).scan_from(span.start.key()..span.end.key(), from, |key, value| {
            self.0.meter.iter().for_each(|meter| meter.tick());
            visit(LogEntry::new(key, value)?)
        })
    }

    /// Visits the id of every receipt in `span`, and fails at one that is damaged.
    pub fn each_id(
        self,
        span: Range<Seq>,
        mut visit: impl FnMut(Seq, IdHash) -> Result<()>,
    ) -> Result<()> {
        self.scan(span, |entry| {
            visit(entry.seq, entry.hash(&self.0.header)?).map(|()| Scan::Continue)
        })
    }

    /// Visits the whole log, and fails if it has fewer records than its count. An entry whose key
    /// is damaged is passed to `visit` as an error.
    pub fn each_entry(
        self,
        mut visit: impl FnMut(Result<LogEntry<'_>>) -> Result<()>,
    ) -> Result<()> {
        self.0.each_record(Self::TABLE, |key, value| visit(LogEntry::new(key, value)))
    }
}

/// Receipts that are to be added to the end of the log.
#[derive(Default)]
pub(crate) struct Appended(Records);

impl Appended {
    pub fn with_capacity(receipts: usize) -> Self {
        Self(Records::with_capacity(receipts, receipts * USUAL_RECEIPT_BYTES))
    }

    pub fn push(&mut self, seq: Seq, receipt: &ReceiptRef<'_>) {
        self.0.push_with(&seq.key(), |out| receipt.append_to(out, seq));
    }

    /// The receipt that was pushed after `at` others.
    pub fn get(&self, at: usize) -> Result<(Seq, Box<Receipt>)> {
        let (key, value) = self.0.get(at);
        LogEntry::new(key, value).and_then(|entry| Ok((entry.seq, Box::new(entry.to_receipt()?))))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn into_edits(self, edits: &mut Edits) {
        edits.fill(Log::TABLE, self.0);
    }
}

/// Adds a receipt that comes after all that the log and `edits` have.
#[cfg(feature = "export")]
pub(crate) fn append(seq: Seq, receipt: &Receipt, edits: &mut Edits) {
    edits.append(Log::TABLE, &seq.key(), &super::record::encode(seq, receipt));
}

/// A sweep's changes to one stretch of the log, given in ascending order. It clears the range from
/// the first changed receipt to the last and fills it with what is left, since changing each in
/// place would leave the pages half empty.
#[derive(Default)]
pub(crate) struct Rewrite {
    changed: Option<Range<Seq>>,
    survivors: Records,
    /// How many survivors lie within `changed`. Those kept after the last change are not rewritten.
    survivors_in_changed: usize,
}

impl Rewrite {
    pub fn keep(&mut self, entry: LogEntry<'_>) {
        // A receipt before the first change is outside the cleared range, and needs no copy.
        if self.changed.is_some() {
            self.survivors.push(&entry.seq.key(), entry.stored);
        }
    }

    /// Replaces the receipt at `seq`, or with `None` removes it.
    pub fn replace(&mut self, seq: Seq, receipt: Option<ReceiptRef<'_>>) {
        self.changed.get_or_insert(seq..seq).end = seq.next();
        if let Some(receipt) = receipt {
            self.survivors.push_with(&seq.key(), |out| receipt.append_to(out, seq));
        }
        self.survivors_in_changed = self.survivors.len();
    }

    /// The end of the positions that it changes.
    pub fn end(&self) -> Seq {
        self.changed.as_ref().map_or(Seq(0), |changed| changed.end)
    }

    pub fn into_edits(mut self, edits: &mut Edits) {
        if let Some(changed) = self.changed {
            self.survivors.truncate(self.survivors_in_changed);
            edits.clear(Log::TABLE, changed.start.key().to_vec()..changed.end.key().to_vec());
            edits.fill(Log::TABLE, self.survivors);
        }
    }
}
