//! The index's router: what it costs to read, and power cuts and damage while it merges.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use counterfoil::testing::{Damage, Fault};
use counterfoil::unstable::{self, Handle, IndexShape};
use counterfoil::{Ages, Error, ManualClock, Operation, Options, Outcome, Store, Sweeping};

use crate::auditor::id;
use crate::daemon::{HOUR, START};
use crate::machine::disk_after_power_cut;
use crate::ring::BLOCK;
use crate::{scale, without_panics};

const SEGMENT: u64 = 1024;
const BATCH: u64 = 64;
/// The ids before this have aged into tombstones, whose earlier routes are dead.
const SWEPT: u64 = 6 * SEGMENT;

/// A store that has run the ids below `next`, each once.
struct Till {
    disk: Handle,
    clock: ManualClock,
    store: Store,
    next: u64,
}

impl Till {
    fn open(disk: Handle, clock: ManualClock, next: u64) -> Result<Self> {
        let options = Options::new().journal_bytes(64 * BLOCK as u64).clock(clock.clone());
        let options = options.sweeping(Sweeping::BetweenCommits).memory_bytes(8 << 20);
        let options =
            unstable::with_seed(unstable::with_directory_entries(options, SEGMENT as u32), 1);
        Ok(Self { store: unstable::open_on(&options, disk.clone())?, disk, clock, next })
    }

    fn with_receipts(count: u64) -> Result<Self> {
        let mut till = Self::open(Handle::new(1), ManualClock::new(START), 0)?;
        till.sell_until(|till| till.next >= count).map(|()| till)
    }

    /// A store whose oldest and largest run is part of the way through a merge.
    fn merging() -> Result<Self> {
        let mut till = Self::with_receipts(SWEPT)?;
        till.clock.advance(31 * 24 * HOUR);
        till.store.sweep(Ages::ByStoreTime)?;
        till.sell_until(|till| {
            till.next >= 40 * SEGMENT && till.shape().merging_routes > 30 * SEGMENT
        })?;
        Ok(till)
    }

    fn rebooted(&self, harm: impl FnOnce(&Handle)) -> Result<Self> {
        Self::open(disk_after_power_cut(&self.disk, harm), self.clock.clone(), self.next)
            .context("the open")
    }

    fn shape(&self) -> IndexShape {
        unstable::index_shape(&self.store).unwrap()
    }

    /// Says for each id whether it was a replay.
    fn send(&self, numbers: impl Iterator<Item = u64> + Clone) -> Vec<counterfoil::Result<bool>> {
        let all = Vec::from_iter(numbers.clone());
        let operations = numbers.map(|it| Operation::new(id(&format!("sale-{it}")), "sale", it));
        let answers = self.store.execute_batch(operations, |at, _| Ok(Outcome::Accepted(all[at])));
        let check = |(answer, number): (counterfoil::Result<counterfoil::Reply<u64>>, &u64)| {
            answer.inspect(|reply| assert_eq!(reply.outcome(), &Outcome::Accepted(*number)))
        };
        answers.unwrap().into_iter().zip(&all).map(check).map(|it| Ok(it?.is_replay())).collect()
    }

