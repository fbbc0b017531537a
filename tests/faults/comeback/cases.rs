//! One trouble at a time, for the rules that the campaigns meet only by chance.

use std::ops::Range;
use std::time::Duration;

use counterfoil::testing::{Damage, Fault};
use counterfoil::unstable::{self, Handle};
use counterfoil::{
    Access, Ages, Compaction, Condition, Error, Keys, Lease, ManualClock, Operation, Options,
    Outcome, Result, Store, Sweeping, Table,
};

use super::with_retries;
use crate::auditor::id;
use crate::daemon::{HOUR, START};
use crate::ring::BLOCK;

const NOTES: Table<u64, String> = Table::new("notes");
const ROWS: u64 = 3000;
const RING_BLOCKS: usize = 64;

struct Device {
    disk: Handle,
    clock: ManualClock,
    options: Options,
}

fn note(number: u64) -> String {
    format!("note {number:05}")
}

impl Device {
    /// A closed store with one operation and one row for each number.
    fn new() -> Self {
        Self::with(Options::new())
    }

    fn with(options: Options) -> Self {
        let clock = ManualClock::new(START);
        let options = options.journal_bytes((RING_BLOCKS * BLOCK) as u64).clock(clock.clone());
        let options = unstable::with_seed(options.sweeping(Sweeping::BetweenCommits), 1);
        let device = Self { disk: Handle::new(1), clock, options };
        let store = device.open();
        (0..ROWS)
            .step_by(100)
            .for_each(|first| assert_eq!(device.send(&store, first..first + 100).unwrap(), 100));
        store.close().unwrap();
        device
    }

    fn open(&self) -> Store {
        unstable::open_on(&self.options, self.disk.clone()).unwrap()
    }

    fn cut_power(&mut self) {
        self.disk.world().cut_power();
        self.disk.restart();
    }

    /// Says how many of the operations ran.
    fn send(&self, store: &Store, numbers: Range<u64>) -> Result<usize> {
        with_retries(&self.clock, || {
            let operations = numbers
                .clone()
                .map(|number| Operation::new(id(&number.to_string()), "note", number));
            let answers = store.execute_batch(operations, |at, tx| {
                let number = numbers.start + at as u64;
                Ok(Outcome::Accepted(tx.put(NOTES, number, &note(number))?))
            })?;
            answers.into_iter().map(|answer| answer.map(|it| usize::from(!it.is_replay()))).sum()
        })
    }

    /// The pages of one kind, 1 for a leaf or 2 for a branch, in which some bytes occur.
    fn pages_with(&self, kind: u8, text: &[u8]) -> Vec<u64> {
        let bytes = self.disk.world().bytes();
        let pages = bytes.chunks(BLOCK).zip(0..).skip(2 + RING_BLOCKS);
        let found = pages
            .filter(|(page, _)| page[0] == kind && page.windows(text.len()).any(|it| it == text));
        let found = Vec::from_iter(found.map(|(_, block)| block));
        assert!(!found.is_empty());
        found
    }

    fn damage(&self, blocks: &[u64], damage: Damage) {
        blocks.iter().for_each(|&block| self.disk.world().damage(block, damage));
    }
}

fn rows(store: &Store) -> Result<usize> {
    store.snapshot()?.range(NOTES, ..).try_fold(0, |count, row| row.map(|_| count + 1))
}

#[test]
fn the_root_of_the_rows_takes_no_row_with_it_and_a_handler_that_meets_it_is_told_to_retry() {
    let device = Device::new();
    device.damage(&device.pages_with(2, b"notes\0"), Damage::Zeros);
    let store = device.open();
    let read = || {
        store.execute(Operation::new(id("read"), "read", ()), |tx| {
            Ok(Outcome::Accepted(tx.get(NOTES, 7)?))
        })
    };
    assert!(matches!(read(), Err(Error::Recovering(cause)) if matches!(*cause, Error::Damaged(_))));
    assert_eq!(read().unwrap().into_outcome(), Outcome::Accepted(Some(note(7))));
    assert_eq!(
        (rows(&store).unwrap(), store.health().condition),
        (ROWS as usize, Condition::Running)
    );
    assert_eq!(store.counters().last_repair.unwrap().new_epoch, None);
}

