//! Many ledgers and one store, over a network that drops, delays, duplicates and reorders, with
//! outages of every status, crashes on both sides, a restore, and a raw copy that is put back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use counterfoil::ledger::{
    Answer, Answered, Intent, Outgoing, Server, ServerReceipt, Standing, SyncOptions, Transport,
    TransportError,
};
use counterfoil::ledger::{Hold, Stop};
use counterfoil::testing::Fault;
use counterfoil::{Clock, ManualClock, OperationId};
use fastrand::Rng;

use super::ends::{EFFECTS, STOCK, Work, epoch, ledger, serve, status};
use crate::daemon::{START, dated_key};
use crate::machine::Machine;
use crate::{scale, seeds, with_seed};

const CLIENTS: usize = 5;
const ITEMS: [&str; 3] = ["bolt", "nut", "washer"];

struct Network {
    server: Machine,
    random: Rng,
    is_healed: bool,
    caller: usize,
    /// How many more batches fail, and how.
    outage: (u8, u8),
    late_requests: Vec<Vec<Outgoing<Work>>>,
    late_receipts: Vec<(OperationId, ServerReceipt, String)>,
}

impl Network {
    fn one_in(&mut self, count: u8) -> bool {
        !self.is_healed && self.random.u8(..count) == 0
    }

    fn pass(&mut self) -> Result<(), TransportError> {
        if self.one_in(6) { Err(TransportError::unanswered("lost")) } else { Ok(()) }
    }

    fn arrive(&mut self, batch: &[Outgoing<Work>]) -> Result<Answered, TransportError> {
        let crashes = self.one_in(10);
        if crashes {
            self.server.disk.arm(self.random.u64(..12), Fault::PowerCut);
        }
        let answers = serve(&self.server.store, batch);
        assert!(crashes || answers.is_ok(), "{answers:?}");
        if crashes {
            self.server.crash();
        }
        answers.map_err(TransportError::unanswered)
    }

    fn fail(&mut self, batch: &[Outgoing<Work>], status: u8) -> Result<Answered, TransportError> {
        let first = match status {
            0 => return Err(TransportError::unanswered("502")),
            1 => return Err(TransportError::not_taken("503")),
            2 => {
                return Err(
                    TransportError::not_taken("429").with_retry_after(Duration::from_secs(1))
                );
            }
            3 => return Err(TransportError::refused("404")),
            4 => return Err(TransportError::unauthorized("401")),
            5 => Answer::Unavailable,
            _ => Answer::Unknown,
        };
        let mut answered = self.arrive(&batch[1..])?;
        answered.answers.insert(0, first);
        Ok(answered)
    }

    fn deliver_a_late_request(&mut self) {
        if !self.late_requests.is_empty() {
            let batch =
                self.late_requests.swap_remove(self.random.usize(..self.late_requests.len()));
            let _nobody_waits = self.arrive(&batch);
        }
    }
}

impl Transport<Work> for Network {
    fn server(&mut self) -> Result<Server, TransportError> {
        self.pass()?;
        let mut server = Server::new(self.caller.to_string(), epoch(&self.server.store).unwrap());
        server.max_batch = self.random.usize(1..8);
        Ok(server)
    }

    fn send(&mut self, batch: &[Outgoing<Work>]) -> Result<Answered, TransportError> {
        assert!(batch.iter().all(|it| it.id.scope() == self.caller.to_string()));
        if self.one_in(4) {
            self.late_requests.push(batch.to_vec());
        }
        if self.one_in(4) {
            self.deliver_a_late_request();
        }
        self.pass()?;
        if self.one_in(8) {
            self.outage = (self.random.u8(1..8), self.random.u8(..7));
        }
        if let (1.., status, false) = (self.outage.0, self.outage.1, self.is_healed) {
            self.outage.0 -= 1;
            return self.fail(batch, status);
        }
        let answered = self.arrive(batch)?;
        for (sent, answer) in batch.iter().zip(&answered.answers) {
            if let (Answer::Receipt(receipt), true) = (answer, self.one_in(3)) {
                self.late_receipts.push((sent.id.clone(), receipt.clone(), answered.epoch.clone()));
            }
        }
        self.pass().map(|()| answered)
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, TransportError> {
        self.pass().map(|()| status(&self.server.store, id).unwrap())
    }

    fn wait(&mut self, _: Duration) {}
}

struct Simulation {
    network: Network,
    clock: ManualClock,
    clients: Vec<Machine>,
    recorded: Vec<OperationId>,
    /// The keys of the intents that were recorded with a dependency.
    dependent: BTreeSet<String>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let clock = ManualClock::new(START);
        let clients =
            (0..CLIENTS as u64).map(|client| Machine::new(seed * 8 + 1 + client, &clock)).collect();
        let (server, random) = (Machine::new(seed * 8, &clock), Rng::with_seed(seed));
        let (late_requests, late_receipts) = Default::default();
        let network = Network {
            server,
            random,
            is_healed: false,
            caller: 0,
            outage: (0, 0),
            late_requests,
            late_receipts,
        };
        Self { network, clock, clients, recorded: Vec::new(), dependent: BTreeSet::new() }
    }

