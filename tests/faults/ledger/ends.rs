//! The server, the client, and a link that can be told what to lose.

use std::collections::VecDeque;
use std::time::Duration;

use counterfoil::ledger::{
    Answer, Answered, Intent, Ledger, Outgoing, Server, SyncOptions, Synced, Transport,
    TransportError,
};
use counterfoil::testing::Fault;
use counterfoil::unstable::Handle;
use counterfoil::{
    Clock, Error, ManualClock, Operation, OperationId, Outcome, Status, Store, Table, Transaction,
};
use serde::{Deserialize, Serialize};

use crate::daemon::START;
use crate::machine::Machine;

pub const STOCK: Table<(String, String), i64> = Table::new("stock");
/// Each accepted operation writes its scope and key under its revision.
pub const EFFECTS: Table<u64, (String, String)> = Table::new("effects");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub item: String,
    /// Zero asks for a review.
    pub delta: i64,
}

impl Work {
    fn apply(&self, tx: &mut Transaction<'_>, id: &OperationId) -> counterfoil::Decision<i64> {
        let quantity = tx.get(STOCK, (id.scope(), &self.item))?.unwrap_or(0) + self.delta;
        tx.put(STOCK, (id.scope(), &self.item), &quantity)?;
        tx.put(EFFECTS, tx.revision().get(), &(id.scope().into(), id.key().into()))?;
        Ok(match quantity {
            _ if self.delta == 0 => Outcome::needs_review((), (), &["count"])?,
            ..0 => Outcome::rejected("insufficient-stock", ())?,
            _ => Outcome::Accepted(quantity),
        })
    }
}

pub fn epoch(store: &Store) -> counterfoil::Result<String> {
    Ok(store.snapshot()?.epoch().to_string())
}

pub fn serve(store: &Store, batch: &[Outgoing<Work>]) -> counterfoil::Result<Answered> {
    let operations = batch.iter().map(|it| {
        it.after.iter().fold(Operation::new(it.id.clone(), "work", &it.payload), Operation::after)
    });
    let answers =
        store.execute_batch(operations, |at, tx| batch[at].payload.apply(tx, &batch[at].id))?;
    let answers = answers.into_iter().map(|answer| match answer {
        Ok(reply) => reply.receipt().try_into().map(Answer::Receipt),
        Err(error @ Error::CommitUncertain(_)) => Err(error),
        Err(error) => error.try_into(),
    });
    Ok(Answered::new(epoch(store)?, answers.collect::<Result<_, _>>()?))
}

pub fn status(store: &Store, id: &OperationId) -> counterfoil::Result<Option<Answer>> {
    Ok(match store.status(id)? {
        Status::Recorded(evidence) => Some(Answer::Receipt((&evidence.receipt).try_into()?)),
        Status::Expired => Some(Answer::Expired),
        Status::OutcomeUnknown(_) => Some(Answer::Unknown),
        _ => None,
    })
}

pub fn ledger(client: &Machine) -> Ledger<Work, i64> {
    Ledger::new(&client.store, |_, receipt| Ok(receipt.result()?))
}

pub fn id(key: &str) -> OperationId {
    OperationId::new("shop", key).unwrap()
}

pub fn bolts(key: &str, delta: i64) -> Intent<Work> {
    Intent::new("shop", "bolt", Work { item: "bolt".into(), delta }).key(key)
}

/// What happens to one send.
#[derive(Clone)]
pub enum Mishap {
    RequestLost,
    ServerCrashesBeforeItsCommit,
    /// The request is kept in [`Link::delayed`].
    RequestDelayed,
    AnswerLost,
    ArrivesTwiceAtOnce,
    ClientCrashesBeforeItStoresTheAnswer,
    TurnedAway(TransportError),
    /// The server answers so for the first operation without running it, and goes on with the rest.
    FirstGets(Answer),
    /// This copy of the server's file is put back before the batch arrives.
    FileIsPutBack(Vec<u8>),
    None,
}

pub struct Link {
    pub server: Machine,
    pub clock: ManualClock,
    pub mishaps: VecDeque<Mishap>,
    /// Each batch as its keys, each with `<` and its dependencies.
    pub sent: Vec<String>,
    pub delayed: Vec<Outgoing<Work>>,
    client_disk: Handle,
}

impl Transport<Work> for Link {
    fn server(&mut self) -> Result<Server, TransportError> {
        Ok(Server::new("shop", epoch(&self.server.store).unwrap()))
    }

