//! Ten years in the life of a vending machine that nobody visits.
//!
//! Its options are the defaults, but for the clock and for `Sweeping::BetweenCommits`, with which a
//! seed repeats. A call of `tick` stands in for the store's own thread.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use counterfoil::testing::{Damage, Fault, SimulatedDisk};
use counterfoil::{
    Begun, Clock, Condition, Epoch, Error, Keys, Lease, ManualClock, Migration, Operation, Options,
    Outcome, Retry, Store, Sweeping, Table, Timestamp, Transaction, unstable,
};
use fastrand::Rng;

use super::with_retries;
use crate::auditor::id;
use crate::daemon::{HOUR, START};
use crate::{in_parallel, scale, seeds, try_seed};

const WEEKS: u64 = 522;
const ITEMS: u8 = 20;
const STOCK: Table<u8, u64> = Table::new("stock");
/// The key of each of the latest sales, by its number.
const SALES: Table<u64, String> = Table::new("sales");
const KEPT_SALES: u64 = 1000;
/// The superblock and the default journal.
const BLOCKS_BEFORE_THE_PAGES: u64 = 1026;

#[derive(Debug, Default, Clone, Copy)]
struct Tally {
    lives: u64,
    sales: u64,
    power_cuts: u64,
    damaged_blocks: u64,
    failed_calls: u64,
    full_days: u64,
    late_retries: u64,
    epochs: u64,
    lives_that_lost_rows: u64,
    lost_effects: u64,
    lost_answers: u64,
}

struct Device {
    disk: SimulatedDisk,
    clock: ManualClock,
    random: Rng,
    store: Option<Store>,
    /// The release of the application, which is 1 or 2.
    release: u32,
    day: u64,
    /// The key of each sale that has been sent, and its answer once it has one.
    sales: Vec<(String, Option<u64>)>,
    /// The sales whose effects have been answered for, and have not reached the server.
    undelivered: BTreeSet<u64>,
    /// How often the motor has turned for each key.
    turns: BTreeMap<String, u32>,
    epoch: Option<Epoch>,
    tally: Tally,
}