    fn step(&mut self, serial: u64) -> Result<()> {
        let network = &mut self.network;
        network.caller = network.random.usize(..CLIENTS);
        let (scope, crashes) = (network.caller.to_string(), network.one_in(8));
        let client = &mut self.clients[network.caller];
        if crashes {
            client.disk.arm(network.random.u64(..40), Fault::PowerCut);
        }
        let mut attempted = None;
        let stepped = match network.random.u8(..8) {
            0..4 => {
                let item = network.random.choice(ITEMS).unwrap();
                let work = Work { item: item.into(), delta: network.random.i64(-3..6) };
                let key = dated_key(self.clock.wall(), serial);
                let intent = Intent::new(&scope, item, work).key(&key);
                attempted = Some(OperationId::new(&scope, &key)?);
                let earlier = self
                    .recorded
                    .iter()
                    .rfind(|id| id.scope() == scope)
                    .filter(|_| network.one_in(4));
                self.dependent.extend(earlier.map(|_| key));
                let intent = earlier.into_iter().fold(intent, |intent, id| intent.after(id.key()));
                ledger(client).record(intent).map(drop)
            }
            4..7 => {
                let mut options = SyncOptions::default();
                options.attempts = network.random.u32(1..4);
                ledger(client).sync(network, &options).map(drop)
            }
            _ => {
                network.random.shuffle(&mut network.late_receipts);
                let mut ours = network.late_receipts.extract_if(.., |(id, ..)| id.scope() == scope);
                ours.try_for_each(|(id, receipt, epoch)| {
                    ledger(client).receive(&id, receipt, &epoch).map(drop)
                })
            }
        };
        self.clock.advance(Duration::from_secs(60));
        if crashes {
            client.crash();
        }
        // An intent whose recording was cut short may be there all the same, and is then sent.
        if let Some(id) = attempted
            && (stepped.is_ok() || ledger(client).entry(&id)?.is_some())
        {
            self.recorded.push(id);
        }
        Ok(stepped.or_else(|error| if crashes { Ok(()) } else { Err(error) })?)
    }

    fn sync_all(&mut self) -> Result<()> {
        for (caller, client) in self.clients.iter().enumerate() {
            self.network.caller = caller;
            let synced = ledger(client).sync(&mut self.network, &SyncOptions::default())?;
            ensure!(matches!(synced.stopped, None | Some(Stop::Waiting { .. })), "{synced:?}");
        }
        Ok(())
    }

    fn retry_lost_work(&self) -> Result<()> {
        for id in &self.recorded {
            let ledger = ledger(&self.clients[id.scope().parse::<usize>()?]);
            if ledger.entry(id)?.is_some_and(|entry| entry.hold == Some(Hold::Lost)) {
                ledger.retry(id)?;
            }
        }
        Ok(())
    }