    fn sell_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        while !is_done(self) {
            for is_replay in self.send(self.next..self.next + BATCH) {
                ensure!(!is_replay?, "a new id was replayed");
            }
            self.next += BATCH;
        }
        Ok(())
    }

    /// Retries every `step`th id.
    fn check_retries(&self, step: usize) -> Result<()> {
        let numbers = Vec::from_iter((0..self.next).step_by(step));
        for numbers in numbers.chunks(1000) {
            for (answer, number) in self.send(numbers.iter().copied()).into_iter().zip(numbers) {
                match (answer, *number < SWEPT) {
                    (Err(Error::Expired), true) | (Ok(true), false) => {}
                    (answer, _) => bail!("the retry of {number} got {answer:?}"),
                }
            }
        }
        Ok(())
    }

    /// Goes on until the large merge has ended. A verification compares every route with its segment.
    fn live_on(mut self) -> Result<()> {
        let least = self.next + SEGMENT;
        self.sell_until(|till| till.next >= least && till.shape().merging_routes < 30 * SEGMENT)?;
        self.check_retries(97)?;
        let (problems, shape) = (self.store.verify()?.problems, self.shape());
        ensure!(problems.is_empty(), "{problems:?}");
        ensure!(shape.unrouted <= 8 && shape.runs <= 24, "{shape:?}");
        Ok(())
    }

    /// The pages that retries of these ids read, on average.
    fn pages_for(&self, numbers: Range<u64>, step: usize) -> f64 {
        let (before, numbers) = (self.disk.world().read_bytes, numbers.step_by(step));
        let answers = self.send(numbers);
        assert!(answers.iter().all(|answer| matches!(answer, Ok(true))));
        (self.disk.world().read_bytes - before) as f64 / (BLOCK * answers.len()) as f64
    }
}

#[test]
fn the_power_goes_at_each_call_of_a_merge() {
    let till = Till::merging().unwrap();
    till.check_retries(1).unwrap();
    let mut cuts_in_a_merge = 0;
    for calls in (0..1500).step_by(scale(61, 1)) {
        let cut = || {
            let mut till = till.rebooted(|_| {})?;
            till.disk.arm(calls, Fault::PowerCut);
            let is_merging = std::cell::Cell::new(false);
            let stopped = till.sell_until(|till| {
                let shape = unstable::index_shape(&till.store);
                shape.inspect(|shape| is_merging.set(shape.merging_routes > 0)).is_err()
            });
            ensure!(till.disk.world().armed.is_none(), "it stopped early: {stopped:?}");
            let mut till = till.rebooted(|_| {})?;
            // The batch in flight has run whole or not at all.
            let again = till.send(till.next..till.next + BATCH);
            let again = again.into_iter().collect::<counterfoil::Result<Vec<_>>>()?;
            ensure!(again.iter().all(|&is_replay| is_replay == again[0]));
            till.next += BATCH;
            till.check_retries(29)?;
            till.live_on().map(|()| is_merging.get())
        };
        let was_merging = without_panics(cut).with_context(|| format!("call {calls}")).unwrap();
        cuts_in_a_merge += u32::from(was_merging);
    }
    assert!(cuts_in_a_merge >= 5, "{cuts_in_a_merge}");
}

#[test]
fn a_block_of_the_index_that_is_lost_during_a_merge_costs_nothing() {
    let till = Till::merging().unwrap().rebooted(|_| {}).unwrap();
    assert!(till.shape().merging_routes > 0);
    let (epoch, bytes) = (till.store.snapshot().unwrap().epoch(), till.disk.world().bytes());
    // These leaves hold one record with a key of 11 bytes, as the pages of runs and segments do.
    let is_of_the_index =
        |&block: &u64| matches!(bytes[block as usize * BLOCK..], [1, _, 1, 0, 23, 0, 0, 0, ..]);
    let blocks = till.disk.world().used_blocks();
    let blocks = blocks.into_iter().filter(|&block| (block as usize + 1) * BLOCK <= bytes.len());
    let (blocks, mut rerouted) = (Vec::from_iter(blocks.filter(is_of_the_index)), 0);
    let damages = [Damage::Zeros, Damage::Noise, Damage::Stale, Damage::Unreadable];
    let cases = blocks.iter().flat_map(|&block| damages.map(|damage| (block, damage)));
    for (block, damage) in cases.step_by(scale(53, 1)) {
        let lose = || {
            let till = till.rebooted(|disk| disk.world().damage(block, damage))?;
            let problems = till.store.verify()?.problems;
            till.check_retries(29)?;
            ensure!(till.store.snapshot()?.epoch() == epoch && till.store.health().loss.is_none());
            let repair = till.store.counters().last_repair;
            let damage = repair.iter().flat_map(|it| &it.damage).chain(&problems);
            rerouted += u32::from(damage.into_iter().any(|it| it.contains("routes")));
            till.live_on()
        };
        without_panics(lose).with_context(|| format!("{damage:?} in block {block}")).unwrap();
    }
    assert!(rerouted > 0, "no case of {} blocks met the router", blocks.len());
}

