//! A filesystem that fills up, whether the store or something else fills it.

use counterfoil::testing::SimulatedDisk;
use counterfoil::{
    Ages, DatedKeys, Error, Lease, ManualClock, Operation, Options, Outcome, Store, Sweeping,
    Table, Verdict,
};

use crate::auditor::id;
use crate::daemon::{HOUR, Request, START};

struct Device {
    disk: SimulatedDisk,
    clock: ManualClock,
    options: Options,
    store: Store,
    answered: Vec<Request>,
}

impl Device {
    fn new() -> Self {
        let (disk, clock) = (SimulatedDisk::new(0), ManualClock::new(START));
        let options = Options::new()
            .journal_bytes(1 << 20)
            .clock(clock.clone())
            .sweeping(Sweeping::BetweenCommits)
            .update_policy(|policy| policy.with_dated_keys(DatedKeys::On));
        Self { store: disk.open(&options).unwrap(), disk, clock, options, answered: Vec::new() }
    }

    /// Sends batches until one is refused, which must be as full, and says how many operations were taken.
    fn send(&mut self, most: usize) -> usize {
        let before = self.answered.len();
        while self.answered.len() < before + most {
            let new = |_| Request {
                noise: 600,
                ..Request::new(self.store.generate_key().unwrap(), Verdict::Rejected)
            };
            let (requests, mut is_full) = (Vec::from_iter((0..20).map(new)), false);
            let answers =
                self.store.execute_batch(requests.iter().map(Request::operation), |at, tx| {
                    requests[at].handle(tx)
                });
            for (answer, request) in answers.unwrap().into_iter().zip(requests) {
                match answer {
                    Ok(_) => self.answered.push(request),
                    Err(Error::Full) => is_full = true,
                    Err(error) => panic!("{error:?}"),
                }
            }
            if is_full {
                break;
            }
        }
        self.answered.len() - before
    }

    fn assert_replays(&self) {
        for request in &self.answered {
            assert!(
                self.store
                    .execute(request.operation(), |tx| request.handle(tx))
                    .unwrap()
                    .is_replay()
            );
        }
        let stats = self.store.stats().unwrap();
        assert_eq!(stats.full.count, self.answered.len() as u64);
    }

    fn crash(&mut self) {
        self.disk.cut_power();
        self.store = self.disk.open(&self.options).unwrap();
    }
}

#[test]
fn a_store_that_fills_its_filesystem_refuses_cleanly_and_goes_on_as_receipts_age() {
    let mut device = Device::new();
    device.disk.set_free_bytes(Some(4 << 20));
    for _ in 0..3 {
        assert!((2000..7000).contains(&device.send(usize::MAX / 2)));
        device.assert_replays();
        device.clock.advance(31 * 24 * HOUR);
        device.store.sweep(Ages::ByStoreTime).unwrap();
        device.answered.clear();
    }
    assert_eq!(device.store.counters().recoveries, 0);
}

#[test]
fn with_no_byte_free_it_opens_replays_sweeps_and_takes_work_again() {
    for (crashes, asks_for_a_sweep) in [(false, false), (true, false), (true, true)] {
        let mut device = Device::new();
        assert_eq!(device.send(6000), 6000);
        device.disk.set_free_bytes(Some(0));
        assert!(device.send(6000) < 2000);
        if crashes {
            device.crash();
            device.send(6000);
        }
        device.assert_replays();

        device.clock.advance(31 * 24 * HOUR);
        if asks_for_a_sweep {
            device.store.sweep(Ages::ByStoreTime).unwrap();
        }
        device.answered.clear();
        let taken = Vec::from_iter((0..10).map(|_| device.send(300)));
        assert!(taken.iter().sum::<usize>() >= 1500, "{taken:?}");
        device.store.sweep(Ages::ByStoreTime).unwrap();
        device.crash();
        device.assert_replays();
        assert!(device.store.verify().unwrap().is_sound());
    }
}

#[test]
fn room_that_somebody_makes_is_used_at_once() {
    let mut device = Device::new();
    device.send(1000);
    device.disk.set_free_bytes(Some(0));
    device.send(6000);
    assert_eq!(device.send(20), 0);
    device.disk.set_free_bytes(Some(20 << 20));
    assert_eq!(device.send(6000), 6000);
    device.crash();
    device.assert_replays();
}

/// At some amounts of free space, the disk refuses the first operation only when its group is
/// committed in order to make room for the second.
#[test]
fn on_a_full_disk_nothing_commits_without_its_dependency() {
    const NOTES: Table<u32, String> = Table::new("notes");
    let mut held_back = 0;
    for free_blocks in (0..400).step_by(25) {
        let mut device = Device::new();
        device
            .store
            .write(|tx| Ok((0..40).try_for_each(|key| tx.put(NOTES, key, &"x".repeat(900)))?))
            .unwrap();
        device.send(1500);
        device.disk.set_free_bytes(Some(free_blocks * 4096));
        for round in 0..40 {
            let [first, second, third] = ["a", "b", "c"].map(|name| format!("{name}-{round}"));
            let large = Request { noise: 40_000, ..Request::new(&first, Verdict::Accepted) };
            let removal = Operation::new(id(&second), "remove", round).after(&first);
            let answers =
                device.store.execute_batch([large.operation(), removal], |at, tx| match at {
                    0 => large.handle(tx),
                    _ => Ok(Outcome::Accepted(tx.remove(NOTES, round).map(|()| 0)?)),
                });
            let answers = answers.unwrap();
            if answers[0].is_err() {
                let claim = Operation::<u64>::new(id(&third), "claim", ()).after(&first);
                let begun = device.store.begin(claim, Lease::new(HOUR)).map(drop);
                assert!(matches!(answers[0], Err(Error::Full)), "{:?}", answers[0]);
                for refusal in [answers[1].as_ref().map(drop), begun.as_ref().map(drop)] {
                    assert!(
                        matches!(refusal, Err(Error::NotAttempted { .. } | Error::Full)),
                        "{refusal:?}"
                    );
                }
                assert!(device.store.snapshot().unwrap().get(NOTES, round).unwrap().is_some());
                held_back += u32::from(matches!(answers[1], Err(Error::NotAttempted { .. })));
            }
        }
    }
    assert!(held_back >= 100, "{held_back}");
}
