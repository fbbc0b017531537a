//! Claims and effects under faults and restores. The world outside remembers what was done to it,
//! and no crash or restore takes that back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use counterfoil::testing::Fault;
use counterfoil::{
    Begun, Clock, EffectId, Error, HeldClaim, Lease, ManualClock, Operation, Outcome, ResultType,
    Status,
};
use fastrand::Rng;

use crate::auditor::id;
use crate::daemon::{HOUR, START, dated_key};
use crate::machine::Machine;
use crate::{scale, seeds, with_seed};

type Held = HeldClaim<bool>;

const LEASE: Lease = Lease::new(HOUR);

struct Simulation {
    machine: Machine,
    clock: ManualClock,
    random: Rng,
    lease: Lease,
    keys: Vec<String>,
    /// Claims whose holders have yet to do the work, and those whose holders have done it.
    idle: Vec<Held>,
    done: Vec<Held>,
    /// Claims whose holders have died, and those that are known to have ended.
    dead: Vec<Held>,
    ended: Vec<Held>,
    worked_on: BTreeSet<String>,
    delivered: BTreeMap<EffectId, String>,
    /// The last revision that each lane delivered for the first time, in this epoch.
    reached: BTreeMap<String, u64>,
}

impl Simulation {
    fn new(seed: u64, lease: Lease) -> Self {
        let clock = ManualClock::new(START);
        let (keys, idle, done, dead, ended, worked_on, delivered, reached) = Default::default();
        let (machine, random) = (Machine::new(seed, &clock), Rng::with_seed(seed));
        Self {
            machine,
            clock,
            random,
            lease,
            keys,
            idle,
            done,
            dead,
            ended,
            worked_on,
            delivered,
            reached,
        }
    }

    /// Takes one step, and recovers if the disk fails meanwhile.
    fn step(&mut self) -> Result<()> {
        let faults = self.machine.disk.world().faults;
        let stepped = match self.random.u8(..16) {
            0..5 => self.begin(),
            5..9 => self.hold(),
            9..11 => self.complete(),
            11 => self.settle(),
            12 => self.use_an_ended_claim(),
            13 => self.deliver().map(drop),
            _ => {
                self.clock.advance(HOUR / 3);
                Ok(())
            }
        };
        if self.machine.disk.world().faults == faults {
            return stepped;
        }
        // Those who did the work may still report it. The others have died with the process.
        self.dead.append(&mut self.idle);
        self.machine.crash();
        stepped.or_else(|error| if error.is::<Error>() { Ok(()) } else { Err(error) })
    }

    fn begin(&mut self) -> Result<()> {
        if self.keys.is_empty() || self.random.u8(..3) == 0 {
            self.keys.push(dated_key(self.clock.wall(), self.keys.len() as u64));
        }
        let key = self.random.choice(&self.keys[self.keys.len().saturating_sub(12)..]).unwrap();
        match self.machine.store.begin(Operation::<bool>::new(id(key), "call", ()), self.lease) {
            Ok(Begun::Claimed(claim)) => self.idle.push(claim),
            Ok(Begun::Answered(_)) => {
                ensure!(self.worked_on.contains(key), "{key} has a receipt for no work")
            }
            Err(Error::Processing | Error::Unsettled) => {}
            Err(error) => bail!(error),
        }
        Ok(())
    }

    /// A holder does the work, renews, releases or dies.
    fn hold(&mut self) -> Result<()> {
        let Some(claim) = pick(&mut self.random, &mut self.idle) else { return Ok(()) };
        match self.random.u8(..8) {
            0..5 => {
                let key = claim.claim().id().key();
                ensure!(
                    self.worked_on.insert(key.to_owned()),
                    "the work of {key} was started twice"
                );
                self.done.push(claim);
            }
            5 => self.machine.store.renew(&claim, HOUR).map(|()| self.idle.push(claim))?,
            6 => self.machine.store.release(&claim).map(|()| self.ended.push(claim))?,
            _ => self.dead.push(claim),
        }
        Ok(())
    }

    /// The result says whether an effect went with it.
    fn complete(&mut self) -> Result<()> {
        let Some(claim) = pick(&mut self.random, &mut self.done) else { return Ok(()) };
        let key = claim.claim().id().key();
        let completed = self.machine.store.complete(&claim, |tx| {
            tx.emit(["even", "odd"][usize::from(key.ends_with(['1', '3', '5']))], key)?;
            Ok(Outcome::Accepted(true))
        });
        match completed {
            Ok(_) | Err(Error::Superseded) => self.ended.push(claim),
            Err(error) => bail!(error),
        }
        Ok(())
    }

    /// An operator stops the holder of each unknown outcome, and then looks at the world.
    fn settle(&mut self) -> Result<()> {
        for claim in self.machine.store.claims()?.collect::<Result<Vec<_>, _>>()? {
            if !claim.is_processing() {
                let is_its_holder = |held: &mut Held| held.claim().token() == claim.token();
                self.dead.extend(self.idle.extract_if(.., is_its_holder));
                if self.worked_on.contains(claim.id().key()) {
                    self.machine
                        .store
                        .settle(&claim, ResultType::default(), |_| Ok(Outcome::Accepted(false)))?;
                } else {
                    self.machine.store.settle_nothing_happened(&claim)?;
                }
                self.ended.extend(self.dead.extract_if(.., is_its_holder));
            }
        }
        Ok(())
    }

