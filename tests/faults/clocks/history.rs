//! One seeded history: boots under all sorts of clocks, and then a right clock for good.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use counterfoil::{Ages, DatedKeys, Keep, Options, Sweeping, Timestamp, unstable};
use fastrand::Rng;

use super::device::{Answer, DAY, Device, HOUR, MINUTE, YEAR, date_of, duration};
use crate::daemon::{START, dated_key};

const GAP_LIMIT: i64 = DAY;
const YEAR_2020: i64 = 1_577_836_800_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Canary {
    RestoreIsARawCopy,
    VouchesForAnyClock,
    CreditsLongGaps,
    NeverSweeps,
}

#[derive(Clone, Copy)]
struct Work {
    ran_at: i64,
    is_claim: bool,
    /// The wall clock has been fast by one long jump ever since the backup.
    is_foreseeable: bool,
}

struct Backup {
    file: Vec<u8>,
    ran: BTreeMap<String, Work>,
    leads: Vec<i64>,
    /// The wall clock has run on since it was taken.
    has_run_on: bool,
}

struct History {
    device: Device,
    random: Rng,
    canary: Option<Canary>,
    window: i64,
    requires_vouching: bool,
    is_right_in_each_boot: bool,
    ran: BTreeMap<String, Work>,
    backup: Option<Backup>,
    /// The claims that must stay unknown, now that a restore has lost them.
    lost: Vec<String>,
    dates: BTreeSet<i64>,
    /// The lead of each clock that had been set.
    leads: Vec<i64>,
    /// A fast clock could not be told from a right one.
    looks_right: bool,
    has_jumped: bool,
    was_ever_wrong: bool,
    /// A lost history's clock was wrong, or the store could not tell.
    was_in_doubt: bool,
    /// The least that the store's time has been ahead of true time when a receipt was recorded.
    least_lead: i64,
    met_lost_claim: bool,
}

/// Says whether it met a lost claim, a lift, a doubt, and a right clock in each boot.
pub fn run(seed: u64, canary: Option<Canary>) -> Result<[bool; 4]> {
    let mut history = History::new(seed, canary)?;
    for boot in 0..history.random.u8(1..8) {
        history.boot(boot == 0).with_context(|| format!("boot {boot}"))?;
    }
    let (is_right_in_each_boot, [is_lifted, was_in_doubt]) =
        (history.is_right_in_each_boot, history.end()?);
    Ok([history.met_lost_claim, is_lifted, was_in_doubt, is_right_in_each_boot])
}

fn span(random: &mut Rng, scales: &[i64]) -> i64 {
    let longest = *random.choice(scales).unwrap();
    random.i64(longest / 10..=longest)
}

fn any_lead(random: &mut Rng, now: i64) -> i64 {
    let error = span(random, &[10 * MINUTE, DAY, 20 * DAY, 2 * YEAR, 40 * YEAR]);
    [0, 0, 0, 12_000 - now, error, error, -error][random.usize(..7)]
}