    /// Checks that the server has applied each subject's intents in the order of their recording.
    ///
    /// Later work rightly goes on past an intent that is blocked by its dependency or is not accepted.
    /// Such an intent runs only when a person retries it, so its place is not checked.
    fn audit_order(&self) -> Result<()> {
        let snapshot = self.network.server.store.snapshot()?;
        let mut latest = BTreeMap::new();
        for row in snapshot.range(EFFECTS, ..) {
            let (scope, key) = row?.1.value;
            let id = OperationId::new(&scope, key)?;
            let entry = ledger(&self.clients[scope.parse::<usize>()?])
                .entry(&id)?
                .context("an intent is lost")?;
            let was_passed = entry.other_receipts.iter().any(|lost| lost.revision().is_none());
            if !self.dependent.contains(id.key()) && !was_passed {
                let place = self.recorded.iter().position(|recorded| *recorded == id);
                let before =
                    place.and_then(|place| latest.insert((scope, entry.payload.item), place));
                ensure!(
                    before.is_none() || before < place,
                    "{id:?} was overtaken by {:?}",
                    before.map(|at| &self.recorded[at])
                );
            }
        }
        Ok(())
    }

    /// Returns the work that waits for a person and can be tried again.
    fn audit(&self) -> Result<Vec<OperationId>> {
        let (store, mut held) = (&self.network.server.store, Vec::new());
        let effects = store
            .snapshot()?
            .range(EFFECTS, ..)
            .map(|row| Ok(row?.1.value))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            BTreeSet::from_iter(&effects).len() == effects.len(),
            "something was applied twice"
        );
        for id in &self.recorded {
            let entry = ledger(&self.clients[id.scope().parse::<usize>()?])
                .entry(id)?
                .context("an intent is lost")?;
            let was_applied = effects.contains(&(id.scope().into(), id.key().into()));
            match entry.receipt.clone() {
                Some(receipt) => {
                    ensure!(
                        status(store, id)? == Some(Answer::Receipt(receipt)),
                        "the server disagrees with {entry:?}"
                    );
                    ensure!(was_applied == (entry.standing == Standing::Accepted), "{entry:?}");
                }
                None => {
                    // Work may wait behind lost work of its own scope, which a person is told of.
                    let is_behind =
                        || held.iter().any(|held: &OperationId| held.scope() == id.scope());
                    ensure!(entry.hold.is_some() || is_behind(), "nobody is told of {entry:?}");
                    held.extend(entry.hold.map(|_| entry.id));
                }
            }
        }
        Ok(held)
    }

    /// Returns how much waited for a person once the network had healed.
    fn run(&mut self) -> Result<usize> {
        let mut copy = Vec::new();
        for serial in 0..400 {
            self.step(serial)?;
            match serial {
                100 => copy = self.network.server.back_up()?,
                270 => copy = self.network.server.raw_copy(),
                160 | 340 => {
                    self.audit_order()?;
                    self.network.server.restore(&copy);
                }
                // A person looks in, so that the subjects which the restore has held up go on.
                210 => self.retry_lost_work()?,
                _ => {}
            }
        }
        self.network.is_healed = true;
        while !self.network.late_requests.is_empty() {
            self.network.deliver_a_late_request();
        }
        self.sync_all()?;
        let held = self.audit()?;
        // A person tries each again, in order, so that none is left waiting for another.
        let mut left = held.clone();
        for _ in 0..self.recorded.len() {
            let Some(id) = left.first() else { break };
            ledger(&self.clients[id.scope().parse::<usize>()?]).retry(id)?;
            self.sync_all()?;
            left = self.audit()?;
        }
        ensure!(left.is_empty(), "some work cannot be settled");
        self.audit_order()?;
        let snapshot = self.network.server.store.snapshot()?;
        for ((scope, client), item) in
            self.clients.iter().enumerate().flat_map(|it| ITEMS.map(|item| (it, item)))
        {
            let (scope, ledger) = (scope.to_string(), ledger(client));
            let ours = ledger.view(&scope, item)?.confirmed.map(|it| (it.state, it.revision));
            let theirs = snapshot.row(STOCK, (&scope, item))?.map(|it| (it.value, it.revision));
            ensure!(ours == theirs, "{item} of {scope} is {ours:?}, and the server has {theirs:?}");
        }
        Ok(held.len())
    }
}

#[test]
fn once_it_heals_every_intent_is_settled_or_waits_for_a_person_and_the_states_agree() {
    let (mut intents, mut held) = (0, 0);
    for seed in seeds(scale(8, 300)) {
        let mut simulation = Simulation::new(seed);
        held += with_seed("ledger::simulation", seed, || simulation.run());
        intents += simulation.recorded.len();
    }
    assert!(intents > held && held > 0);
    println!("ledgers: {intents} intents, of which {held} waited for a person");
}
