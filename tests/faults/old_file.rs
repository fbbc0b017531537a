//! The frozen files of older formats, and all that a store shows of one.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use counterfoil::{
    Cursor, Epoch, LostRows, ManualClock, Operation, OperationId, Options, Outcome, Receipt, Reply,
    Revision, Store, Sweeping, Table, Timestamp,
};

use crate::daemon::{START, dated_key};
use crate::ring::smallest_ring;

/// When the files were last written.
const END: Timestamp = Timestamp::from_unix_millis(START.unix_millis() + 32 * 86_400_000);
pub const STOCK: Table<String, i64> = Table::new("stock");
pub const LANE: &str = "lane\0";

#[derive(Debug, Clone, Copy)]
pub struct OldFile {
    pub format: u32,
    pub name: &'static str,
}

impl OldFile {
    pub const CLOSED: [Self; 2] = [
        Self { format: 1, name: "closed.redb" },
        Self { format: 2, name: "closed-without-journal.redb" },
    ];
    pub const CRASHED: [Self; 2] = [
        Self { format: 1, name: "crashed.redb" },
        Self { format: 2, name: "crashed-without-journal.redb" },
    ];
    pub const DAMAGED: [Self; 3] = [
        Self { format: 1, name: "damaged.redb" },
        Self { format: 1, name: "repaired.redb" },
        Self { format: 2, name: "damaged-without-journal.redb" },
    ];

    /// These are upgraded in place, and the others by a copy.
    pub const WITH_JOURNAL: [Self; 2] =
        [Self { format: 2, name: "closed.redb" }, Self { format: 2, name: "crashed.redb" }];

    pub fn is_copied(self) -> bool {
        self.format == 1 || self.name.contains("without-journal")
    }

    pub fn sound() -> impl Iterator<Item = Self> {
        Self::CLOSED.into_iter().chain(Self::CRASHED)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::sound().chain(Self::DAMAGED)
    }

    pub fn folder(self) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{}", self.format))
    }

    pub fn bytes(self) -> Vec<u8> {
        std::fs::read(self.folder().join(self.name)).unwrap()
    }
}

/// Options with a clock of their own, which stands where the files were left.
pub fn options() -> (Options, ManualClock) {
    let clock = ManualClock::new(END);
    (smallest_ring().clock(clock.clone()).sweeping(Sweeping::Never).any_schema(), clock)
}

pub fn id(key: &str) -> OperationId {
    OperationId::new("shop", key).unwrap()
}

/// The keys whose receipts had aged out, some with a tombstone and some without.
pub fn expired_keys() -> impl Iterator<Item = String> {
    let dated = |days: i64, count| {
        let time = Timestamp::from_unix_millis(START.unix_millis() + days * 86_400_000);
        (0..count).map(move |serial| dated_key(time, serial))
    };
    let opaque = (0..12).map(|serial| format!("gone-{serial}"));
    let dated = dated(0, 12).chain(dated(23, 10)).chain(dated(29, 2));
    opaque.chain(dated).chain(["pinged".into(), "marked".into()])
}

/// Sends an operation of the kind that the files are full of. It writes a row under its key.
pub fn adjust(store: &Store, id: OperationId, delta: i64) -> counterfoil::Result<Reply<i64>> {
    let key = id.key().to_owned();
    store.execute(Operation::new(id, "adjust", delta), |tx| {
        tx.put(STOCK, key.as_str(), &delta)?;
        Ok(Outcome::Accepted(delta))
    })
}

/// What a store holds. Where damage makes a read fail, the error stands for the record.
#[derive(Debug, PartialEq)]
pub struct Contents {
    pub epoch: Epoch,
    pub revision: Revision,
    pub receipts: Vec<Receipt>,
    pub expired: Vec<String>,
    pub rows: Vec<String>,
    pub lost_rows: Vec<LostRows>,
    pub claims: Vec<String>,
    /// An effect's id derives from the store's, so these show that too.
    pub effects: Vec<String>,
}

impl Contents {
    pub fn of(store: &Store) -> Result<Self> {
        let snapshot = store.snapshot()?;
        let (mut receipts, mut rows, mut claims, mut effects) = (vec![], vec![], vec![], vec![]);
        for scope in ["shop", "web"] {
            receipts.extend(snapshot.history(scope, Cursor::default(), usize::MAX)?.receipts);
        }
        for table in snapshot.tables()? {
            rows.extend(snapshot.untyped_rows(&table.name, &[])?.map(|row| format!("{row:?}")));
        }
        for claim in store.claims()? {
            let claim = claim?;
            let (key, kind, token) = (claim.id().key(), claim.kind(), claim.token());
            let (time, detail) = (claim.begun_at().unix_millis(), claim.detail());
            claims.push(format!("claim {key} {kind} {token} at {time}; {detail:?}"));
        }
        for first in store.lanes()? {
            for effect in store.effects(first?.lane())? {
                let effect = effect?;
                let (id, lane, key) = (effect.id(), effect.lane(), effect.operation().key());
                let (body, parked) = (effect.body(), effect.parked());
                effects.push(format!("effect {id} {lane:?} of {key}; {body:?} {parked:?}"));
            }
        }
        let status = |key: String| format!("{key} {:?}", store.status(&id(&key)));
        Ok(Self {
            epoch: snapshot.epoch(),
            revision: snapshot.revision(),
            receipts,
            expired: expired_keys().map(status).collect(),
            rows,
            lost_rows: store.lost_rows()?,
            claims,
            effects,
        })
    }

    pub fn ensure_held_by(&self, store: &Store) -> Result<()> {
        let found = Self::of(store)?;
        ensure!(found == *self, "it holds {found:#?}\nand not {self:#?}");
        Ok(())
    }
}
