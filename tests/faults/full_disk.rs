//! A filesystem that fills up, whether the store or something else fills it.

use counterfoil::testing::SimulatedDisk;
use counterfoil::{Ages, DatedKeys, Error, ManualClock, Options, Store, Sweeping, Verdict};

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
