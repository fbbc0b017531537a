//! A sound store with every kind of record, and what becomes of it when blocks are lost.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use counterfoil::testing::Damage;
use counterfoil::unstable::{self, Handle};
use counterfoil::{
    Begun, Clock, Epoch, Error, Lease, ManualClock, Operation, Options, Outcome, Reply, Store,
    Sweeping, Table, Timestamp, Transaction,
};

use super::with_retries;
use crate::auditor::id;
use crate::daemon::{HOUR, START};
use crate::ring::BLOCK;

const SALES: Table<u64, String> = Table::new("sales");
pub const RING_BLOCKS: u64 = 64;
const CLAIMS: u64 = 12;
/// One sale in this many emits an effect.
const EMITS_EVERY: u64 = 8;

/// How the last process left the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Left {
    Closed,
    /// It crashed after a second of quiet.
    Crashed,
    CrashedAtOnce,
}

#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Half of them have aged out.
    pub sales: u64,
    /// The sales in each of the last commits.
    pub per_commit: u64,
    pub left: Left,
}

pub struct Shop {
    shape: Shape,
    pub disk: Handle,
    now: Timestamp,
    epoch: Epoch,
    /// The sales of the last commit, and the blocks that it wrote.
    last_sales: Range<u64>,
    pub last_blocks: BTreeSet<u64>,
}

/// What some damage has cost.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub answers: usize,
    pub rows: usize,
    pub effects: usize,
    /// The sales that have run a second time, or whose rows read as absent.
    pub undone: BTreeSet<u64>,
    pub has_new_epoch: bool,
    /// New keys without a date are refused.
    pub is_in_doubt: bool,
}

fn options(clock: &ManualClock) -> Options {
    let options = Options::new().journal_bytes(RING_BLOCKS * BLOCK as u64).clock(clock.clone());
    let options = options.sweeping(Sweeping::BetweenCommits);
    unstable::with_seed(unstable::with_directory_entries(options, 2048), 1)
}

fn sale(number: u64) -> Operation<'static, u64> {
    Operation::new(id(&format!("sale-{number}")), "sale", number)
}

fn claim(number: u64) -> Operation<'static, u64> {
    Operation::new(id(&format!("claim-{number}")), "motor", number).detail("x".repeat(400))
}

fn note(number: u64) -> String {
    format!("sale {number} of the day")
}

fn sell(tx: &mut Transaction<'_>, number: u64) -> counterfoil::Decision<u64> {
    tx.put(SALES, number, &note(number))?;
    if number.is_multiple_of(EMITS_EVERY) {
        tx.emit("up", number.to_string())?;
    }
    Ok(Outcome::Accepted(number))
}

fn sell_all(store: &Store, numbers: Range<u64>) -> Result<()> {
    let sell = |at, tx: &mut Transaction<'_>| sell(tx, numbers.start + at as u64);
    let answers = store.execute_batch(numbers.clone().map(sale), sell)?;
    Ok(answers.into_iter().try_for_each(|answer| answer.map(drop))?)
}

impl Shop {
    pub fn new(shape: Shape) -> Result<Self> {
        let (mut disk, clock) = (Handle::new(1), ManualClock::new(START));
        let store = unstable::open_on(&options(&clock), disk.clone())?;
        let (aged, recent) = (shape.sales / 2, shape.sales - 4 * shape.per_commit);
        let in_batches = |numbers: Range<u64>| {
            let end = numbers.end;
            numbers.step_by(100).try_for_each(|first| sell_all(&store, first..end.min(first + 100)))
        };
        in_batches(0..aged)?;
        store.confirm_effects(&store.effects("up")?.collect::<counterfoil::Result<Vec<_>>>()?)?;
        clock.advance(31 * 24 * HOUR);
        store.sweep(counterfoil::Ages::ByStoreTime)?;
        (0..CLAIMS)
            .try_for_each(|number| store.begin(claim(number), Lease::new(HOUR)).map(drop))?;
        in_batches(aged..recent)?;
        ensure!(store.verify()?.is_sound());

        let (mut before, mut last_sales) = (Vec::new(), 0..0);
        for first in (recent..shape.sales).step_by(shape.per_commit as usize) {
            (before, last_sales) = (disk.world().bytes(), first..first + shape.per_commit);
            sell_all(&store, last_sales.clone())?;
        }
        let after = disk.world().bytes();
        let blocks = before.chunks(BLOCK).zip(after.chunks(BLOCK)).zip(0..);
        let last_blocks = blocks.filter(|((old, new), _)| old != new).map(|(_, at)| at).collect();
        let epoch = store.snapshot()?.epoch();
        match shape.left {
            Left::Closed => store.close()?,
            Left::Crashed => unstable::tick(&store)?,
            Left::CrashedAtOnce => {}
        }
        disk.world().cut_power();
        disk.restart();
        Ok(Self { shape, disk, now: clock.wall(), epoch, last_sales, last_blocks })
    }

    pub fn last_sales(&self) -> BTreeSet<u64> {
        self.last_sales.clone().collect()
    }

    /// Damages a copy, and lives on with it. Any wrong answer is an error.
    pub fn lose(&self, blocks: &[u64], damage: Damage) -> Result<Cost> {
        crate::without_panics(|| self.live_without(blocks, damage))
    }

