//! Damage of every kind to the frozen files of older formats, which are then read, converted or salvaged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{Access, Ages, Error, FileProblem, OperationId, Repair, Status, Store};
use fastrand::Rng;

use super::harm::{Harm, used_pages};
use super::{Ending, open, salvage};
use crate::daemon::HOUR;
use crate::old_file::{Contents, LANE, OldFile, STOCK, adjust, expired_keys, id, options};
use crate::ring::BLOCK;
use crate::{scale, seeds, try_seed, whole_run};

/// A sound old file, and what it answers.
struct Sound {
    old: OldFile,
    bytes: Vec<u8>,
    contents: Contents,
    /// Every id that has run or has been claimed.
    ids: Vec<OperationId>,
    bolts: i64,
    effects: Vec<Vec<u8>>,
}

impl Sound {
    fn of(old: OldFile) -> Result<Self> {
        let bytes = old.bytes();
        let (store, _) = open(&options().0, &bytes)?;
        let contents = Contents::of(&store)?;
        let mut ids = Vec::from_iter(contents.receipts.iter().map(|receipt| receipt.id().clone()));
        ids.extend(expired_keys().map(|key| id(&key)));
        ids.extend(store.claims()?.map(|claim| claim.unwrap().id().clone()));
        let bolts = store.snapshot()?.get(STOCK, "bolt")?.context("no bolts")?;
        let effects = store.effects(LANE)?.map(|effect| effect.unwrap().body().to_vec()).collect();
        Ok(Self { old, bytes, contents, ids, bolts, effects })
    }

    /// Each read gives the truth or fails as damaged. Says whether any failed or found a loss.
    fn check_reads(&self, store: &Store, repair: Option<&Repair>) -> Result<bool> {
        let has_consent = repair.is_some_and(|repair| repair.untraced_ids.is_some());
        let mut has_losses = false;
        for receipt in &self.contents.receipts {
            match store.status(receipt.id()) {
                Ok(Status::Recorded(found)) => {
                    let got = &found.receipt;
                    let is_same = (got.fingerprint(), got.outcome(), got.revision())
                        == (receipt.fingerprint(), receipt.outcome(), receipt.revision());
                    ensure!(is_same, "{receipt:?} has become {got:?}");
                }
                // This one stands for a claim that was given up.
                Ok(Status::Expired) if receipt.id().key() == "given up" => {}
                Ok(Status::Expired) | Err(Error::Damaged(_)) => has_losses = true,
                Ok(Status::NotSeen { .. }) if has_consent => has_losses = true,
                other => bail!("{:?} is {other:?}", receipt.id()),
            }
        }
        match store.snapshot()?.get(STOCK, "bolt") {
            Ok(Some(bolts)) if bolts == self.bolts => {}
            Ok(None) if has_consent => has_losses = true,
            Err(Error::Damaged(_)) => has_losses = true,
            other => bail!("the row is {other:?}"),
        }
        Ok(has_losses)
    }

    /// An effect that is left has its body or says that it is lost. Says whether any is missing.
    fn check_effects(&self, store: &Store) -> Result<bool> {
        let mut bodies = Vec::new();
        for effect in store.effects(LANE)? {
            let effect = effect?;
            bodies.extend((!effect.is_lost()).then(|| effect.body().to_vec()));
        }
        ensure!(bodies.iter().all(|body| self.effects.contains(body)), "effects of {bodies:?}");
        Ok(bodies != self.effects)
    }

    /// No id runs again without consent, and none more than once with it.
    fn retry_all(
        &self,
        store: &Store,
        has_consent: bool,
        ran: &mut BTreeSet<String>,
    ) -> Result<()> {
        for id in &self.ids {
            match adjust(store, id.clone(), 1) {
                Ok(reply) if reply.is_replay() => {}
                Ok(_) => ensure!(has_consent && ran.insert(id.key().into()), "{id:?} ran again"),
                Err(Error::Mismatch | Error::Expired | Error::Unsettled | Error::Damaged(_)) => {}
                // These two have a later version of their payload and of their result.
                Err(Error::Newer(_)) if ["stated", "second version"].contains(&id.key()) => {}
                Err(error) => bail!("{id:?} got {error:?}"),
            }
        }
        Ok(())
    }

