//! The disk budget against the blocks that a real file takes.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use counterfoil::Clock;
use counterfoil::{
    Ages, Compaction, DatedKeys, Error, Keep, ManualClock, Operation, Options, Outcome, Overwrite,
    RawBytes, Result, Store, Sweeping, Table, Transaction,
};
use fastrand::Rng;
use tempfile::TempDir;

use crate::support::{DAY, MINUTE, PRESENT, Shop, assert_matches, dated_key, id};

const BUDGET: u64 = 4 << 20;
const JOURNAL_BYTES: u64 = 256 << 10;
const ROWS: Table<u64, String> = Table::new("rows");

struct Device {
    directory: TempDir,
    options: Options,
    store: Store,
    clock: ManualClock,
    random: Rng,
}

impl Device {
    fn new(seed: u64) -> Self {
        let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
        let options = Options::new().journal_bytes(JOURNAL_BYTES).clock(clock.clone());
        let options = options.sweeping(Sweeping::BetweenCommits);
        let options = counterfoil::unstable::with_directory_entries(options, 1024);
        let store = options.open(directory.path().join("store")).unwrap();
        let policy = store
            .update_policy(|it| it.with_disk_budget(Some(BUDGET)).with_dated_keys(DatedKeys::On));
        policy.unwrap();
        Self { directory, options, store, clock, random: Rng::with_seed(seed) }
    }

    /// Runs some operations in one call, each with a detail of noise, and returns the first refusal.
    fn send(
        &mut self,
        (count, detail_bytes): (usize, usize),
        mut handler: impl FnMut(&mut Transaction<'_>, &mut Rng) -> Result<()>,
    ) -> Result<()> {
        let operation = |_| {
            let (key, mut noise) =
                (dated_key(self.clock.wall(), self.random.u64(..1 << 48)), vec![0; detail_bytes]);
            self.random.fill(&mut noise);
            Operation::new(id(&key), "work", ()).detail(RawBytes(noise))
        };
        let operations = Vec::from_iter((0..count).map(operation));
        let handler =
            |_, tx: &mut Transaction<'_>| Ok(Outcome::Accepted(handler(tx, &mut self.random)?));
        self.store.execute_batch(operations, handler)?.into_iter().try_for_each(|it| it.map(drop))
    }

    /// Each operation adds a row of `row_bytes` at a random place, unless that is zero.
    fn add(&mut self, batch: (usize, usize), row_bytes: usize) -> Result<()> {
        let row = "r".repeat(row_bytes);
        self.send(
            batch,
            |tx, random| if row_bytes > 0 { tx.put(ROWS, random.u64(..), &row) } else { Ok(()) },
        )
    }

    fn fill(&mut self, batch: (usize, usize), row_bytes: usize) -> Error {
        std::iter::repeat_with(|| self.add(batch, row_bytes)).find_map(Result::err).unwrap()
    }

    /// Beside the journal.
    fn percent_of_budget(&self) -> u64 {
        let blocks = self.directory.path().join("store").metadata().unwrap().blocks();
        (blocks * 512 - JOURNAL_BYTES) * 100 / BUDGET
    }

    #[track_caller]
    fn assert_at_budget(&self) {
        let (percent, space) = (self.percent_of_budget(), self.store.space().unwrap());
        assert!((90..110).contains(&percent), "{percent}%: {space:?}");
        assert_eq!(self.store.verify().unwrap().problems, [""; 0]);
    }

    fn restore(&mut self) {
        let [path, backup] = ["store", "backup"].map(|name| self.directory.path().join(name));
        self.store.backup(&backup, Overwrite::Allowed).and_then(|_| self.store.close()).unwrap();
        self.options.restore(backup, &path, Overwrite::Allowed).unwrap();
        self.store = self.options.open(path).unwrap();
    }
}

#[test]
fn rows_that_split_the_full_pages_of_a_compacted_store() {
    let mut device = Device::new(1);
    while device.store.space().unwrap().live_bytes < BUDGET * 8 / 10 {
        device.add((200, 0), 400).unwrap();
    }
    device.store.compact(Compaction::Rewrite).unwrap();
    assert_matches!(device.fill((8, 0), 400), Error::Full);
    device.assert_at_budget();
}

#[test]
fn large_values() {
    for bytes in [4200, 70_000, 600_000] {
        let mut device = Device::new(2);
        assert_matches!(device.fill((1, bytes / 2), bytes), Error::Full);
        assert!(device.percent_of_budget() < 110, "{bytes}: {}", device.percent_of_budget());
        assert_matches!(device.fill((50, 0), 1000), Error::Full);
        device.assert_at_budget();
    }
}

#[test]
fn a_held_snapshot_is_named_and_bounded_and_its_end_ends_the_refusals() {
    let mut device = Device::new(3);
    let rewrite = |device: &mut Device| {
        device.send((20, 0), |tx, random| tx.put(ROWS, random.u64(..500), &"r".repeat(900)))
    };
    let snapshot = device.store.snapshot().unwrap();
    let refusal = std::iter::repeat_with(|| rewrite(&mut device)).find_map(Result::err).unwrap();
    assert_matches!(refusal, Error::HeldBySnapshot);
    (0..50).for_each(|_| assert_matches!(rewrite(&mut device), Err(Error::HeldBySnapshot)));
    device.assert_at_budget();
    assert!(device.store.space().unwrap().held_bytes > BUDGET / 2);
    drop(snapshot);
    (0..50).for_each(|_| rewrite(&mut device).unwrap());
}

#[test]
fn a_full_store_takes_an_operation_that_frees_space_and_then_new_work() {
    let mut device = Device::new(4);
    assert_matches!(device.fill((100, 0), 1000), Error::Full);
    let remove_first = |tx: &mut Transaction<'_>, _: &mut Rng| {
        let first = tx.range(ROWS, ..).next().transpose()?;
        first.map_or(Ok(()), |(key, _)| tx.remove(ROWS, key))
    };
    device.send((1, 0), remove_first).unwrap();
    assert_matches!(device.send((1, 0), |tx, _| tx.remove(ROWS, 7)), Err(Error::Full));
    device.send((500, 0), remove_first).unwrap();
    device.add((100, 0), 1000).unwrap();
}