/// A canary for the digests: nothing else can tell that such a leaf is stale.
#[test]
fn a_stale_leaf_under_a_lost_root_is_not_taken_for_the_rows() {
    let device = Device::new();
    let at = device.pages_with(1, b"note 00007")[0] as usize * BLOCK;
    let stale = device.disk.world().bytes()[at..][..BLOCK].to_vec();
    let store = device.open();
    store
        .write(|tx| Ok(tx.put(NOTES, 7, &"new! 00007".to_owned())?))
        .and_then(|()| store.close())
        .unwrap();
    let file = unstable::Volume::open(&device.disk, true).unwrap().unwrap();
    file.write(device.pages_with(1, b"new! 00007")[0] * BLOCK as u64, &stale)
        .and_then(|()| file.sync())
        .unwrap();
    device.damage(&device.pages_with(2, b"notes\0"), Damage::Zeros);

    let store = device.open();
    assert!(!store.verify().unwrap().is_sound() && unstable::tick(&store).is_ok());
    assert!(
        matches!(store.snapshot().unwrap().get(NOTES, 7), Err(Error::Damaged(why)) if why.ends_with("are lost"))
    );
}

#[test]
fn rows_that_are_removed_are_no_longer_lost() {
    let device = Device::new();
    device.damage(&device.pages_with(1, b"note 01500"), Damage::Noise);
    let store = device.open();
    assert!(matches!(rows(&store), Err(Error::Damaged(_))) && unstable::tick(&store).is_ok());
    assert_eq!(store.health().condition, Condition::Limited);

    store.write(|tx| Ok(tx.remove(NOTES, 1500)?)).unwrap();
    assert_eq!(store.snapshot().unwrap().get(NOTES, 1500).unwrap(), None);
    assert!(matches!(rows(&store), Err(Error::Damaged(_))));
    let cleared = store.write(|tx| {
        tx.remove_range(NOTES, Keys::all().at_least(1000).below(2000))?;
        assert_eq!(tx.range(NOTES, ..).map(Result::unwrap).count(), 2000);
        Ok(())
    });
    cleared.unwrap();
    assert_eq!((rows(&store).unwrap(), store.health().condition), (2000, Condition::Running));
}

/// The tail's ids have two traces. Each is lost in turn, and nothing reads the first.
#[test]
fn the_store_finds_damage_by_itself_before_the_other_trace_fails() {
    type Wait = fn(&mut Device, Store) -> Store;
    let waits: [(&str, Wait); 4] = [
        ("no time", |_, store| store),
        ("a day, open", |device, store| {
            device.clock.advance(24 * HOUR);
            unstable::tick(&store).and_then(|()| unstable::tick(&store)).map(|()| store).unwrap()
        }),
        ("a day, switched off", |device, _| {
            device.cut_power();
            device.clock.advance(24 * HOUR);
            device.open()
        }),
        ("a minute, with no clock", |device, store| {
            device.clock.advance(Duration::from_secs(60));
            device
                .send(&store, ROWS..ROWS + 1)
                .and_then(|_| device.send(&store, ROWS + 1..ROWS + 2))
                .map(|_| store)
                .unwrap()
        }),
    ];
    for (name, wait) in waits {
        let mut device = Device::new();
        let records = unstable::records(&device.disk).unwrap();
        let store = device.open();
        let fingerprint = Operation::<()>::new(id("1500"), "note", 1500_u64)
            .fingerprint(&store.limits())
            .unwrap();
        device.damage(&device.pages_with(1, &fingerprint.as_bytes()[8..24]), Damage::Zeros);
        let store = wait(&mut device, store);
        store.close().unwrap();

        let traces = records.iter().filter(|it| it.table == "counterfoil.tail");
        let pages = Vec::from_iter(traces.flat_map(|it| device.pages_with(1, &it.value[25..37])));
        device.damage(&pages, Damage::Zeros);
        let store = device.open();
        // With no time to look, the test is its own canary.
        assert_eq!(device.send(&store, 9000..9001).is_ok(), name != "no time", "{name}");
        assert!(matches!(device.send(&store, 1500..1501), Err(Error::Damaged(_))), "{name}");
    }
}

