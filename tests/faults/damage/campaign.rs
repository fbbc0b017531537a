//! Damage of every kind to small files, each followed by ordinary life.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use counterfoil::unstable::MemoryVolume;
use counterfoil::{
    Ages, Begun, Error, FileProblem, Lease, ManualClock, Options, Repair, Store, Verdict, unstable,
};
use fastrand::Rng;

use super::harm::Harm;
use super::original::{LAST_COMMIT, Left, Original};
use super::{Ending, open, salvage};
use crate::auditor::EFFECTS;
use crate::daemon::{HOUR, Request};
use crate::{scale, seeds, try_seed, whole_run};

/// One damaged store's life from then on.
struct Life<'a> {
    original: &'a Original,
    options: Options,
    clock: ManualClock,
    store: Store,
    volume: MemoryVolume,
    salvage: Option<Repair>,
    /// The keys that have run since the damage. None may run twice.
    ran: BTreeSet<String>,
    has_errors: bool,
}

impl Life<'_> {
    fn has_consent(&self) -> bool {
        self.salvage.as_ref().is_some_and(|it| it.untraced_ids.is_some())
    }

    /// Whether the store has said that its history is not the one that the original showed.
    fn has_new_epoch(&self) -> Result<bool> {
        Ok(self.store.snapshot()?.epoch() != self.original.epoch)
    }

    /// Whether it has been salvaged, or has rebuilt itself and cannot tell what it has lost.
    fn is_rebuilt(&self) -> bool {
        self.salvage.is_some()
            || self.store.health().loss.is_some_and(|loss| loss.untraced_ids.is_some())
    }

    fn send(&mut self, request: &Request) -> counterfoil::Result<counterfoil::Reply<u64>> {
        let send = || self.store.execute(request.operation(), |tx| request.handle(tx));
        match send() {
            // A commit fails if the checkpoint before it meets a damaged page. The retry finds that repaired.
            Err(Error::Recovering(cause)) if matches!(*cause, Error::Damaged(_)) => send(),
            answer => answer,
        }
    }

    fn check_rows(&mut self) -> Result<()> {
        let may_be_gone =
            self.original.rows.len() - if self.original.may_fall_back { LAST_COMMIT } else { 0 };
        for (revision, key) in (1..).zip(&self.original.rows) {
            match self.store.snapshot()?.get(EFFECTS, revision) {
                Ok(Some(found)) if found == *key => {}
                Ok(None)
                    if revision > may_be_gone as u64
                        || self.has_consent()
                        || (self.is_rebuilt() && self.has_new_epoch()?) => {}
                Err(Error::Damaged(_)) => self.has_errors = true,
                other => bail!("the row of {key} is {other:?}"),
            }
        }
        Ok(())
    }

    fn check_open_work(&mut self) -> Result<()> {
        for claim in &self.original.claims {
            match self.store.begin(claim.operation(), Lease::new(HOUR)) {
                Err(Error::Unsettled | Error::Processing) => {}
                Ok(Begun::Claimed(_)) if self.has_consent() => {}
                Err(Error::Damaged(_) | Error::Expired) => self.has_errors = true,
                other => bail!("{} got {other:?}", claim.key),
            }
        }
        for lane in &self.original.effects {
            let read = || self.store.effects(lane)?.next().transpose();
            let is_named = || {
                self.salvage
                    .as_ref()
                    .is_some_and(|it| it.lost_effects.iter().any(|it| it.lane == *lane))
            };
            // A read that meets a damaged page asks for a repair, which the next write makes.
            match read().or_else(|_| unstable::tick(&self.store).and_then(|()| read()))? {
                Some(effect) if effect.is_lost() => self.has_errors = true,
                Some(effect) if effect.body() == lane.repeat(60).as_bytes() => {}
                // Two damaged pages can take an effect and its pin, and then nothing can name it.
                None if is_named() || self.has_new_epoch()? => self.has_errors = true,
                other => bail!("the effect in {lane} is {other:?}"),
            }
        }
        Ok(())
    }

    fn retry_all(&mut self, has_aged: bool) -> Result<()> {
        let answers = &self.original.answers;
        for (at, (request, receipt)) in answers.iter().enumerate() {
            let may_run = self.has_consent()
                || (self.original.may_fall_back && at >= answers.len() - LAST_COMMIT);
            match (self.send(request), receipt) {
                (Ok(reply), _) if !reply.is_replay() => {
                    ensure!(
                        may_run && self.ran.insert(request.key.clone()),
                        "{} ran again",
                        request.key
                    );
                }
                (Ok(_), _) if self.ran.contains(&request.key) => {}
                (Ok(reply), Some(receipt)) => {
                    let got = reply.receipt();
                    let is_same = (got.outcome(), got.revision(), got.recorded_at())
                        == (receipt.outcome(), receipt.revision(), receipt.recorded_at());
                    ensure!(
                        is_same
                            && (got.is_compact()
                                || got.detail() == receipt.detail()
                                || receipt.is_compact()),
                        "{} got {got:?}",
                        request.key
                    );
                }
                // A receipt that had aged out may come back from a loose leaf if its tombstone is lost too.
                (Ok(reply), None)
                    if self.salvage.is_some() || self.store.recovery().repair.is_some() =>
                {
                    ensure!(reply.receipt().id().key() == request.key);
                }
                (Err(Error::Expired), None) => {}
                (Err(Error::Expired), Some(_)) if has_aged => {}
                (Err(Error::Expired), _) if self.is_rebuilt() || self.has_lost_an_entry_too() => {
                    self.has_errors = true
                }
                (Err(Error::Damaged(_)), _) if self.salvage.is_none() => self.has_errors = true,
                (answer, _) => bail!("{} got {answer:?}", request.key),
            }
        }
        Ok(())
    }

    /// If a receipt and its entry are both lost, only its filter is left, and that says "expired".
    fn has_lost_an_entry_too(&self) -> bool {
        let repair = self.store.counters().last_repair.as_deref().cloned();
        [&repair, &self.store.recovery().repair, &self.salvage]
            .into_iter()
            .flatten()
            .flat_map(|it| &it.damage)
            .any(|it| it.contains("directories table"))
    }

    /// Says whether all of it was taken.
    fn work(&mut self, prefix: &str) -> Result<bool> {
        let mut is_taken = true;
        for request in (0..40).map(|n| Request::new(format!("{prefix}-{n}"), Verdict::Accepted)) {
            match self.send(&request) {
                Ok(reply) if !reply.is_replay() => {}
                Err(Error::Damaged(why))
                    if why.contains("without trace") && self.salvage.is_none() =>
                {
                    is_taken = false
                }
                // A shadow's false hit.
                Err(Error::Expired) if self.has_errors || self.has_lost_an_entry_too() => {}
                other => bail!("{} got {other:?}", request.key),
            }
        }
        Ok(is_taken)
    }

    fn live(&mut self) -> Result<bool> {
        self.check_rows()?;
        self.check_open_work()?;
        self.retry_all(false)?;
        let mut takes_work = self.work("new")?;

        let _findings = self.store.verify()?;
        unstable::tick(&self.store)?;
        let earlier = self.store.counters().last_repair.as_deref().cloned().or(self
            .store
            .recovery()
            .repair
            .clone());
        (self.store, self.volume) =
            open(&self.options, &self.volume.bytes()).context("after a crash")?;
        self.has_errors |= earlier.is_some_and(|it| it.lost_receipts > 0);

        self.store.update_policy(|it| it.with_disk_budget(Some(8 << 20)))?;
        self.clock.advance(365 * 24 * HOUR);
        self.store.sweep(Ages::ByStoreTime).context("a sweep")?;
        let effects = self.store.lanes()?.collect::<counterfoil::Result<Vec<_>>>()?;
        self.store.confirm_effects(&effects)?;
        let swept = self.store.sweep(Ages::ByStoreTime)?;
        self.retry_all(true).context("after a year")?;
        takes_work &= self.work("later")?;

        let problems = self.store.verify()?.problems;
        ensure!(
            swept.damaged == 0 && problems.iter().all(|it| it.contains("without trace")),
            "left unsound: {problems:?}"
        );
        self.store.stats()?;
        self.store.close()?;
        Ok(takes_work && problems.is_empty())
    }
}

