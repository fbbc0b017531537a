//! One bit or one page, in a store of 100,000 receipts.

use std::sync::LazyLock;

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Error, ManualClock, Operation, Options, Outcome, Reply, Result, Store, Sweeping, Table,
};
use fastrand::Rng;

use super::harm::Harm;
use super::{open, salvage};
use crate::auditor::id;
use crate::daemon::START;
use crate::{scale, seeds};

pub const RECEIPTS: u64 = 100_000;
pub const STOCK: Table<u64, u64> = Table::new("stock");

pub fn options() -> (Options, ManualClock) {
    let clock = ManualClock::new(START);
    let options = Options::new().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
    (unstable::with_seed(options, 1), clock)
}

pub fn key(number: u64) -> String {
    format!("{:016x}-{number}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

pub fn send(store: &Store, numbers: std::ops::Range<u64>) -> Vec<Result<Reply<u64>>> {
    let operations = numbers.clone().map(|number| Operation::new(id(&key(number)), "add", number));
    let answers = store.execute_batch(operations, |at, tx| {
        let number = numbers.start + at as u64;
        tx.put(STOCK, number % 1000, &number)?;
        Ok(Outcome::Accepted(number))
    });
    answers.unwrap()
}

pub fn file() -> &'static [u8] {
    static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let volume = MemoryVolume::default();
        let store = unstable::open_on(&options().0, volume.clone()).unwrap();
        for first in (0..RECEIPTS).step_by(500) {
            assert!(send(&store, first..first + 500).iter().all(Result::is_ok));
        }
        store.close().unwrap();
        volume.bytes()
    });
    &FILE
}

fn damaged(seed: u64) -> Vec<u8> {
    let (mut bytes, harms) = (file().to_vec(), [Harm::Bit, Harm::Zeroed, Harm::Bit, Harm::Bits]);
    harms[seed as usize % harms.len()].apply(&mut bytes, &[], &mut Rng::with_seed(seed));
    bytes
}

#[test]
fn every_damaged_store_opens_and_takes_new_work_unaided() {
    for seed in seeds(scale(30, 2000)) {
        let (store, _) = open(&options().0, &damaged(seed)).unwrap();
        for (answer, number) in send(&store, RECEIPTS..RECEIPTS + 1000).into_iter().zip(RECEIPTS..)
        {
            let answer = match answer {
                // The call that meets the damage starts the repair, and its retry runs.
                Err(Error::Recovering(cause)) if matches!(*cause, Error::Damaged(_)) => {
                    send(&store, number..number + 1).remove(0)
                }
                answer => answer,
            };
            assert!(matches!(&answer, Ok(reply) if !reply.is_replay()), "{seed}: {answer:?}");
        }
        store.close().unwrap();
    }
}

#[test]
fn a_salvage_loses_only_what_the_page_held() {
    let (options, mut losses, mut with_consent) = (options().0, Vec::new(), 0);
    for seed in seeds(scale(16, 800)) {
        let (report, volume) = salvage(&options, &damaged(seed)).unwrap();
        let (store, _) = open(&options, &volume.bytes()).unwrap();
        let found = store.verify().unwrap();
        assert!(found.is_sound(), "{seed}: {found:?}");
        let (receipts, rows) = (RECEIPTS - found.receipts, 1000 - found.rows);
        let untraced = report.untraced_ids.map_or(0, |ids| ids.count);
        assert_eq!(
            (receipts, rows > 0),
            (report.lost_receipts + untraced, !report.lost_rows.is_empty()),
            "{seed}: {report:?}"
        );
        assert!(receipts <= 256, "{seed}: {report:?}");
        losses.push((receipts, rows));
        with_consent += u64::from(report.untraced_ids.is_some());
    }
    let spread = |mut losses: Vec<u64>| {
        losses.sort_unstable();
        format!(
            "{} at the median and {} at worst",
            losses[losses.len() / 2],
            losses[losses.len() - 1]
        )
    };
    let (receipts, rows): (Vec<_>, Vec<_>) = losses.iter().copied().unzip();
    println!(
        "{} salvaged, {with_consent} with consent; receipts lost: {}; rows: {}",
        losses.len(),
        spread(receipts),
        spread(rows)
    );
}