impl Device {
    fn new(seed: u64) -> Self {
        let (sales, undelivered, turns, tally) = Default::default();
        let (disk, clock, random) =
            (SimulatedDisk::new(seed), ManualClock::new(START), Rng::with_seed(seed));
        Self {
            disk,
            clock,
            random,
            store: None,
            release: 1,
            day: 0,
            sales,
            undelivered,
            turns,
            epoch: None,
            tally,
        }
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    fn true_time(&self) -> Timestamp {
        Timestamp::from_unix_millis(START.unix_millis() + self.clock.elapsed().as_millis() as i64)
    }

    /// Starts the daemon unless it runs. A supervisor starts it again later if that fails.
    fn boot(&mut self) -> counterfoil::Result<Store> {
        if let Some(store) = &self.store {
            return Ok(store.clone());
        }
        let tariffs = Migration::new(1, "tariffs")
            .compatible()
            .run(|tx| Ok(tx.put(Table::<u8, u8>::new("tariffs"), 0, &1)?));
        let options = Options::new().clock(self.clock.clone()).sweeping(Sweeping::BetweenCommits);
        let store = self.disk.open(&options.migrations((self.release == 2).then_some(tariffs)))?;
        Ok(self.store.insert(store).clone())
    }

    fn cut_power(&mut self) {
        self.disk.cut_power();
        (self.store, self.tally.power_cuts) = (None, self.tally.power_cuts + 1);
    }

    /// A few times a year, anywhere. Half of them hit the pages, which are fewer than the journal's
    /// blocks at first.
    fn maybe_rot(&mut self) {
        let mut blocks = if self.one_in(200) { self.disk.used_blocks() } else { return };
        if self.random.bool() {
            blocks.retain(|&block| block >= BLOCKS_BEFORE_THE_PAGES);
        }
        let kinds = if self.one_in(2) { Damage::ALL } else { &Damage::ALL[..4] };
        if let Some(block) = self.random.choice(blocks) {
            self.disk.damage(block, *self.random.choice(kinds).unwrap());
            self.tally.damaged_blocks += 1;
        }
    }

    /// Sends a sale, new or not. The outer error is a broken promise.
    fn sell(&mut self, number: u64) -> Result<counterfoil::Result<()>> {
        let store = match self.boot() {
            Ok(store) => store,
            Err(error) => return Ok(Err(error)),
        };
        let ((key, first_answer), item) =
            (self.sales[number as usize].clone(), (number % u64::from(ITEMS)) as u8);
        let operation = match self.release {
            1 => Operation::new(id(&key), "sale", item),
            _ => Operation::new(id(&key), "sale", (item, "eur"))
                .payload_version(2)
                .older_payload(1, item),
        };
        let mut has_run = false;
        let answer = store.execute(operation, |tx| {
            has_run = true;
            let left = tx.get(STOCK, item)?.unwrap_or(0).saturating_sub(1);
            tx.put(STOCK, item, &left)?;
            tx.put(SALES, number, &key)?;
            tx.emit("up", number.to_string())?;
            Ok(Outcome::Accepted(tx.revision().get()))
        });
        ensure!(!has_run || first_answer.is_none(), "{key} ran twice");
        let reply = match answer {
            Ok(reply) => reply,
            Err(error) => return Ok(Err(error)),
        };
        let answer = reply.outcome().clone().into_accepted().context("a sale was not accepted")?;
        ensure!(
            first_answer.is_none_or(|first| first == answer),
            "the answer to {key} has changed"
        );
        if !reply.is_replay() {
            self.undelivered.insert(number);
        }
        self.sales[number as usize].1 = Some(answer);
        self.tally.epochs +=
            u64::from(self.epoch.replace(reply.epoch()).is_some_and(|it| it != reply.epoch()));
        Ok(Ok(()))
    }

    fn new_sale(&mut self, is_opaque: bool) -> counterfoil::Result<u64> {
        let number = self.sales.len() as u64;
        let key = if is_opaque {
            format!("sale-{number}")
        } else {
            // The key keeps its date, and loses its random part so that the seed repeats.
            format!("{}7000-8000-{number:012x}", &self.boot()?.generate_key()?[..14])
        };
        self.sales.push((key, None));
        Ok(number)
    }

    /// Turns the motor under a claim, and settles the claims that a power cut has left.
    fn turn_motor(&mut self, key: String) -> counterfoil::Result<()> {
        let store = self.boot()?;
        for claim in store.claims()?.collect::<counterfoil::Result<Vec<_>>>()? {
            if !claim.is_processing() {
                store.settle::<()>(&claim, Default::default(), |_| Ok(Outcome::Accepted(())))?;
            }
        }
        if let Begun::Claimed(held) =
            store.begin(Operation::<()>::new(id(&key), "motor", ()), Lease::new(HOUR))?
        {
            *self.turns.entry(key).or_insert(0) += 1;
            store.complete(&held, |_| Ok(Outcome::Accepted(())))?;
        }
        Ok(())
    }

    fn deliver(&mut self) -> counterfoil::Result<()> {
        let store = self.boot()?;
        // This is where the relay would have the store repaired.
        let read = || store.effects("up")?.collect::<counterfoil::Result<Vec<_>>>();
        let mut effects = read().or_else(|_| unstable::tick(&store).and_then(|()| read()))?;
        effects.retain(|effect| !effect.is_lost());
        for effect in &effects {
            self.undelivered.remove(&String::from_utf8_lossy(effect.body()).parse().unwrap());
        }
        store.confirm_effects(&effects)
    }

    /// Lets an error pass if the day's troubles explain it.
    fn excuse(&mut self, done: counterfoil::Result<()>) -> Result<()> {
        let Err(error) = done else { return Ok(()) };
        self.tally.failed_calls += u64::from(!matches!(error, Error::Expired));
        match error {
            Error::Damaged(why) if why.contains("the receipt at position") => {
                self.tally.lost_answers += 1
            }
            Error::Damaged(why) if why.contains("the rows from") => {
                self.tally.lives_that_lost_rows = 1
            }
            // A snapshot has met damage, which the next call repairs.
            Error::Damaged(why) if why == "a page cannot be read" => {}
            Error::Expired | Error::Closed | Error::Unsettled => {}
            error if error.retry() == Retry::Later => {}
            error => bail!("a call gave {error:?}"),
        }
        Ok(())
    }

    fn live_a_day(&mut self) -> Result<()> {
        if self.store.is_none() {
            self.release = if self.one_in(100) { 3 - self.release } else { self.release };
            let (now, days) = (self.true_time().unix_millis(), self.random.i64(-400..400));
            let wrong = [0, 4_080_000_000_000, now + days * 86_400_000];
            let wall = if self.one_in(10) { wrong[self.random.usize(..3)] } else { now };
            self.clock.set_wall(Timestamp::from_unix_millis(wall));
        }
        let is_full = self.one_in(60);
        self.tally.full_days += u64::from(is_full);
        self.disk
            .set_free_bytes(is_full.then(|| self.random.u64(..2) * self.random.u64(..1 << 20)));
        let fault = match self.random.u8(..20) {
            0 => Some(Fault::Error),
            1 => Some(Fault::SyncError),
            2..6 => Some(Fault::PowerCut),
            _ => None,
        };
        fault.into_iter().for_each(|fault| self.disk.fail_after(self.random.u64(..200), fault));

        for _ in 0..self.random.u8(2..10) {
            let fails_syncs = self.one_in(500);
            self.disk.fail_syncs(fails_syncs);
            let is_opaque = self.random.bool();
            match self.new_sale(is_opaque) {
                Ok(number) => self.sell(number).and_then(|sold| self.excuse(sold))?,
                Err(error) => self.excuse(Err(error))?,
            }
            let ticked = self.boot().and_then(|store| unstable::tick(&store));
            self.excuse(ticked)?;
            self.clock.advance(Duration::from_secs(self.random.u64(1..600)));
        }
        self.disk.fail_syncs(false);
        self.maybe_rot();
        // One retry is recent, and one may be years late.
        for reach in [20, usize::MAX] {
            let count = self.sales.len();
            if let Some(number) = self.random.choice(count.saturating_sub(reach)..count) {
                self.tally.late_retries += 1;
                self.sell(number as u64).and_then(|sold| self.excuse(sold))?;
            }
        }
        for key in [self.day, self.random.u64(..=self.day)].map(|day| format!("motor-{day}")) {
            let turned = self.turn_motor(key.clone());
            self.excuse(turned)?;
            ensure!(self.turns.get(&key).is_none_or(|&turns| turns == 1), "{key} ran twice");
        }
        let delivered = self.deliver();
        self.excuse(delivered)?;

        if fault == Some(Fault::PowerCut) || !self.one_in(4) {
            // The power may go at once, or after the second of quiet that renews the last commit.
            if self.random.bool() {
                self.store.iter().for_each(|store| drop(unstable::tick(store)));
            }
            self.cut_power();
        }
        self.maybe_rot();
        self.day += 1;
        let tomorrow = 24 * HOUR * self.day as u32;
        self.clock.advance(tomorrow.saturating_sub(self.clock.elapsed()));
        Ok(())
    }

    /// With its troubles over and its clock right, the machine is restocked and must then sell.
    fn end_a_week(&mut self) -> Result<()> {
        self.disk.set_free_bytes(None);
        self.disk.fail_after(u64::MAX / 2, Fault::Error);
        self.clock.set_wall(self.true_time());
        let (store, clock) = (self.boot().context("the open")?, self.clock.clone());
        let old = (self.sales.len() as u64).saturating_sub(KEPT_SALES);
        let restock = |tx: &mut Transaction<'_>| {
            (0..ITEMS).try_for_each(|item| tx.put(STOCK, item, &50))?;
            Ok(tx.remove_range(SALES, Keys::all().below(old))?)
        };
        for is_opaque in [true, false] {
            let number = self.new_sale(is_opaque)?;
            let mut tries = 0..3;
            loop {
                with_retries(&clock, || store.write(restock)).context("restocking")?;
                match self.sell(number)? {
                    Ok(()) => break,
                    // The stock's page may be found lost at this very moment.
                    Err(error) if tries.next().is_some() => self.excuse(Err(error))?,
                    Err(error) => {
                        bail!("it takes no work: {} got {error:?}", self.sales[number as usize].0)
                    }
                }
            }
        }
        with_retries(&clock, || self.deliver()).context("delivering")?;
        let health = store.health();
        let rows = health.loss.as_ref().map_or(0, |loss| loss.row_ranges);
        self.tally.lives_that_lost_rows |= u64::from(rows > 0);
        ensure!(health.loss.as_ref().is_none_or(|loss| loss.untraced_ids.is_none()), "{health:?}");
        ensure!(matches!(health.condition, Condition::Running | Condition::Limited), "{health:?}");
        Ok(())
    }

