//! A daemon on the simulated disk, which shows the auditor all that it is told.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use counterfoil::unstable::Handle;
use counterfoil::{
    Ages, Compaction, DatedKeys, Error, FileProblem, Keep, ManualClock, Operation, Options,
    Outcome, Store, Sweeping, Timestamp, Transaction, Verdict, unstable,
};

use crate::auditor::{Auditor, EFFECTS, SHORTEST_WINDOW, id};
use crate::ring::smallest_ring;

pub const START: Timestamp = Timestamp::from_unix_millis(1_800_000_000_000);
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub enum Handler {
    Decides(Verdict),
    Fails,
    Panics,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub key: String,
    pub payload: u64,
    pub resolves: Option<String>,
    pub handler: Handler,
    /// How many letters that do not compress its detail has.
    pub noise: usize,
}

impl Request {
    pub fn new(key: impl Into<String>, verdict: Verdict) -> Self {
        Self {
            key: key.into(),
            payload: 0,
            resolves: None,
            handler: Handler::Decides(verdict),
            noise: 0,
        }
    }

    pub fn operation(&self) -> Operation<'_, u64> {
        let operation = Operation::new(id(&self.key), ["a", "b"][self.key.len() % 2], self.payload);
        let mut random = fastrand::Rng::with_seed(
            self.key.bytes().fold(0, |sum: u64, it| sum.rotate_left(7) ^ u64::from(it)),
        );
        let noise = String::from_iter((0..self.noise).map(|_| random.alphanumeric()));
        self.resolves
            .iter()
            .fold(operation.detail(self.key.repeat(4) + &noise), Operation::resolves)
    }

    pub fn handle(&self, tx: &mut Transaction<'_>) -> counterfoil::Decision<u64> {
        let revision = tx.revision().get();
        tx.put(EFFECTS, revision, &self.key)?;
        match self.handler {
            Handler::Decides(Verdict::Accepted) => Ok(Outcome::Accepted(revision)),
            Handler::Decides(Verdict::Rejected) => Ok(Outcome::rejected("no", revision)?),
            Handler::Decides(Verdict::NeedsReview) => {
                Ok(Outcome::needs_review(revision, (), &["yes"])?)
            }
            Handler::Fails => Err("the handler failed".into()),
            // Unlike `panic!`, this prints nothing.
            Handler::Panics => std::panic::resume_unwind(Box::new("the handler panicked")),
        }
    }
}

pub fn dated_key(time: Timestamp, serial: u64) -> String {
    let millis = time.unix_millis();
    format!("{:08x}-{:04x}-7000-8000-{serial:012x}", millis >> 16, millis & 0xffff)
}

#[derive(Debug, Clone)]
pub enum Action {
    /// One caller alone, or several that share a commit.
    Send(Vec<Request>),
    Wait(Duration),
    SetWall(Timestamp),
    Sweep,
    /// Kind `b` gets a longer window than the rest by this much.
    SetPolicy(Duration),
    SetBudget(Option<u64>),
    Compact(Compaction),
    Close,
}

pub struct Daemon {
    pub disk: Handle,
    pub clock: ManualClock,
    pub auditor: Auditor,
    pub options: Options,
    pub store: Option<Store>,
    /// The operations that the budget has refused, and the first answers given after such a refusal.
    pub refused: u64,
    pub resumed: u64,
}

impl Daemon {
    pub fn new(seed: u64, segment_entries: u32) -> Self {
        let clock = ManualClock::new(START);
        let options = smallest_ring().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
        let options =
            unstable::with_seed(unstable::with_directory_entries(options, segment_entries), seed);
        Self {
            disk: Handle::new(seed),
            clock,
            auditor: Auditor::default(),
            options,
            store: None,
            refused: 0,
            resumed: 0,
        }
    }

    /// A daemon on a copy of the disk, with all that this one has been told.
    pub fn fork(&self) -> Self {
        let (disk, clock) = (Handle::to(self.disk.world().clone()), self.clock.clone());
        Self {
            disk,
            clock,
            auditor: self.auditor.clone(),
            options: self.options.clone(),
            store: None,
            ..*self
        }
    }

    /// Ends the process without closing the store.
    pub fn kill(&mut self) {
        self.disk.restart();
        self.store = None;
    }

    /// Ends the process and adds an empty record to the journal, which proves that the last commit
    /// was durable.
    pub fn kill_after_a_marker(&mut self) {
        self.kill();
        unstable::append_to_journal(&self.disk, &[]).unwrap();
    }