#[test]
fn tombstones_that_lose_their_whole_segment_stay_expired_by_their_routes() {
    let till = Till::merging().unwrap();
    till.store.close().unwrap();
    let records = unstable::records(&Handle::to(till.disk.world().clone())).unwrap();
    // The oldest segments were rewritten as tombstones, and have the lowest ids.
    let mut keys = records.iter().filter(|it| it.table == "directories").map(|it| &it.key);
    let (segment, bytes) = (keys.next().unwrap()[..8].to_vec(), till.disk.world().bytes());
    let blocks = bytes.chunks(BLOCK).zip(0..).filter(|(block, _)| {
        block.starts_with(&[1, 0, 1, 0, 23, 0, 0, 0]) && block[12..20] == segment
    });
    let blocks = Vec::from_iter(blocks.map(|(_, number)| number));
    assert!(blocks.len() >= 3, "{blocks:?}");
    let harm = |disk: &Handle| blocks.iter().for_each(|&it| disk.world().damage(it, Damage::Noise));
    let till = till.rebooted(harm).unwrap();
    // The store repairs whatever this finds, if its open has not.
    let _problems = till.store.verify().unwrap();
    till.check_retries(1).unwrap();
    assert!(till.store.health().loss.is_none());
    #[cfg(feature = "export")]
    {
        let refused = till.store.export(std::io::sink()).unwrap_err().to_string();
        assert!(refused.contains("only a trace is left of some tombstones"), "{refused}");
    }
    till.live_on().unwrap();
}

#[test]
fn a_recent_retry_reads_no_page_and_an_old_one_about_one() {
    let till = Till::with_receipts(200 * SEGMENT).unwrap();
    assert_eq!(till.pages_for(till.next - SEGMENT..till.next, 1), 0.0);
    // The first rounds bring the router into the cache.
    let rounds = [0, 1, 2].map(|round| till.pages_for(round * 20..190 * SEGMENT, 61));
    assert!((0.5..1.25).contains(&rounds[2]), "{rounds:?}");
    // The largest merge is under way here, and its sources still count as runs.
    assert!(till.shape().runs <= 12, "{:?}", till.shape());
}

#[test]
fn a_new_id_seldom_reads_a_page() {
    let mut till = Till::with_receipts(100 * SEGMENT).unwrap().rebooted(|_| {}).unwrap();
    let end = till.next + BATCH;
    till.sell_until(|till| till.next >= end).unwrap();
    let before = till.disk.world().read_bytes;
    for number in 0..2000 {
        let status = till.store.status(&id(&format!("unseen-{number}"))).unwrap();
        assert!(matches!(status, counterfoil::Status::NotSeen { .. }));
    }
    assert!(till.disk.world().read_bytes - before <= 40 * BLOCK as u64);
}

#[test]
fn opening_reads_no_more_of_a_large_store_than_of_a_small_one() {
    let [small, large] = [20, 300].map(|segments| {
        let till = Till::with_receipts(segments * SEGMENT).unwrap();
        till.store.close().unwrap();
        let till = till.rebooted(|disk| disk.world().read_bytes = 0).unwrap();
        assert_eq!(till.send(7..8).pop().unwrap().ok(), Some(true));
        till.disk.world().read_bytes / BLOCK as u64
    });
    // The trees are a level deeper, and redb's map of free pages is longer.
    assert!(large <= small + small / 4 && small < 200, "{small} and {large} pages");
}
