//! A small store with every kind of record in it, written by the library itself.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use counterfoil::unstable::{self, MemoryVolume, RawRecord};
use counterfoil::{
    Ages, Clock, DatedKeys, Error, Keep, Lease, ManualClock, Operation, OperationId, Options,
    Outcome, Reply, Result, Store, Sweeping, Table, Timestamp,
};

pub const NUMBERS: Table<(String, u8), Vec<u8>> = Table::new("numbers");
pub const OPERATIONS: u8 = 22;
pub const HOUR: Duration = Duration::from_secs(3600);
const START: Timestamp = Timestamp::from_unix_millis(0x01a3_185c_5000);

pub struct Sample {
    pub file: Vec<u8>,
    pub records: Vec<RawRecord>,
    /// The file just before it was closed, with commits in its journal.
    pub crashed: Vec<u8>,
}

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let volume = MemoryVolume::default();
    let (options, clock) = options();
    let store = unstable::open_on(&options, volume.clone()).unwrap();
    let short = Keep::new(HOUR, 2 * HOUR);
    let policy = store.update_policy(|it| {
        it.with_dated_keys(DatedKeys::On).with_rule(Some("short"), None, short)
    });
    policy.unwrap();
    for number in 0..OPERATIONS {
        execute(&store, number).unwrap();
        if number == 17 {
            clock.advance(8 * 24 * HOUR);
            store.sweep(Ages::ByStoreTime).unwrap();
        } else if number == 19 {
            clock.set_wall(Timestamp::from_unix_millis(clock.wall().unix_millis() - 1));
            let changed = store.execute(operation(19, 0), |_| unreachable!());
            assert!(matches!(changed, Err(Error::Mismatch)));
            assert!(matches!(execute(&store, 4), Err(Error::Expired)));
        }
    }
    let open = operation(OPERATIONS, OPERATIONS);
    drop(store.begin(open, Lease::new(HOUR)).unwrap());
    let crashed = volume.bytes();
    store.close().unwrap();
    Sample { records: unstable::records(&volume).unwrap(), file: volume.bytes(), crashed }
});

pub fn options() -> (Options, ManualClock) {
    let clock = ManualClock::new(START);
    let options = Options::new().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
    let options = options.journal_bytes(128 << 10).explain_refusals(true);
    (unstable::with_seed(unstable::with_directory_entries(options, 8), 1), clock)
}

pub fn id(number: u8) -> OperationId {
    let key = if number % 4 == 1 {
        format!("01a3185c-5000-7000-8000-{number:012}")
    } else {
        number.to_string()
    };
    OperationId::new("scope", key).unwrap()
}

pub fn operation(number: u8, payload: u8) -> Operation<'static, u8> {
    let kind = if number.is_multiple_of(3) { "long" } else { "short" };
    Operation::new(id(number), kind, BTreeMap::from([("field", [payload])])).detail("detail")
}

pub fn execute(store: &Store, number: u8) -> Result<Reply<u8>> {
    let operation = operation(number, number);
    let operation = if number == 21 { operation.resolves("6").corrects("0") } else { operation };
    store.execute(operation, |tx| {
        let mut numbers = tx.get(NUMBERS, ("row", number % 2))?.unwrap_or_default();
        numbers.push(number);
        tx.put(NUMBERS, ("row", number % 2), &numbers)?;
        if matches!(number, 2 | 20) {
            tx.emit("lane", [number])?;
        }
        Ok(match number {
            6 | 12 => Outcome::needs_review(1, "two", &["three", "four"])?,
            18 => Outcome::rejected("rule", [5])?,
            _ => Outcome::Accepted(number),
        })
    })
}
