//! A shop on a store in memory, with a clock that moves when it is told to.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Ages, Clock, Decision, EffectId, ManualClock, Operation, OperationId, Options, Outcome,
    Overwrite, Policy, Reply, Result, Status, Store, SweepReport, Sweeping, Table, Timestamp,
    Transaction,
};

pub const STOCK: Table<String, i64> = Table::new("stock");

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

pub const YEAR_1970: Timestamp = Timestamp::from_unix_millis(12_000);
pub const PRESENT: Timestamp = Timestamp::from_unix_millis(1_800_000_000_000);
pub const YEAR_2099: Timestamp = Timestamp::from_unix_millis(4_080_000_000_000);

pub fn after(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp::from_unix_millis(time.unix_millis() + span.as_millis() as i64)
}

pub fn before(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp::from_unix_millis(time.unix_millis() - span.as_millis() as i64)
}

pub fn id(key: &str) -> OperationId {
    OperationId::new("shop", key).unwrap()
}

/// The UUIDv7 of `time` with this serial number in place of randomness.
pub fn dated_key(time: Timestamp, serial: u64) -> String {
    let millis = time.unix_millis();
    format!("{:08x}-{:04x}-7000-8000-{serial:012x}", millis >> 16, millis & 0xffff)
}

pub fn adjustment(key: &str, delta: i64) -> Operation<'static, i64> {
    Operation::new(id(key), "adjust", delta)
}

/// Adds `delta` to the stock of bolts. It writes before it checks, as a careless handler would.
pub fn adjust(tx: &mut Transaction<'_>, delta: i64) -> Decision<i64> {
    let have = tx.get(STOCK, "bolt")?.unwrap_or(0);
    tx.put(STOCK, "bolt", &(have + delta))?;
    if have + delta < 0 {
        return Ok(Outcome::rejected("insufficient-stock", have)?);
    }
    Ok(Outcome::Accepted(have + delta))
}

/// Every test that uses one ends with a verification of the whole store.
pub struct Shop {
    pub store: Store,
    pub clock: ManualClock,
    pub volume: MemoryVolume,
    pub options: Options,
    runs: AtomicU64,
}

impl Shop {
    pub fn new() -> Self {
        Self::with(|options| options)
    }

    /// Nothing is set but the clock.
    pub fn with_defaults() -> Self {
        let (clock, volume) = (ManualClock::new(PRESENT), MemoryVolume::default());
        let options = Options::new().clock(clock.clone());
        let store = unstable::open_on(&options, volume.clone()).unwrap();
        Self { store, clock, volume, options, runs: AtomicU64::new(0) }
    }

    /// Segments hold eight ids, the journal laps often, and nothing is swept unasked, unless `configure` says so.
    pub fn with(configure: impl FnOnce(Options) -> Options) -> Self {
        Self::starting_at(PRESENT, configure)
    }

    pub fn starting_at(wall: Timestamp, configure: impl FnOnce(Options) -> Options) -> Self {
        let (clock, volume) = (ManualClock::new(wall), MemoryVolume::default());
        let options = Options::new().clock(clock.clone()).sweeping(Sweeping::Never);
        let options = options.journal_bytes(64 << 10);
        let options = configure(unstable::with_directory_entries(options, 8));
        let store = unstable::open_on(&options, volume.clone()).unwrap();
        Self { store, clock, volume, options, runs: AtomicU64::new(0) }
    }

    /// An empty store that may hold what an older release recorded.
    #[cfg(feature = "http-server")]
    pub fn inherited() -> Self {
        let mut shop = Self::new();
        shop.store.close().unwrap();
        let mut header = unstable::records(&shop.volume)
            .unwrap()
            .into_iter()
            .find(|record| record.key == b"header")
            .unwrap();
        // The version follows the frame's first byte.
        header.value[4] = 2;
        header.value = unstable::with_checksum(
            header.table,
            &header.key,
            &header.value[..header.value.len() - 4],
        )
        .unwrap();
        unstable::put_record(&shop.volume, header).unwrap();
        shop.reopen();
        shop
    }

    pub fn with_policy(update: impl FnOnce(Policy) -> Policy) -> Self {
        let shop = Self::new();
        shop.store.update_policy(update).unwrap();
        shop
    }

    pub fn reopen(&mut self) {
        self.reopen_at(self.clock.wall());
    }

    /// Closes the store, and opens it again with the wall clock at `wall`.
    pub fn reopen_at(&mut self, wall: Timestamp) {
        self.store.close().unwrap();
        self.clock.set_wall(wall);
        self.store = unstable::open_on(&self.options, self.volume.clone()).unwrap();
    }

