//! One seed drives callers, clocks, sweeps, policies, faults and reopens.

use anyhow::Result;
use counterfoil::testing::Fault;
use counterfoil::unstable::Lie;
use counterfoil::{Clock, Compaction, Timestamp, Verdict};
use fastrand::Rng;

use crate::daemon::{Action, Daemon, HOUR, Handler, Request, START, dated_key};
use crate::{in_parallel, scale, seeds, whole_run, with_seed};

const POWER_CUTS_PER_SEED: u64 = 40;

pub struct Simulation {
    pub daemon: Daemon,
    random: Rng,
    sent: Vec<Request>,
}

impl Simulation {
    pub fn new(seed: u64, lie: Option<Lie>) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut daemon = Daemon::new(seed, random.u32(4..24));
        // With no cache to speak of, redb writes pages before their commit and reads them again.
        daemon.options = daemon.options.memory_bytes(random.choice([0, 1 << 20]).unwrap());
        daemon.options = daemon.options.explain_refusals(seed % 2 == 1);
        daemon.disk.world().lie = lie;
        Self { daemon, random, sent: Vec::new() }
    }

    pub fn run(&mut self) -> Result<()> {
        while self.daemon.disk.world().power_cuts + 1 < POWER_CUTS_PER_SEED {
            if self.daemon.disk.world().armed.is_none() {
                let fault = if self.random.bool() {
                    Fault::PowerCut
                } else {
                    *self.random.choice(Fault::ALL).unwrap()
                };
                // Often during the next recovery, and more often some commits after it.
                if self.random.u8(..3) == 0 || self.daemon.store.is_some() {
                    self.daemon.disk.arm(self.random.u64(..120), fault);
                }
            }
            let action = self.action();
            self.daemon.act(&action)?;
            if self.random.u8(..40) == 0 {
                self.daemon.disk.world().cut_power();
                self.daemon.kill();
            }
        }
        self.daemon.finish()
    }

    fn action(&mut self) -> Action {
        match self.random.u8(..42) {
            0..11 => Action::Send(vec![self.request()]),
            // Too large for the ring.
            11 if self.random.u8(..8) == 0 => {
                Action::Send((0..60).map(|_| self.request()).collect())
            }
            11..24 => Action::Send((0..self.random.u8(2..10)).map(|_| self.request()).collect()),
            24..30 => Action::Wait(HOUR * self.random.u32(..120) / 60),
            30 => {
                let present = START.unix_millis() + self.daemon.clock.elapsed().as_millis() as i64;
                let walls = [0, present, present, 4_080_000_000_000];
                Action::SetWall(Timestamp::from_unix_millis(self.random.choice(walls).unwrap()))
            }
            31..35 => Action::Sweep,
            35..37 => Action::SetPolicy(HOUR * self.random.u32(..4)),
            37 => Action::Compact(if self.random.bool() {
                Compaction::Rewrite
            } else {
                Compaction::InPlace
            }),
            // A store of these sizes is full at once, after some work, or never.
            38..40 => Action::SetBudget(
                self.random.choice([Some(48 << 10), Some(80 << 10), None]).unwrap(),
            ),
            _ => Action::Close,
        }
    }

    fn request(&mut self) -> Request {
        let random = &mut self.random;
        let handler = match random.u8(..12) {
            0 => Handler::Fails,
            1 => Handler::Panics,
            2 => Handler::Decides(Verdict::Rejected),
            3 => Handler::Decides(Verdict::NeedsReview),
            _ => Handler::Decides(Verdict::Accepted),
        };
        let recent =
            &self.sent[self.sent.len().saturating_sub(random.choice([8, 1000]).unwrap())..];
        let earlier = random.choice(recent).cloned();
        let (serial, choice) = (self.sent.len() as u64, random.u8(..10));
        let request = match earlier {
            Some(earlier) if choice < 3 => return Request { handler, ..earlier },
            Some(earlier) if choice == 3 => return Request { handler, payload: 1, ..earlier },
            earlier => Request {
                noise: 0,
                key: if random.bool() {
                    dated_key(self.daemon.clock.wall(), serial)
                } else {
                    format!("key-{serial}")
                },
                payload: 0,
                resolves: earlier
                    .filter(|it| matches!(it.handler, Handler::Decides(Verdict::NeedsReview)))
                    .map(|it| it.key),
                handler,
            },
        };
        self.sent.push(request.clone());
        request
    }
}

#[test]
fn no_answer_is_lost_and_nothing_applies_twice() {
    simulate(None, scale(55, 28_000));
}

#[test]
fn a_journal_survives_whole_blocks_that_tear() {
    simulate(Some(Lie::TearsWholeBlocks), scale(10, 500));
}

#[test]
fn a_journal_survives_a_cache_that_outlives_a_failed_sync() {
    simulate(Some(Lie::KeepsCacheAfterFailedSync), scale(10, 500));
}

fn simulate(lie: Option<Lie>, count: u64) {
    let tallies = in_parallel(&Vec::from_iter(seeds(count)), |&seed| {
        let mut simulation = Simulation::new(seed, lie);
        with_seed("simulation", seed, || simulation.run());
        let Simulation { daemon, sent, .. } = &simulation;
        let world = daemon.disk.world();
        [world.power_cuts, world.faults, sent.len() as u64, daemon.refused, daemon.resumed]
    });
    let [power_cuts, faults, keys, refused, resumed] =
        std::array::from_fn(|at| tallies.iter().map(|tally| tally[at]).sum::<u64>());
    println!("{lie:?}: {power_cuts} power cuts, {faults} faults in mid-call, {keys} ids");
    println!("budgets refused {refused} operations, and {resumed} ran after that");
    if let Some(seeds) = whole_run(count) {
        assert!(power_cuts >= seeds * POWER_CUTS_PER_SEED && faults >= seeds * 30);
        assert!(keys >= seeds * 100 && refused >= seeds * 20 && resumed >= seeds * 20);
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let run = || {
        let mut simulation = Simulation::new(3, None);
        simulation.run().unwrap();
        let world = simulation.daemon.disk.world();
        (world.calls, world.bytes())
    };
    assert!(run() == run());
}