fn check(original: &Original, bytes: &[u8], must_salvage: bool) -> Result<Ending> {
    let (options, clock) = original.options();
    let (salvage, (store, volume)) = match open(&options, bytes) {
        Ok(opened) if !must_salvage => (None, opened),
        Ok(_) | Err(Error::UnusableFile { reason: FileProblem::NotAStore, .. }) => {
            let (report, volume) = match salvage(&options, bytes) {
                Err(Error::UnusableFile { reason: FileProblem::NotAStore, .. }) => {
                    ensure!(bytes.len() < original.bytes.len(), "a whole file was given up");
                    return Ok(Ending::NothingLeft);
                }
                salvaged => salvaged.context("the salvage")?,
            };
            let opened = open(&options.clone().verify_on_open(true), &volume.bytes())
                .context("after the salvage")?;
            ensure!(opened.0.verify()?.is_sound());
            (Some(report), opened)
        }
        Err(error) => bail!("the open: {error}"),
    };
    let mut life = Life {
        original,
        options,
        clock,
        store,
        volume,
        salvage,
        ran: BTreeSet::new(),
        has_errors: false,
    };
    let takes_work = life.live()?;
    Ok(match &life.salvage {
        Some(_) if life.has_consent() => Ending::SalvagedWithConsent,
        Some(_) => Ending::Salvaged,
        None if !takes_work => Ending::InDoubt,
        None if life.has_errors => Ending::Local,
        None => Ending::Whole,
    })
}

#[test]
fn damaged_files_live_on() {
    let ways = [Left::Closed, Left::Closed, Left::Crashed, Left::CrashedAfterAMarker];
    let originals = Vec::from_iter(
        (0..12)
            .zip(ways.into_iter().cycle())
            .map(|(seed, left)| Original::new(seed, left).unwrap()),
    );
    let (mut endings, files) = (BTreeMap::new(), scale(400, 80_000));
    for seed in seeds(files) {
        let (random, original) =
            (&mut Rng::with_seed(seed), &originals[seed as usize % originals.len()]);
        let (harm, mut bytes) = (random.choice(Harm::ALL).unwrap(), original.bytes.clone());
        harm.apply(&mut bytes, &original.earlier, random);
        let ending = try_seed("damaged_files_live_on", seed, || {
            if random.u8(..5) == 0 {
                check(original, &bytes, true).with_context(|| format!("{harm:?}, salvaged"))?;
            }
            check(original, &bytes, false).with_context(|| format!("{harm:?}"))
        });
        // A long run names all of its failures.
        *endings.entry(ending.inspect_err(|failure| println!("{failure}")).ok()).or_insert(0) += 1;
    }
    println!("damaged files by ending: {endings:?}");
    assert_eq!(endings.get(&None), None, "files that broke a promise");
    let Some(files) = whole_run(files) else { return };
    let count = |ending| endings.get(&Some(ending)).copied().unwrap_or(0);
    // The damage must bite, and the store must not get by on refusing.
    assert!([Ending::Local, Ending::InDoubt].into_iter().all(|it| count(it) * 50 >= files));
    assert!((count(Ending::Whole) + count(Ending::Local)) * 100 >= 70 * files);
}