#[test]
fn random_histories_end_at_the_budget() {
    for seed in 0..6 {
        let mut device = Device::new(seed);
        for _ in 0..5 {
            let shapes = [((300, 300), 0), ((100, 0), 700), ((20, 5000), 0), ((10, 100), 9000)];
            let (batch, row_bytes) = device.random.choice(shapes).unwrap();
            assert_matches!(device.fill(batch, row_bytes), Error::Full);
            device.assert_at_budget();

            device.clock.advance(DAY * device.random.choice([8, 31]).unwrap());
            device.store.sweep(Ages::ByStoreTime).unwrap();
            let from = device.random.u64(..u64::MAX / 2);
            let removed = device.send((1, 0), |tx, _| {
                let keys =
                    tx.range(ROWS, from..).map(|row| Ok(row?.0)).collect::<Result<Vec<_>>>()?;
                keys.into_iter().try_for_each(|key| tx.remove(ROWS, key))
            });
            // A full store refuses the operation if there was no row to free.
            assert_matches!(removed, Ok(()) | Err(Error::Full));
            match device.random.u8(..5) {
                0 => device.store.compact(Compaction::Rewrite).unwrap(),
                1 => device.store.compact(Compaction::InPlace).unwrap(),
                2 => device.restore(),
                _ => device.clock.advance(MINUTE),
            }
        }
    }
}

#[test]
fn space_agrees_with_a_count_of_the_pages() {
    let mut device = Device::new(5);
    device.add((2000, 100), 300).unwrap();
    // The last commit has not saved redb's map, so these statistics read every page.
    device.add((1, 0), 0).unwrap();
    assert_eq!(device.store.stats().unwrap().live_bytes, device.store.space().unwrap().live_bytes);
}

#[test]
fn released_pins_level_off_when_receipts_are_due_at_once() {
    let shop = Shop::with(|options| {
        let keep = Keep::new(Duration::ZERO, DAY);
        let options = counterfoil::unstable::with_directory_entries(options, 4096);
        options.sweeping(Sweeping::BetweenCommits).update_policy(move |it| it.with_keep(keep))
    });
    for round in 0..20 {
        let operations =
            (0..512).map(|it| Operation::new(id(&format!("{round}-{it}")), "send", ()));
        let emit =
            |_, tx: &mut Transaction<'_>| Ok(Outcome::Accepted(tx.emit("lane", "body").map(drop)?));
        shop.store.execute_batch(operations, emit).unwrap();
        let effects = shop.store.effects("lane").unwrap().collect::<Result<Vec<_>>>().unwrap();
        shop.store.confirm_effects(&effects).unwrap();
        assert!(shop.store.stats().unwrap().full.count <= 1024);
    }
}

#[test]
fn a_large_write_fits_an_empty_store_and_one_whose_rows_have_been_removed() {
    let mut device = Device::new(6);
    let put = |device: &mut Device, key: u64| {
        device.send((1, 0), |tx, _| tx.put(ROWS, key, &"r".repeat(900_000)))
    };
    let (refused, error) = (0..).find_map(|key| Some((key, put(&mut device, key).err()?))).unwrap();
    assert_matches!(error, Error::Full);
    device.send((1, 0), |tx, _| (0..refused).try_for_each(|key| tx.remove(ROWS, key))).unwrap();
    // The first try may still be judged by the old measurement.
    put(&mut device, 0).or_else(|_| put(&mut device, 0)).unwrap();

    let mut small = Device::new(7);
    small.store.update_policy(|it| it.with_disk_budget(Some(1 << 20))).unwrap();
    put(&mut small, 0).unwrap();
}