    fn live(mut self) -> Result<Tally> {
        for _week in 0..WEEKS {
            (0..7)
                .try_for_each(|_| self.live_a_day())
                .and_then(|()| self.end_a_week())
                .with_context(|| format!("on day {}", self.day))?;
        }
        let store = self.boot()?;
        let reported =
            store.effects("up")?.filter(|it| it.as_ref().is_ok_and(|it| it.is_lost())).count();
        ensure!(
            self.undelivered.len() <= reported,
            "effects {:?} were never delivered",
            self.undelivered
        );
        let (sales, lost_effects) = (
            self.sales.iter().filter(|it| it.1.is_some()).count() as u64,
            self.undelivered.len() as u64,
        );
        Ok(Tally { lives: 1, sales, lost_effects, ..self.tally })
    }
}

#[test]
fn every_life_takes_work_each_week_and_runs_nothing_twice() {
    let seeds = Vec::from_iter(seeds(scale(2, 200)));
    // A long run names each failure as it happens.
    let live = |&seed: &u64| {
        try_seed("decade", seed, || Device::new(seed).live())
            .inspect_err(|failure| println!("{failure}"))
    };
    let lives = in_parallel(&seeds, live);
    let failures = Vec::from_iter(lives.iter().filter_map(|life| life.clone().err()));
    let sum = |count: fn(&Tally) -> u64| lives.iter().flatten().map(count).sum::<u64>();
    let all = Tally {
        lives: sum(|it| it.lives),
        sales: sum(|it| it.sales),
        power_cuts: sum(|it| it.power_cuts),
        damaged_blocks: sum(|it| it.damaged_blocks),
        failed_calls: sum(|it| it.failed_calls),
        full_days: sum(|it| it.full_days),
        late_retries: sum(|it| it.late_retries),
        epochs: sum(|it| it.epochs),
        lives_that_lost_rows: sum(|it| it.lives_that_lost_rows),
        lost_effects: sum(|it| it.lost_effects),
        lost_answers: sum(|it| it.lost_answers),
    };
    println!("{all:#?}");
    assert!(failures.is_empty(), "{} lives ended badly:\n{}", failures.len(), failures.join("\n"));
    assert!(all.sales >= 15_000 * all.lives && all.power_cuts >= 2500 * all.lives);
    assert!(all.damaged_blocks >= 20 * all.lives && all.full_days >= 30 * all.lives);
}