impl History {
    fn new(seed: u64, canary: Option<Canary>) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        let window = random.choice([12 * HOUR, 5 * DAY, 30 * DAY]).unwrap();
        let dated_keys = random.choice([DatedKeys::On, DatedKeys::Required]).unwrap();
        let requires_vouching = random.u8(..5) == 0;
        let gap_limit =
            if canary == Some(Canary::CreditsLongGaps) { 10 * GAP_LIMIT } else { GAP_LIMIT };
        let options = Options::new()
            .journal_bytes(32 << 10)
            .gap_limit(duration(gap_limit))
            .sweeping(Sweeping::Never)
            .update_policy(move |policy| {
                let keep = Keep::new(duration(window), duration(window));
                policy
                    .with_keep(keep)
                    .with_dated_keys(dated_keys)
                    .with_vouched_date_required(requires_vouching)
            });
        let lead = any_lead(&mut random, START.unix_millis());
        Ok(Self {
            device: Device::new(unstable::with_directory_entries(options, 16), lead)?,
            is_right_in_each_boot: random.bool(),
            random,
            canary,
            window,
            requires_vouching,
            ran: BTreeMap::new(),
            backup: None,
            lost: Vec::new(),
            dates: BTreeSet::new(),
            leads: Vec::new(),
            looks_right: false,
            has_jumped: false,
            was_ever_wrong: false,
            was_in_doubt: false,

            least_lead: i64::MAX,
            met_lost_claim: false,
        })
    }

    fn step_limit(&self) -> i64 {
        self.window.max(GAP_LIMIT)
    }

    /// Notes the clock as it is now, after the store has been off for a while.
    fn note_clock(&mut self, off: i64) {
        let (lead, limit) = (self.device.lead, self.step_limit());
        self.was_ever_wrong |= lead != 0;
        self.has_jumped |= off > limit || (off > 0 && self.was_ever_wrong);
        if self.device.now + lead < YEAR_2020 {
            // It may run on into 2020, and then be a slow one.
            return;
        }
        let is_a_step = |&earlier: &i64| earlier > 0 && lead > earlier && lead - earlier <= limit;
        self.looks_right |=
            if self.leads.is_empty() { lead > 0 } else { self.leads.iter().any(is_a_step) };
        self.has_jumped |= self.leads.iter().any(|earlier| (lead - earlier).abs() > limit);
        self.leads.push(lead);
    }

    fn boot(&mut self, is_first: bool) -> Result<()> {
        let mut off = 0;
        if !is_first {
            off = span(&mut self.random, &[MINUTE, 14 * HOUR, 4 * DAY, 25 * DAY, 2 * YEAR]);
            let file = self.device.switch_off(self.random.bool(), off)?;
            let lead = any_lead(&mut self.random, self.device.now);
            match self.backup.take_if(|_| self.random.bool()) {
                Some(backup) => self.restore(backup, lead)?,
                None => self.device.switch_on(file, lead)?,
            }
        }
        let spells = self.random.usize(1..4);
        let right = self.random.usize(..spells);
        for spell in 0..spells {
            if spell > 0 {
                self.device.set_lead(any_lead(&mut self.random, self.device.now));
            }
            self.spell(std::mem::take(&mut off))?;
            if spell == right && self.is_right_in_each_boot {
                self.device.set_lead(0);
                self.spell(0)?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, backup: Backup, lead: i64) -> Result<()> {
        let (before, now) = (std::mem::replace(&mut self.ran, backup.ran), self.device.now);
        self.device.switch_on(backup.file, lead)?;
        self.leads = backup.leads;
        self.was_in_doubt = self.was_ever_wrong || self.has_jumped || lead != 0;
        (self.has_jumped, self.least_lead) = (true, i64::MAX);
        for (key, work) in
            before.into_iter().filter(|(key, work)| work.is_claim && !self.ran.contains_key(key))
        {
            match date_of(&key) {
                Some(date) if date <= now || work.is_foreseeable => self.lost.push(key),
                Some(date) if date > now + lead + HOUR => {
                    ensure!(
                        self.device.send(&key, true)? != Answer::Ran,
                        "rule 1: {key} was lost, and ran again"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The wall clock runs on for a while, and work comes.
    fn spell(&mut self, off: i64) -> Result<()> {
        self.note_clock(off);
        self.backup.iter_mut().for_each(|backup| backup.has_run_on = false);
        let may_vouch = self.device.lead == 0 || self.canary == Some(Canary::VouchesForAnyClock);
        if may_vouch && self.device.now + self.device.lead >= YEAR_2020 && self.random.u8(..4) == 0
        {
            self.device.store.vouch_for_date()?;
        }
        let length = span(&mut self.random, &[10_000, HOUR, 3 * DAY, 100 * DAY, 2 * YEAR]);
        for _ in 0..3 {
            self.work()?;
            if self.random.u8(..8) == 0 {
                let file = self.device.back_up(self.canary == Some(Canary::RestoreIsARawCopy))?;
                self.backup = Some(Backup {
                    file,
                    ran: self.ran.clone(),
                    leads: self.leads.clone(),
                    has_run_on: true,
                });
            }
            self.device.run_for(length / 3);
            self.note_clock(0);
            self.sweep_and_retry()?;
        }
        Ok(())
    }

    fn client_key(&mut self, date: i64) -> String {
        dated_key(Timestamp::from_unix_millis(date), self.random.u64(..1 << 48))
    }

    fn send_new(&mut self, key: String, is_claim: bool) -> Result<Answer> {
        let answer = self.device.send(&key, is_claim)?;
        if answer == Answer::Ran {
            let lead = self.device.store.clock()?.store_time.unix_millis() - self.device.now;
            self.least_lead = self.least_lead.min(lead);
            let is_foreseeable = self.backup.as_ref().is_some_and(|backup| backup.has_run_on)
                && self.device.lead > self.step_limit()
                && !self.looks_right;
            self.dates.extend(date_of(&key));
            self.ran.insert(key, Work { ran_at: self.device.now, is_claim, is_foreseeable });
        }
        Ok(answer)
    }

    fn work(&mut self) -> Result<()> {
        let (own, is_claim) = (self.device.store.generate_key()?, self.random.bool());
        let answer = self.send_new(own.clone(), is_claim)?;
        ensure!(answer == Answer::Ran, "rule 2: its own key {own} is {answer:?}");
        let key = self.client_key(self.device.now);
        self.send_new(key, !is_claim).map(drop)
    }

    fn sweep_and_retry(&mut self) -> Result<()> {
        if self.canary != Some(Canary::NeverSweeps) {
            self.device.store.sweep(Ages::ByStoreTime)?;
        }
        let lead = self.device.store.clock()?.store_time.unix_millis() - self.device.now;
        let early_by = lead.saturating_sub(self.least_lead);
        ensure!(
            !self.is_right_in_each_boot || early_by <= 2 * GAP_LIMIT,
            "rule 3: ageing is {early_by} ms ahead"
        );
        for (key, work) in self.ran.iter().filter(|_| self.random.u8(..4) == 0) {
            let answer = self.device.send(key, work.is_claim)?;
            ensure!(answer != Answer::Ran, "rule 1: {key} ran again");
            let is_young = self.device.now - work.ran_at < self.window - 2 * GAP_LIMIT;
            ensure!(
                !self.is_right_in_each_boot || !is_young || answer == Answer::Replayed,
                "rule 3: {key} is {answer:?}"
            );
        }
        if self.device.lead == 0 {
            for key in self.lost.extract_if(.., |_| self.random.u8(..6) == 0) {
                self.met_lost_claim = true;
                ensure!(
                    self.device.send(&key, true)? != Answer::Ran,
                    "rule 1: {key} was lost, and ran again"
                );
            }
        }
        Ok(())
    }

    /// Says whether dates had to be lifted, and whether the store was in doubt.
    fn end(&mut self) -> Result<[bool; 2]> {
        self.device.set_lead(0);
        self.note_clock(0);
        self.backup = None;
        self.device.run_for(2 * GAP_LIMIT);
        let clock = self.device.store.clock()?;
        ensure!(
            clock.doubt.is_none() || self.has_jumped || self.requires_vouching,
            "rule 4: it waits for {:?}",
            clock.doubt
        );

        let must_lift =
            self.looks_right && !self.requires_vouching && !clock.blocked_dates.is_empty();
        if must_lift {
            self.device.store.vouch_for_date()?;
            for dates in self.device.store.clock()?.blocked_dates {
                let is_kept = |key: &String| {
                    date_of(key).is_none_or(|it| !dates.contains(&Timestamp::from_unix_millis(it)))
                };
                self.ran.retain(|key, _| is_kept(key));
                self.lost.retain(is_kept);
                self.device.store.lift_dates(dates)?;
            }
        }
        if self.random.bool() {
            self.pass_every_date(must_lift).context("with nobody to vouch")?;
        }
        if clock.doubt.is_some() {
            self.device.store.vouch_for_date()?;
        }
        self.pass_every_date(must_lift)?;
        self.level_off()?;
        Ok([must_lift, clock.doubt.is_some()])
    }

    fn pass_every_date(&mut self, is_lifted: bool) -> Result<()> {
        for date in std::mem::take(&mut self.dates).into_iter().chain([self.device.now + 1]) {
            if date <= self.device.now {
                continue;
            }
            self.device.run_for(date - self.device.now - 1);
            let now = Timestamp::from_unix_millis(date);
            let may_be_lost = self.was_in_doubt && !is_lifted;
            let is_blocked =
                self.device.store.clock()?.blocked_dates.iter().any(|it| it.contains(&now));
            self.device.run_for(1);
            for is_claim in [false, true] {
                let key = self.client_key(date);
                let answer = self.send_new(key, is_claim)?;
                let is_excused = may_be_lost && is_blocked && answer == Answer::Unknown;
                ensure!(
                    answer == Answer::Ran || is_excused,
                    "rule 2: new work at {date} is {answer:?}"
                );
            }
            self.work()?;
            self.sweep_and_retry()?;
        }
        Ok(())
    }

    /// Works on with idle spells that are no longer than a step, and then leaves nothing but opaque keys behind.
    fn level_off(&mut self) -> Result<()> {
        let last = self.dates.last().map_or(0, |date| date - self.device.now);
        self.device.run_for(last.max(0));
        for _ in 0..3 {
            let off = self.random.i64(0..=self.step_limit());
            let file = self.device.switch_off(false, off)?;
            self.device.switch_on(file, 0)?;
            if self.requires_vouching {
                self.device.store.vouch_for_date()?;
            }
            self.work()?;
            let stale = self.client_key(self.device.now - self.window);
            ensure!(
                self.device.send(&stale, false)? == Answer::Expired,
                "rule 4: a stale key is taken"
            );
        }
        self.device.run_for(self.step_limit());
        self.sweep_and_retry()?;
        let (stats, opaque) = (
            self.device.store.stats()?,
            self.ran.keys().filter(|key| date_of(key).is_none()).count(),
        );
        let kept = stats.full.count + stats.compact.count + stats.tombstones.count;
        ensure!(
            kept == opaque as u64 && stats.clock.doubt.is_none(),
            "rule 4: it keeps {kept} ids, of which {opaque} are opaque"
        );
        Ok(())
    }
}