#[test]
fn a_running_store_rebuilds_itself_and_its_handles_go_on() {
    let device = Device::new();
    let store = device.open();
    let (epoch, snapshot) = (store.snapshot().unwrap().epoch(), store.snapshot().unwrap());
    (ROWS..ROWS + 5)
        .for_each(|number| assert_eq!(device.send(&store, number..number + 1).unwrap(), 1));
    device.damage(&device.pages_with(1, b"checkpoint"), Damage::Zeros);
    device.disk.arm(0, Fault::SyncError);
    let _in_doubt_now = device.send(&store, 8000..8001);

    assert_eq!(device.send(&store, 0..ROWS).unwrap(), 0);
    let key = store.generate_key().unwrap();
    let reply =
        store.execute(Operation::new(id(&key), "new", ()), |_| Ok(Outcome::Accepted(()))).unwrap();
    assert!(reply.epoch() != epoch && store.health().condition == Condition::Limited);
    assert!(matches!(snapshot.get(NOTES, 1), Err(Error::Closed)));
    assert!(matches!(device.send(&store, ROWS + 2..ROWS + 3), Ok(0) | Err(Error::Damaged(_))));
}

#[test]
fn a_disk_that_can_read_nothing_for_a_moment_costs_nothing() {
    let device = Device::new();
    let store = device.open();
    let before = device.disk.world().bytes();
    device.disk.world().fails_reads = true;
    assert!(matches!(rows(&store), Err(Error::Io(_))));
    assert!(matches!(device.send(&store, 0..1), Err(Error::Recovering(_))));
    assert_eq!(store.health().condition, Condition::Recovering);
    assert!(matches!(unstable::open_on(&device.options, device.disk.clone()), Err(Error::Io(_))));
    assert!(device.disk.world().bytes() == before);

    device.disk.world().fails_reads = false;
    assert_eq!((device.send(&store, 0..ROWS).unwrap(), rows(&store).unwrap()), (0, ROWS as usize));
    assert_eq!(store.counters().last_repair, None);
}

#[test]
fn a_crashed_store_is_read_on_a_disk_that_takes_no_write() {
    let mut device = Device::new();
    let store = device.open();
    device.send(&store, ROWS..ROWS + 50).unwrap();
    device.cut_power();
    let before = device.disk.world().bytes();
    device.disk.arm(0, Fault::DiskFull);
    let reader =
        unstable::open_on(&device.options.clone().access(Access::ReadOnly), device.disk.clone())
            .unwrap();
    assert_eq!(
        (rows(&reader).unwrap(), device.send(&reader, 0..ROWS + 50).unwrap()),
        (ROWS as usize + 50, 0)
    );
    assert!(reader.verify().unwrap().is_sound() && device.disk.world().bytes() == before);
}

#[test]
fn damage_on_a_full_disk_is_repaired_as_soon_as_there_is_room() {
    let device = Device::new();
    let store = device.open();
    device.damage(&device.pages_with(2, b"notes\0"), Damage::Zeros);
    unstable::Disk::drop_ballast(&device.disk);
    device.disk.world().set_free_bytes(Some(0));
    assert!(matches!(rows(&store), Err(Error::Damaged(_))) && unstable::tick(&store).is_ok());
    assert_eq!(device.send(&store, 0..10).unwrap(), 0);

    device.disk.world().set_free_bytes(Some(50 << 20));
    unstable::tick(&store).unwrap();
    assert_eq!(
        (rows(&store).unwrap(), device.send(&store, ROWS..ROWS + 1).unwrap()),
        (ROWS as usize, 1)
    );
}

