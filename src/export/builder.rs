//! Turns the lines of an export into the records of a store, in bounded memory.

use std::mem::take;

use super::records::{Dated, Line, ReceiptLine, StoreLine};
use crate::format::link::{Link, Pin};
use crate::format::segment::{self, Entry, Slot, Summary};
use crate::format::{claim, effect, receipt, row};
use crate::inspect::verify::verify;
use crate::state::durable::State;
use crate::state::header::Header;
use crate::state::id_hash::IdHash;
use crate::state::manifest::{Head, Manifest};
use crate::state::seq::Seq;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::storage::edits::Edits;
use crate::storage::key::{StoredKey, write_escaped};
use crate::storage::records::Records;
use crate::time::horizon::Horizon;
use crate::time::origin::Origin;
use crate::time::timestamp::{StoreTime, Timestamp};
use crate::types::error::{Error, Result};
use crate::types::receipt::{Epoch, Revision};

const COMMIT_BYTES: usize = 4 << 20;

pub(super) struct Builder<'a> {
    database: &'a Database,
    header: Header,
    manifest: Manifest,
    last_receipt: Option<Seq>,
    last_row: Option<StoredKey>,
    /// The next segment.
    entries: Vec<Entry>,
    latest_recorded: StoreTime,
    /// The next commit.
    edits: Edits,
    log: Records,
    rows: Records,
    bytes: usize,
}

fn ensure_in_order(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid("export", "it is out of order")) }
}

impl<'a> Builder<'a> {
    pub fn new(store: StoreLine, epoch: Epoch, database: &'a Database) -> Result<Self> {
        let mut manifest = Manifest {
            head: Head { next: Seq(store.next_position), revision: Revision::new(store.revision) },
            origin: Origin::Restored,
            tokens: store.tokens,
            retired: store.next_position,
            horizon: Horizon(store.horizon),
            forgot_opaque_until: store.forgot_opaque_until.map(Timestamp::from_unix_millis),
            timekeeping: store.clock,
            ..Manifest::new(epoch, Timestamp::from_unix_millis(0))
        };
        manifest.set_policy(store.policy.into_policy()?);
        Ok(Self {
            database,
            header: Header::new(store.id.0, store.salt.0, Header::DEFAULT_SEGMENT_ENTRIES)?,
            manifest,
            last_receipt: None,
            last_row: None,
            entries: Vec::new(),
            latest_recorded: StoreTime(i64::MIN),
            edits: Edits::default(),
            log: Records::default(),
            rows: Records::default(),
            bytes: 0,
        })
    }

    pub fn add(&mut self, line: Line) -> Result<()> {
        match line {
            Line::Tombstone { hash, dated } => self.add_tombstone(IdHash(hash.0), dated),
            Line::Receipt(line) => self.add_receipt(*line)?,
            Line::Link { position, key, resolves, corrects } => {
                let Some(target) = self.last_receipt else { return ensure_in_order(false) };
                self.edits.put(
                    Area::Links,
                    Link { resolves, corrects, by: key }.encode(target, Seq(position)),
                );
            }
            Line::Row { table, key, revision, value } => {
                let mut stored_key = StoredKey::new();
                write_escaped(table.as_bytes(), &mut stored_key);
                stored_key.extend(key.0);
                ensure_in_order(
                    self.last_row.replace(stored_key.clone()).is_none_or(|last| last < stored_key),
                )?;
                let stored = row::encode(&stored_key, Revision::new(revision), &value.0);
                self.bytes += stored_key.len() + stored.len() + 64;
                self.rows.push(&stored_key, &stored);
            }
            Line::Effect(line) => {
                let effect = line.into_effect(&self.header)?;
                self.edits.put(Area::Outbox, effect::encode(&effect));
                self.edits.put(Area::Pins, effect::encode_pin(&effect));
            }
            Line::Claim(line) => {
                let claim = line.into_claim()?;
                self.edits.put(Area::Claims, claim::encode(self.header.hash(&claim.id), &claim));
            }
            Line::CounterfoilExport { .. } | Line::Store(_) | Line::End {} => {
                ensure_in_order(false)?
            }
        }
        if self.entries.len() == self.header.capacity() {
            self.seal(self.last_receipt.map_or(Seq(0), Seq::next));
        }
        if self.bytes + self.edits.bytes() >= COMMIT_BYTES { self.commit() } else { Ok(()) }
    }

    /// The header comes last, so that an import that is cut short is no store.
    pub fn finish(mut self) -> Result<()> {
        self.seal(self.manifest.head.next);
        self.edits.put(Area::Meta, self.header.encode());
        self.edits.put(Area::Meta, self.manifest.encode());
        self.commit()?;
        let problems = verify(&State::load(self.database.tables()?)?)?.problems;
        problems.into_iter().next().map_or(Ok(()), |problem| Err(Error::Damaged(problem)))
    }

    fn add_tombstone(&mut self, hash: IdHash, dated: Option<Dated>) {
        let slot = dated.map_or(Slot::Tombstone, |dated| {
            self.latest_recorded = self.latest_recorded.max(dated.recorded_by);
            Slot::DatedTombstone(Timestamp::from_unix_millis(dated.issued_at))
        });
        self.entries.push(Entry { hash, slot });
    }

    fn add_receipt(&mut self, line: ReceiptLine) -> Result<()> {
        let seq = Seq(line.position);
        ensure_in_order(
            self.last_receipt.replace(seq) < Some(seq) && seq < self.manifest.head.next,
        )?;
        if line.open_review {
            self.edits.put(Area::Pins, Pin::Review.encode(seq));
        }
        let receipt = line.into_receipt()?;
        let stored = receipt::encode(seq, &receipt);
        self.bytes += stored.len() + 64;
        self.log.push(&seq.key(), &stored);
        self.entries.push(Entry { hash: self.header.hash(&receipt.id), slot: Slot::Log(seq) });
        self.manifest.retired -= 1;
        Ok(())
    }

    /// Writes the entries so far as the segment of the log up to `end`.
    fn seal(&mut self, end: Seq) {
        let span = std::mem::replace(&mut self.manifest.sealed, end)..end;
        let mut entries = take(&mut self.entries);
        if entries.is_empty() {
            return;
        }
        entries.sort_unstable_by_key(|entry| entry.hash);
        let summary = Summary::of(span, &entries, self.latest_recorded);
        let (id, filter) =
            (self.manifest.next_segment, segment::filter_of(&entries, self.header.capacity()));
        self.manifest.next_segment = id.next();
        self.manifest.segments.push(id);
        self.edits.fill(
            Area::Segments,
            Records::from_iter(segment::encode(id, &summary, &filter, &entries)),
        );
    }

    fn commit(&mut self) -> Result<()> {
        let mut edits = take(&mut self.edits);
        edits.fill(Area::Log, take(&mut self.log));
        edits.fill(Area::Rows, take(&mut self.rows));
        self.bytes = 0;
        self.database.commit(&edits)
    }
}