    fn live_without(&self, blocks: &[u64], damage: Damage) -> Result<Cost> {
        let (mut disk, clock) = (Handle::to(self.disk.world().clone()), ManualClock::new(self.now));
        blocks.iter().for_each(|&block| disk.world().damage(block, damage));
        let store = unstable::open_on(&options(&clock), disk.clone()).context("the open")?;
        let (life, mut cost) = (Life { shop: self, store, clock }, Cost::default());
        let mut new = vec![life.work(0, &mut cost).context("the first work")?];
        life.repair()?;
        life.check_rows(&mut cost)?;
        life.check_effects(&mut cost)?;
        life.check_answers(&mut cost)?;
        // Enough to come round the ring, and to reuse the free pages.
        for round in 1..RING_BLOCKS + 8 {
            new.push(life.work(round, &mut cost).context("later work")?);
        }
        cost.has_new_epoch = life.store.snapshot()?.epoch() != self.epoch;
        ensure!(
            life.store.health().loss.is_some() == (cost.rows > 0 || cost.is_in_doubt)
                || blocks.len() > 1
        );

        disk.world().cut_power();
        disk.restart();
        let store = unstable::open_on(&options(&life.clock), disk).context("the next open")?;
        let life = Life { store, ..life };
        for key in new {
            match life.send(&key) {
                Ok(reply) if reply.is_replay() => {}
                // Nothing shows that a free page has worn out until it has been used.
                Err(Error::Damaged(_)) if damage == Damage::WornOut => cost.answers += 1,
                other => bail!("the retry of {key} got {other:?}"),
            }
        }
        life.repair()?;
        life.store.accept_loss()?;
        let problems = life.store.verify()?.problems;
        ensure!(problems.iter().all(|it| it.contains("receipts are lost")), "left {problems:?}");
        Ok(cost)
    }
}

struct Life<'a> {
    shop: &'a Shop,
    store: Store,
    clock: ManualClock,
}

impl Life<'_> {
    /// The store repairs what a verification finds, at its next call. That may meet another bad block.
    fn repair(&self) -> counterfoil::Result<()> {
        let _problems = with_retries(&self.clock, || self.store.verify())?;
        with_retries(&self.clock, || {
            unstable::tick(&self.store).and_then(|()| self.store.snapshot().map(drop))
        })
    }

    fn send(&self, key: &str) -> counterfoil::Result<Reply<()>> {
        let put = |tx: &mut Transaction<'_>| {
            Ok(Outcome::Accepted(tx.put(SALES, u64::MAX, &key.to_owned())?))
        };
        with_retries(&self.clock, || self.store.execute(Operation::new(id(key), "new", ()), put))
    }

    /// Runs a new operation under an opaque key, or else a generated one, and returns that key.
    fn work(&self, round: u64, cost: &mut Cost) -> Result<String> {
        let mut key = format!("new-{round}");
        let answer = match self.send(&key) {
            Err(Error::Damaged(why)) if why.contains("without trace") => {
                (cost.is_in_doubt, key) = (true, self.store.generate_key()?);
                self.send(&key)
            }
            answer => answer,
        };
        match answer {
            Ok(reply) if !reply.is_replay() => Ok(key),
            other => bail!("{key} got {other:?}"),
        }
    }

    fn check_rows(&self, cost: &mut Cost) -> Result<()> {
        let (snapshot, lost) = (self.store.snapshot()?, self.store.lost_rows()?);
        for number in 0..self.shop.shape.sales {
            match snapshot.get(SALES, number) {
                Ok(Some(row)) if row == note(number) => {}
                Ok(None) => _ = cost.undone.insert(number),
                Err(Error::Damaged(_)) if lost.iter().any(|it| it.contains(SALES, number)) => {
                    cost.rows += 1
                }
                other => bail!("row {number} is {other:?}"),
            }
        }
        Ok(())
    }

    fn check_effects(&self, cost: &mut Cost) -> Result<()> {
        let sales = self.shop.shape.sales;
        let mut missing =
            BTreeSet::from_iter((sales / 2..sales).filter(|it| it.is_multiple_of(EMITS_EVERY)));
        for effect in self.store.effects("up")? {
            match effect? {
                effect if effect.is_lost() => cost.effects += 1,
                effect => {
                    ensure!(missing.remove(&str::from_utf8(effect.body())?.parse()?), "{effect:?}")
                }
            }
        }
        missing.retain(|number| !cost.undone.contains(number));
        let is_told =
            missing.len() == cost.effects || self.store.snapshot()?.epoch() != self.shop.epoch;
        ensure!(is_told, "effects {missing:?} are gone, and {} are reported", cost.effects);
        cost.effects = missing.len();
        Ok(())
    }

    fn check_answers(&self, cost: &mut Cost) -> Result<()> {
        for number in 0..self.shop.shape.sales {
            match with_retries(&self.clock, || {
                self.store.execute(sale(number), |tx| sell(tx, number))
            }) {
                Ok(reply) if !reply.is_replay() => _ = cost.undone.insert(number),
                Ok(reply) if reply.outcome() == &Outcome::Accepted(number) => {}
                Err(Error::Expired) if number < self.shop.shape.sales / 2 => {}
                Err(Error::Damaged(_) | Error::Expired) => cost.answers += 1,
                other => bail!("sale {number} got {other:?}"),
            }
        }
        for number in 0..CLAIMS {
            match with_retries(&self.clock, || self.store.begin(claim(number), Lease::new(HOUR))) {
                Err(Error::Unsettled) => {}
                Err(Error::Damaged(_) | Error::Expired) => cost.answers += 1,
                Ok(Begun::Claimed(_)) => _ = cost.undone.insert(u64::MAX - number),
                other => bail!("claim {number} got {other:?}"),
            }
        }
        Ok(())
    }
}