/// Threads read and write while the disk is full for a few calls at a time.
#[test]
fn a_disk_that_is_full_for_a_moment_during_a_checkpoint_wedges_nothing() {
    for seed in 0..crate::scale(12, 200) {
        let mut device = Device::new();
        device.options = device.options.clone().sweeping(Sweeping::Never).memory_bytes(256 << 10);
        let (store, mut random) = (device.open(), fastrand::Rng::with_seed(seed));
        let send = |number: u64| {
            store.execute(Operation::new(id(&format!("new-{number}")), "read", ()), |tx| {
                tx.get(NOTES, number * 37 % ROWS)?;
                Ok(Outcome::Accepted(tx.put(NOTES, ROWS + number, &"x".repeat(900))?))
            })
        };
        for number in 0..300 {
            if random.u8(..10) == 0 {
                device.disk.world().set_free_bytes(random.bool().then_some(0));
            }
            match send(number) {
                Ok(_) => {}
                Err(Error::Full) => {
                    assert_ne!(store.health().condition, Condition::Running, "{seed}")
                }
                Err(Error::Recovering(cause)) => {
                    assert!(matches!(*cause, Error::Io(_)), "{cause:?}")
                }
                Err(error) => panic!("{seed}: {error:?}"),
            }
        }
        device.disk.world().set_free_bytes(None);
        (0..300).for_each(|number| drop(with_retries(&device.clock, || send(number)).unwrap()));
        assert_eq!(
            (rows(&store).unwrap(), store.health().condition),
            (ROWS as usize + 300, Condition::Running)
        );
    }
}

#[test]
fn an_outage_at_any_moment_of_a_repair_costs_nothing_more() {
    for (kind, text) in [(2, &b"notes\0"[..]), (1, b"note 01500")] {
        let device = Device::new();
        device.damage(&device.pages_with(kind, text), Damage::Zeros);
        let (calls, rows_left) = repair_through_an_outage(&device, 0..0);
        assert_eq!(rows_left == ROWS as usize, kind == 2);
        for start in (0..calls).step_by(crate::scale(37, 1)) {
            for outage in [start..start + 20, start..start + 150] {
                let repair = || Ok(repair_through_an_outage(&device, outage.clone()).1);
                assert_eq!(crate::without_panics(repair).ok(), Some(rows_left), "{outage:?}");
            }
        }
    }
}

/// Has a copy of a damaged store repair itself. Returns the calls that this took, and how many rows
/// are left.
fn repair_through_an_outage(device: &Device, outage: Range<u64>) -> (u64, usize) {
    let (disk, clock) = (Handle::to(device.disk.world().clone()), ManualClock::new(START));
    let options = device.options.clone().clock(clock.clone());
    let store = unstable::open_on(&options, disk.clone()).unwrap();
    assert!(matches!(rows(&store), Err(Error::Damaged(_))));
    let start = disk.world().calls;
    disk.world().outage = start + outage.start..start + outage.end;
    let _fails_in_an_outage = unstable::tick(&store);
    let calls = disk.world().calls - start;
    disk.world().outage = 0..0;
    for _ in 0..3 {
        clock.advance(HOUR);
        let _finds_what_is_left = (store.verify(), unstable::tick(&store));
    }
    assert_eq!(device.send(&store, 0..ROWS + 1).unwrap(), 1, "{outage:?}");
    let snapshot = store.snapshot().unwrap();
    let is_left = |&number: &u64| match snapshot.get(NOTES, number) {
        Err(Error::Damaged(_)) => false,
        row => {
            assert_eq!(row.unwrap(), Some(note(number)), "{outage:?}");
            true
        }
    };
    (calls, (0..ROWS).filter(is_left).count())
}

#[test]
fn a_compaction_in_place_has_a_lost_branch_repaired_first() {
    let device = Device::new();
    device.damage(&device.pages_with(2, b"notes\0"), Damage::Zeros);
    let store = device.open();
    assert!(matches!(store.compact(Compaction::InPlace), Err(Error::Damaged(_))));
    store.compact(Compaction::InPlace).unwrap();
    assert_eq!(rows(&store).unwrap(), ROWS as usize);
}