    fn use_an_ended_claim(&mut self) -> Result<()> {
        let (store, Some(claim)) = (&self.machine.store, self.random.choice(&self.ended)) else {
            return Ok(());
        };
        let before = store.status(claim.claim().id())?;
        let answer = match self.random.u8(..4) {
            0 => store.renew(claim, HOUR),
            1 => store.release(claim),
            2 => store.settle_nothing_happened(claim.claim()),
            _ => store.complete(claim, |_| Ok(Outcome::Accepted(false))).map(drop),
        };
        match answer {
            Ok(()) => bail!("the superseded token {} was taken", claim.claim().token()),
            Err(Error::Superseded) => {
                ensure!(
                    store.status(claim.claim().id())? == before,
                    "a superseded token changed its id"
                )
            }
            Err(error) => bail!(error),
        }
        Ok(())
    }

    /// Delivers the first effect of each lane, and says whether there was any.
    fn deliver(&mut self) -> Result<bool> {
        let store = &self.machine.store;
        let effects = store.lanes()?.collect::<Result<Vec<_>, _>>()?;
        for effect in &effects {
            let key = effect.operation().key();
            let Status::Recorded(evidence) = store.status(effect.operation())? else {
                bail!("{key} has an effect and no receipt")
            };
            let revision = evidence.receipt.revision().unwrap().get();
            let last = self.reached.insert(effect.lane().to_owned(), revision);
            ensure!(
                last <= Some(revision) && effect.body() == key.as_bytes(),
                "{key} is out of order"
            );
            ensure!(
                self.delivered.entry(effect.id()).or_insert(key.to_owned()) == key,
                "{key} has another's effect id"
            );
        }
        store.confirm_effects(&effects)?;
        Ok(!effects.is_empty())
    }

    fn restore(&mut self, backup: &[u8]) {
        self.machine.restore(backup);
        // What has ended since the backup is open again in it.
        (self.idle, self.ended, self.reached) = Default::default();
    }

    fn finish(&mut self) -> Result<()> {
        self.machine.crash();
        self.settle()?;
        while self.deliver()? {}
        for key in &self.keys {
            let has_effect = match self.machine.store.status(&id(key))? {
                Status::Recorded(evidence) => {
                    evidence.receipt.outcome().accepted().unwrap().decode()?
                }
                Status::NotSeen { .. } => false,
                status => bail!("{key} is left as {status:?}"),
            };
            let ids = self.delivered.values().filter(|it| *it == key).count();
            ensure!(
                (usize::from(has_effect)..=1).contains(&ids),
                "{key} was delivered under {ids} ids"
            );
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let mut backup = self.machine.back_up()?;
        for step in 0..400 {
            if self.random.u8(..6) == 0 {
                self.machine
                    .disk
                    .arm(self.random.u64(..40), *self.random.choice(Fault::ALL).unwrap());
            }
            self.step()?;
            match step % 150 {
                70 => {
                    self.machine.disk.world().armed = None;
                    backup = self.machine.back_up()?;
                }
                149 => self.restore(&backup),
                _ => {}
            }
        }
        self.finish()
    }
}

fn pick(random: &mut Rng, claims: &mut Vec<Held>) -> Option<Held> {
    (!claims.is_empty()).then(|| claims.swap_remove(random.usize(..claims.len())))
}

#[test]
fn no_work_is_started_twice_and_every_effect_arrives() {
    let (mut works, mut crashes) = (0, 0);
    for seed in seeds(scale(12, 500)) {
        let mut simulation = Simulation::new(seed, LEASE);
        with_seed("outside_work", seed, || simulation.run());
        works += simulation.worked_on.len();
        crashes += simulation.machine.disk.world().power_cuts;
    }
    assert!(works > 0);
    println!("outside work: {works} pieces of work through {crashes} crashes");
}

#[test]
fn a_crash_at_every_call_of_a_history_of_claims() {
    [0, 1].into_iter().for_each(crash_at_every_call);
}

fn crash_at_every_call(seed: u64) {
    let run = |fault: Option<(u64, Fault)>| {
        let mut simulation = Simulation::new(seed, LEASE);
        let calls = simulation.machine.disk.world().calls;
        fault.into_iter().for_each(|(call, fault)| simulation.machine.disk.arm(call, fault));
        (0..scale(60, 150))
            .try_for_each(|_| simulation.step())
            .unwrap_or_else(|error| panic!("{fault:?}: {error}"));
        let calls = simulation.machine.disk.world().calls - calls;
        simulation.finish().unwrap_or_else(|error| panic!("{fault:?}: {error}"));
        (calls, simulation.delivered.len())
    };
    let (calls, delivered) = run(None);
    assert!(delivered > 0 && calls >= 30, "{delivered} effects in {calls} calls");
    for &fault in scale(&[Fault::PowerCut][..], Fault::ALL) {
        (0..calls).for_each(|call| _ = run(Some((call, fault))));
    }
    println!("outside work: each fault at each of {calls} calls");
}

#[test]
fn canary_a_lease_that_runs_unknown_work_again() {
    let mut findings = (0..20)
        .filter_map(|seed| Simulation::new(seed, LEASE.running_unknown_work_again()).run().err());
    assert!(findings.any(|finding| finding.to_string().ends_with("was started twice")));
}