    fn read(&self, bytes: &[u8]) -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        match options().0.access(Access::ReadOnly).open(&file) {
            Ok(reader) => _ = self.check_reads(&reader, None)?,
            Err(Error::UnusableFile {
                reason: FileProblem::Damaged(_) | FileProblem::NotAStore,
                ..
            }) => {}
            Err(error) => bail!("the open: {error}"),
        }
        ensure!(std::fs::read(&file)? == bytes, "a reader has changed the file");
        Ok(())
    }

    fn live(&self, bytes: &[u8], must_salvage: bool) -> Result<Ending> {
        let ((options, clock), volume) = (options(), MemoryVolume::holding(bytes.to_vec()));
        let converted = match unstable::open_on(&options, volume.clone()) {
            Ok(store) => Some(store).filter(|_| !must_salvage),
            Err(Error::UnusableFile { reason: FileProblem::NotAStore, .. }) => {
                ensure!(volume.bytes() == bytes, "a file that was refused has changed");
                None
            }
            Err(error) => bail!("the open: {error}"),
        };
        let (report, (store, volume)) = match converted {
            Some(store) => {
                ensure!(store.recovery().converted_from == Some(self.old.format));
                (None, (store, volume))
            }
            None => match salvage(&options, bytes) {
                Err(Error::UnusableFile { reason: FileProblem::NotAStore, .. }) => {
                    ensure!(bytes.len() < self.bytes.len(), "a whole file was given up");
                    return Ok(Ending::NothingLeft);
                }
                salvaged => {
                    let (report, volume) = salvaged.context("the salvage")?;
                    let opened = open(&options.clone().verify_on_open(true), &volume.bytes());
                    (Some(report), opened.context("after the salvage")?)
                }
            },
        };
        let has_consent = report.as_ref().is_some_and(|report| report.untraced_ids.is_some());
        let has_losses = self.check_reads(&store, report.as_ref())? | self.check_effects(&store)?;
        if report.is_none() && store.recovery().repair.is_none() {
            self.contents.ensure_held_by(&store).context("no damage was reported")?;
        }

        let mut ran = BTreeSet::new();
        self.retry_all(&store, has_consent, &mut ran)?;
        let takes_work = match adjust(&store, id("new"), 1) {
            Ok(reply) if !reply.is_replay() => true,
            Err(Error::Damaged(why)) if why.contains("without trace") && report.is_none() => false,
            other => bail!("new work got {other:?}"),
        };

        let (store, _) = open(&options, &volume.bytes()).context("after a crash")?;
        clock.advance(365 * 24 * HOUR);
        store.sweep(Ages::ByStoreTime).context("a sweep")?;
        store.confirm_effects(&store.effects(LANE)?.collect::<counterfoil::Result<Vec<_>>>()?)?;
        let swept = store.sweep(Ages::ByStoreTime)?;
        self.retry_all(&store, has_consent, &mut ran).context("after a year")?;
        let problems = store.verify()?.problems;
        let is_a_loss = |problem: &String| problem.contains("without trace");
        ensure!(swept.damaged == 0 && problems.iter().all(is_a_loss), "left unsound: {problems:?}");
        Ok(match report {
            Some(_) if has_consent => Ending::SalvagedWithConsent,
            Some(_) => Ending::Salvaged,
            None if !takes_work => Ending::InDoubt,
            None if has_losses => Ending::Local,
            None => Ending::Whole,
        })
    }
}

#[test]
fn damaged_old_files_live_on() {
    let sound = Vec::from_iter(OldFile::sound().map(|old| Sound::of(old).unwrap()));
    let (mut endings, files) = (BTreeMap::new(), scale(300, 50_000));
    for seed in seeds(files) {
        let (random, sound) = (&mut Rng::with_seed(seed), &sound[seed as usize % sound.len()]);
        let (harm, mut bytes) = (random.choice(Harm::ALL).unwrap(), sound.bytes.clone());
        // No earlier state of these files was kept, so a stale page is what another page holds.
        let mut other_pages = bytes.clone();
        other_pages.rotate_left(BLOCK * random.usize(1..8));
        harm.apply(&mut bytes, &other_pages, random);
        let ending = try_seed("damaged_old_files_live_on", seed, || {
            let context = |what| move || format!("{:?}, {harm:?}, {what}", sound.old);
            sound.read(&bytes).with_context(context("read"))?;
            if random.u8(..5) == 0 {
                sound.live(&bytes, true).with_context(context("salvaged"))?;
            }
            sound.live(&bytes, false).with_context(context("opened"))
        });
        // A long run names all of its failures.
        *endings.entry(ending.inspect_err(|failure| println!("{failure}")).ok()).or_insert(0) += 1;
    }
    println!("damaged old files by ending: {endings:?}");
    assert_eq!(endings.get(&None), None, "files that broke a promise");
    let Some(files) = whole_run(files) else { return };
    let count = |ending| endings.get(&Some(ending)).copied().unwrap_or(0);
    // The damage must bite, and the store must not get by on refusing.
    let bites = [Ending::Local, Ending::InDoubt];
    assert!(bites.into_iter().all(|ending| count(ending) * 50 >= files));
    assert!((count(Ending::Whole) + count(Ending::Local)) * 100 >= 60 * files);
}

/// The seeds of the quick run could miss the one page that has the manifest.
#[test]
fn an_old_file_is_salvaged_whichever_page_it_has_lost() {
    for sound in OldFile::CLOSED.map(|old| Sound::of(old).unwrap()) {
        for at in used_pages(&sound.bytes) {
            let mut bytes = sound.bytes.clone();
            bytes[at..at + BLOCK].fill(0);
            sound.live(&bytes, true).with_context(|| format!("{:?} at {at}", sound.old)).unwrap();
        }
    }
}

/// Each of the two commit slots in redb's header starts with a version, and ends with a checksum.
#[test]
fn a_newer_version_in_the_header_counts_only_under_its_checksum() {
    for sound in OldFile::sound().map(|old| Sound::of(old).unwrap()) {
        let mut bytes = sound.bytes.clone();
        (bytes[64], bytes[192]) = (28, 28);
        let lived = sound.read(&bytes).and_then(|()| sound.live(&bytes, false));
        lived.with_context(|| format!("{:?}", sound.old)).unwrap();

        let checksum = twox_hash::XxHash3_128::oneshot(&bytes[64..176]);
        bytes[176..192].copy_from_slice(&checksum.to_le_bytes());
        let volume = MemoryVolume::holding(bytes.clone());
        let refusal = unstable::open_on(&options().0, volume.clone()).unwrap_err();
        assert!(
            matches!(refusal, Error::UnusableFile { reason: FileProblem::NewerFormat(28), .. }),
            "{refusal:?}"
        );
        assert!(volume.bytes() == bytes, "a file that was refused has changed");
    }
}