#[test]
fn a_marker_that_a_full_disk_leaves_last_is_repeated_like_any_record() {
    let mut device = Device::new();
    let store = device.open();
    store.compact(Compaction::Rewrite).unwrap();
    store.write(|tx| Ok(tx.put(NOTES, 0, &"x".repeat(60_000))?)).unwrap();
    device.send(&store, ROWS..ROWS + 1).unwrap();
    let _held =
        store.begin(Operation::<()>::new(id("motor"), "motor", ()), Lease::new(HOUR)).unwrap();
    let before = device.disk.world().bytes();
    unstable::tick(&store).unwrap();
    let after = device.disk.world().bytes();
    let marker = before.chunks(BLOCK).zip(after.chunks(BLOCK)).position(|(old, new)| old != new);
    device.cut_power();

    // The open cannot checkpoint, so the marker stays in the ring, and the claim lapses after it.
    unstable::Disk::drop_ballast(&device.disk);
    device.disk.world().set_free_bytes(Some(0));
    let store = device.open();
    assert_eq!(store.health().condition, Condition::Full);
    let next = (marker.unwrap() + 1) * BLOCK;
    assert!(device.disk.world().bytes()[next..][..BLOCK] != after[next..][..BLOCK]);
    device.cut_power();
    device.disk.world().set_free_bytes(None);
    device.damage(&[marker.unwrap() as u64], Damage::Zeros);
    let store = device.open();
    assert_eq!(device.send(&store, ROWS..ROWS + 2).unwrap(), 1);
}

/// Without the parity, their routes have to stand in for the tombstones, and those are only 32 bits of each hash.
#[test]
fn a_page_of_tombstones_is_restored_from_its_parity() {
    for (parts, is_restored) in [(&[2][..], true), (&[2, 3], false)] {
        let device = Device::with(unstable::with_directory_entries(Options::new(), ROWS as u32));
        let store = device.open();
        device.clock.advance(400 * 24 * HOUR);
        store.sweep(Ages::ByStoreTime).and_then(|_| store.close()).unwrap();
        let of_part = |part: u8| {
            let mut records = unstable::records(&device.disk).unwrap();
            records.retain(|it| it.table == "directories" && it.key[8] == part);
            records
        };
        let entries = of_part(2)[0].value[..2000].to_vec();
        let pages = parts.iter().flat_map(|&it| device.pages_with(1, &of_part(it)[0].value[..99]));
        device.damage(&Vec::from_iter(pages), Damage::Noise);

        let store = device.open();
        assert!(!store.verify().unwrap().is_sound() && unstable::tick(&store).is_ok());
        for number in 0..ROWS {
            assert!(matches!(device.send(&store, number..number + 1), Err(Error::Expired)));
        }
        store.close().unwrap();
        assert_eq!((of_part(0).len(), of_part(3).len()), (1, 1));
        assert_eq!(of_part(2)[0].value.starts_with(&entries), is_restored);
    }
}

/// Only its pin is left to tell of the effect, and nothing names its operation.
#[test]
fn an_effect_that_is_lost_with_its_receipt_and_its_entry_leaves_a_store_that_verifies() {
    let device = Device::with(unstable::with_directory_entries(Options::new(), ROWS as u32));
    let order = |store: &Store| {
        store.execute(Operation::new(id("zebra-QX7"), "order", ()), |tx| {
            Ok(Outcome::Accepted(tx.emit("up", "the-body").map(drop)?))
        })
    };
    let store = device.open();
    order(&store).unwrap();
    device.send(&store, ROWS..2 * ROWS).and_then(|_| store.close()).unwrap();
    let mut index = unstable::records(&device.disk).unwrap();
    index.retain(|it| it.table == "directories" && [2, 3].contains(&it.key[8]));
    let texts = index.iter().map(|it| &it.value[..99]).chain([&b"zebra-QX7"[..], b"the-body"]);
    device.damage(&Vec::from_iter(texts.flat_map(|it| device.pages_with(1, it))), Damage::Noise);

    let store = device.open();
    assert!(!store.verify().unwrap().is_sound() && unstable::tick(&store).is_ok());
    let effects = Vec::from_iter(store.effects("up").unwrap().map(Result::unwrap));
    assert!(effects.len() == 1 && effects[0].is_lost(), "{effects:?}");
    assert!(matches!(order(&store), Err(Error::Expired)));
    let problems = store.verify().unwrap().problems;
    assert!(!problems.iter().any(|it| it.contains("does not agree")), "{problems:?}");
    assert_eq!(device.send(&store, 2 * ROWS..2 * ROWS + 10).unwrap(), 10);
}