    fn send(&mut self, batch: &[Outgoing<Work>]) -> Result<Answered, TransportError> {
        let spelled = |it: &Outgoing<Work>| {
            it.after.iter().fold(it.id.key().to_owned(), |all, key| all + "<" + key)
        };
        self.sent.push(batch.iter().map(spelled).collect::<Vec<_>>().join(" "));
        let (store, lost) =
            (self.server.store.clone(), Err(TransportError::unanswered("timed out")));
        let answer = || serve(&store, batch).unwrap();
        match self.mishaps.pop_front() {
            None | Some(Mishap::None) => Ok(answer()),
            Some(Mishap::FirstGets(first)) => {
                let mut answered = serve(&store, &batch[1..]).unwrap();
                answered.answers.insert(0, first);
                Ok(answered)
            }
            Some(Mishap::FileIsPutBack(file)) => {
                self.server.restore(&file);
                Ok(serve(&self.server.store, batch).unwrap())
            }
            Some(Mishap::RequestLost) => lost,
            Some(Mishap::RequestDelayed) => {
                self.delayed = batch.to_vec();
                lost
            }
            Some(Mishap::TurnedAway(error)) => Err(error),
            Some(Mishap::AnswerLost) => Ok(answer()).and(lost),
            Some(Mishap::ServerCrashesBeforeItsCommit) => {
                self.server.disk.arm(0, Fault::PowerCut);
                serve(&store, batch).unwrap_err();
                self.server.crash();
                lost
            }
            Some(Mishap::ArrivesTwiceAtOnce) => {
                let [first, second] = std::thread::scope(|scope| {
                    [(); 2].map(|()| scope.spawn(answer)).map(|it| it.join().unwrap())
                });
                assert_eq!(first, second);
                Ok(first)
            }
            Some(Mishap::ClientCrashesBeforeItStoresTheAnswer) => {
                self.client_disk.arm(0, Fault::PowerCut);
                Ok(answer())
            }
        }
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, TransportError> {
        Ok(status(&self.server.store, id).unwrap())
    }

    fn wait(&mut self, time: Duration) {
        self.clock.advance(time);
    }
}

/// The server's effects and receipts, the client's open work, and what its user sees of the bolts:
/// the confirmed quantity, and that with pending work on top.
#[derive(Debug, PartialEq, Default, Clone, Copy)]
pub struct Seen {
    pub effects: u64,
    pub receipts: u64,
    pub pending: u64,
    pub unknown: u64,
    pub confirmed: i64,
    pub shown: i64,
}

pub struct Pair {
    pub client: Machine,
    pub link: Link,
}

impl Pair {
    pub fn new() -> Self {
        let clock = ManualClock::new(START);
        let (client, server) = (Machine::new(1, &clock), Machine::new(2, &clock));
        let ((mishaps, sent, delayed), client_disk) = (Default::default(), client.disk.clone());
        Self { client, link: Link { server, clock, mishaps, sent, delayed, client_disk } }
    }

    pub fn ledger(&self) -> Ledger<Work, i64> {
        ledger(&self.client)
    }

    pub fn record(&self, intent: Intent<Work>) {
        assert!(self.ledger().record(intent).unwrap().is_new);
    }

    /// One attempt, which meets this mishap.
    pub fn attempt(&mut self, mishap: Mishap) -> counterfoil::Result<Synced> {
        self.link.mishaps.push_back(mishap);
        let mut options = SyncOptions::default();
        options.attempts = 1;
        self.ledger().sync(&mut self.link, &options)
    }

    /// Returns the batches that it sent.
    pub fn sync(&mut self) -> Vec<String> {
        self.link.sent.clear();
        let synced = self.ledger().sync(&mut self.link, &SyncOptions::default()).unwrap();
        assert_eq!(synced.stopped, None);
        self.link.sent.clone()
    }

    pub fn elapsed(&self) -> Duration {
        self.link.clock.elapsed()
    }

    pub fn seen(&self) -> Seen {
        let (store, ledger) = (&self.link.server.store, self.ledger());
        let (stats, handover) = (store.stats().unwrap(), ledger.handover("shop").unwrap());
        let view = ledger.view("shop", "bolt").unwrap();
        let confirmed = view.confirmed.map_or(0, |it| it.state);
        Seen {
            effects: store.snapshot().unwrap().range(EFFECTS, ..).count() as u64,
            receipts: stats.full.count + stats.compact.count,
            pending: handover.pending,
            unknown: handover.unknown,
            confirmed,
            shown: confirmed + view.pending.iter().map(|work| work.delta).sum::<i64>(),
        }
    }

    /// Where an intent stands, and why it waits for a person if it does.
    pub fn standing(&self, key: &str) -> String {
        let entry = self.ledger().entry(&id(key)).unwrap().unwrap();
        entry.hold.map_or(entry.standing.to_string(), |hold| format!("{}, {hold}", entry.standing))
    }
}