    /// Acts, opening and auditing the store first if it is not open. Says whether all went well:
    /// a fault of the disk's may make the store fail, and then the process is killed.
    /// An error is a broken promise.
    pub fn act(&mut self, action: &Action) -> Result<bool> {
        let faults = self.disk.world().faults;
        let acted = self.open().and_then(|store| {
            self.act_on(&store, action)?;
            // Upkeep has no caller, so an invariant that it breaks shows only here.
            match store.counters().upkeep_error {
                Some(error) if !is_from_the_disk(&error) || self.disk.world().faults == faults => {
                    bail!("upkeep failed: {error}")
                }
                _ => Ok(()),
            }
        });
        // A failure of the store's own upkeep shows only at the next call.
        if acted.is_ok() && self.disk.world().faults == faults {
            return Ok(true);
        }
        if let Err(error) = acted {
            let expected = error.downcast_ref().is_some_and(is_from_the_disk)
                && self.disk.world().faults > faults;
            ensure!(expected, error.context(format!("during {action:?}")));
        }
        self.kill();
        Ok(false)
    }

    pub fn open(&mut self) -> Result<Store> {
        if let Some(store) = &self.store {
            return Ok(store.clone());
        }
        let store = unstable::open_on(&self.options, self.disk.clone())?;
        self.auditor.audit(self.store.insert(store.clone()))?;
        Ok(store)
    }

    /// Cuts the power, and audits and verifies what is left with no more faults.
    pub fn finish(&mut self) -> Result<()> {
        self.disk.world().armed = None;
        self.disk.world().cut_power();
        self.kill();
        self.options = self.options.clone().verify_on_open(true);
        self.open().map(drop)
    }

    fn act_on(&mut self, store: &Store, action: &Action) -> Result<()> {
        match action {
            Action::Send(requests) => return self.send(store, requests),
            Action::Wait(time) => self.clock.advance(*time),
            Action::SetWall(wall) => self.clock.set_wall(*wall),
            Action::Sweep => drop(store.sweep(Ages::ByStoreTime)?),
            Action::SetPolicy(longer) => drop(store.update_policy(|policy| {
                policy
                    .with_dated_keys(DatedKeys::On)
                    .with_keep(Keep::new(HOUR, SHORTEST_WINDOW))
                    .with_rule(Some("b"), None, Keep::new(HOUR, SHORTEST_WINDOW + *longer))
            })?),
            Action::SetBudget(bytes) => {
                drop(store.update_policy(|it| it.with_disk_budget(*bytes))?)
            }
            Action::Compact(how) => store.compact(*how)?,
            Action::Close => {
                self.store = None;
                store.close()?;
            }
        }
        Ok(())
    }

    fn send(&mut self, store: &Store, requests: &[Request]) -> Result<()> {
        let (now, has_budget) =
            (store.clock()?.store_time, store.policy()?.disk_budget().is_some());
        requests.iter().for_each(|request| self.auditor.sending(&request.key, now));
        let mut ran = Vec::new();
        let mut handle = |at: usize, tx: &mut Transaction<'_>| {
            ran.push(at);
            requests[at].handle(tx)
        };
        let answers = match requests {
            [alone] => vec![store.execute(alone.operation(), |tx| handle(0, tx))],
            _ => store.execute_batch(requests.iter().map(Request::operation), handle)?,
        };
        ran.into_iter().try_for_each(|at| self.auditor.handler_ran(&requests[at].key))?;

        let mut failure = Ok(());
        for (request, answer) in requests.iter().zip(answers) {
            self.auditor.answered(&request.key, &answer, now)?;
            self.resumed +=
                u64::from(self.refused > 0 && answer.as_ref().is_ok_and(|it| !it.is_replay()));
            match (answer, request.handler) {
                (Err(Error::Full), _) if has_budget => self.refused += 1,
                (Ok(_) | Err(Error::Mismatch | Error::Expired), _)
                | (Err(Error::Application(_)), Handler::Fails)
                | (Err(Error::Panicked(_)), Handler::Panics) => {}
                (Err(error), _) if is_from_the_disk(&error) => failure = Err(error),
                (Err(error), _) => bail!("{request:?} got: {error}"),
            }
        }
        Ok(failure?)
    }
}

/// No fault of an honest disk may ever look like damage.
pub fn is_from_the_disk(error: &Error) -> bool {
    match error {
        Error::CommitUncertain(cause) | Error::Recovering(cause) => is_from_the_disk(cause),
        Error::Io(_) | Error::Full | Error::UnusableFile { reason: FileProblem::Io(_), .. } => true,
        _ => false,
    }
}