    pub fn adjust(&self, key: &str, delta: i64) -> Result<Reply<i64>> {
        self.execute(adjustment(key, delta), delta)
    }

    pub fn execute(&self, operation: Operation<'_, i64>, delta: i64) -> Result<Reply<i64>> {
        self.store.execute(operation, |tx| self.handle(tx, delta))
    }

    /// Adds one bolt under each key, in one batch, and requires each to be new.
    pub fn add_each(&self, keys: impl IntoIterator<Item = String>) {
        let operations = keys.into_iter().map(|key| adjustment(&key, 1));
        for answer in self.store.execute_batch(operations, |_, tx| self.handle(tx, 1)).unwrap() {
            assert!(!answer.unwrap().is_replay());
        }
    }

    /// Adds one bolt, and emits each body in its lane.
    pub fn emit(&self, key: &str, effects: &[(&str, &str)]) -> Vec<EffectId> {
        let mut ids = Vec::new();
        let reply = self.store.execute(adjustment(key, 1), |tx| {
            ids = effects.iter().map(|(lane, body)| tx.emit(lane, *body)).collect::<Result<_>>()?;
            self.handle(tx, 1)
        });
        reply.map(|_| ids).unwrap()
    }

    /// The bodies in the outbox, by lane and in order.
    pub fn outbox(&self) -> Vec<String> {
        let lanes = self.store.lanes().unwrap();
        let effects = lanes.flat_map(|first| self.store.effects(first.unwrap().lane()).unwrap());
        effects.map(|effect| String::from_utf8(effect.unwrap().body().to_vec()).unwrap()).collect()
    }

    pub fn backup(&self) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        let backup = directory.path().join("backup");
        self.store.backup(&backup, Overwrite::Never).unwrap();
        std::fs::read(backup).unwrap()
    }

    /// A shop that starts from a backup of this one.
    pub fn restored(&self) -> Self {
        self.restored_from(self.backup())
    }

    /// A shop that shares this one's clock.
    pub fn restored_from(&self, file: Vec<u8>) -> Self {
        let volume = MemoryVolume::holding(file);
        let store = unstable::open_on(&self.options, volume.clone()).unwrap();
        let (clock, options) = (self.clock.clone(), self.options.clone());
        Self { store, clock, volume, options, runs: AtomicU64::new(0) }
    }

    pub fn review(&self, key: &str) -> Result<Reply<i64>> {
        self.store.execute(Operation::new(id(key), "count", 7).detail("seven"), |tx| {
            self.handle(tx, 7)?;
            Ok(Outcome::needs_review(0, "two sales", &["recount", "keep"])?)
        })
    }

    pub fn handle(&self, tx: &mut Transaction<'_>, delta: i64) -> Decision<i64> {
        self.runs.fetch_add(1, SeqCst);
        adjust(tx, delta)
    }

    /// How often a handler has run.
    pub fn runs(&self) -> u64 {
        self.runs.load(SeqCst)
    }

    pub fn bolts(&self) -> i64 {
        self.store.snapshot().unwrap().get(STOCK, "bolt").unwrap().unwrap_or(0)
    }

    pub fn receipts(&self) -> u64 {
        let [full, compact, _] = self.stages();
        full + compact
    }

    /// The numbers of full receipts, compact ones and tombstones.
    pub fn stages(&self) -> [u64; 3] {
        let stats = self.store.stats().unwrap();
        [stats.full.count, stats.compact.count, stats.tombstones.count]
    }

    pub fn status(&self, key: &str) -> Status {
        self.store.status(&id(key)).unwrap()
    }

    /// Lets time pass and sweeps, and checks the dry run against the sweep.
    pub fn age(&self, by: Duration) -> SweepReport {
        self.clock.advance(by);
        let forecast = self.store.sweep_dry_run(Ages::ByStoreTime).unwrap();
        let report = self.store.sweep(Ages::ByStoreTime).unwrap();
        assert_eq!(forecast, report);
        report
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.options = self.options.clone().verify_on_open(true);
            self.reopen();
        }
    }
}

/// Changes a file that redb can open by itself, as those of the older formats are.
pub fn tamper_with_plain(
    path: &Path,
    table: &str,
    edit: impl FnOnce(&mut redb::Table<'_, &[u8], &[u8]>),
) {
    let database = redb::Database::create(path).unwrap();
    let transaction = database.begin_write().unwrap();
    edit(&mut transaction.open_table(redb::TableDefinition::new(table)).unwrap());
    transaction.commit().unwrap();
}

/// How many files a directory has, without the socket of a store that is open.
pub fn files_in(directory: &Path) -> usize {
    directory.read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_file()).count()
}

pub fn numbered(prefix: &str, count: u64) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{prefix}-{number}"))
}

macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_matches;
