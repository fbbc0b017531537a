//! Links that carry little, and intents that fail every batch.

use std::time::Duration;

use counterfoil::OperationId;
use counterfoil::ledger::Intent;
use counterfoil::ledger::{
    Answer, Answered, Outgoing, Server, SyncOptions, Synced, Transport, TransportError,
};

use super::ends::{EFFECTS, Link, Pair, Work, bolts};

type Judge<'a> = &'a dyn Fn(&[Outgoing<Work>]) -> Option<TransportError>;

struct Judged<'a> {
    link: &'a mut Link,
    judge: Judge<'a>,
    failures: usize,
}

impl Transport<Work> for Judged<'_> {
    fn server(&mut self) -> Result<Server, TransportError> {
        self.link.server()
    }

    fn send(&mut self, batch: &[Outgoing<Work>]) -> Result<Answered, TransportError> {
        let failure = (self.judge)(batch).inspect(|_| self.failures += 1);
        failure.map_or_else(|| self.link.send(batch), Err)
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, TransportError> {
        self.link.status(id)
    }

    fn wait(&mut self, time: Duration) {
        self.link.wait(time);
    }
}

impl Pair {
    fn with_keys(keys: std::ops::Range<usize>) -> Self {
        let pair = Self::new();
        keys.for_each(|n| pair.record(bolts(&n.to_string(), 1)));
        pair
    }

    /// As `with_keys`, but each intent has a subject of its own.
    fn with_subjects(keys: std::ops::Range<usize>) -> Self {
        let pair = Self::new();
        let work = Work { item: "bolt".into(), delta: 1 };
        keys.map(|n| n.to_string())
            .for_each(|key| pair.record(Intent::new("shop", &key, work.clone()).key(key)));
        pair
    }

    /// Also counts the batches that failed.
    fn sync_judged(&mut self, attempts: u32, judge: Judge<'_>) -> (Synced, usize) {
        let (ledger, mut options) = (self.ledger(), SyncOptions::default());
        options.attempts = attempts;
        let mut link = Judged { link: &mut self.link, judge, failures: 0 };
        (ledger.sync(&mut link, &options).unwrap(), link.failures)
    }

    fn applied(&self) -> Vec<usize> {
        let snapshot = self.link.server.store.snapshot().unwrap();
        snapshot.range(EFFECTS, ..).map(|row| row.unwrap().1.value.1.parse().unwrap()).collect()
    }
}

#[test]
fn a_slow_link_drains_in_order_and_batches_grow_again() {
    for (carried, attempts) in [(160, 8), (16, 8), (1, 8), (16, 1)] {
        let mut pair = Pair::with_keys(0..300);
        let slow = |batch: &[Outgoing<Work>]| {
            (batch.len() > carried).then(|| TransportError::unanswered("timed out"))
        };
        // With one attempt, each sync is a new process that has to start from what the last one learnt.
        let mut syncs = 1;
        while pair.sync_judged(attempts, &slow).0.stopped.is_some() {
            pair.client.crash();
            syncs += 1;
            assert!(attempts == 1 && syncs < 15, "{carried}");
        }
        assert_eq!((pair.applied(), pair.seen().confirmed), (Vec::from_iter(0..300), 300));
        if carried == 16 && attempts == 8 {
            (300..1800).for_each(|n| pair.record(bolts(&n.to_string(), 1)));
            assert_eq!(pair.sync().iter().map(|it| it.split(' ').count()).max(), Some(256));
        }
    }
}

#[test]
fn an_intent_that_fails_every_batch_holds_up_only_what_depends_on_it() {
    let kinds = [
        TransportError::refused as fn(&'static str) -> _,
        TransportError::unanswered,
        TransportError::not_taken,
    ];
    for (failure, poisons) in kinds
        .into_iter()
        .flat_map(|it| [&[0][..], &[37], &[59], &[3, 4, 5, 6, 40]].map(|poisons| (it, poisons)))
    {
        let mut pair = Pair::with_subjects(0..60);
        let work = Work { item: "bolt".into(), delta: 1 };
        pair.record(Intent::new("shop", "60", work).key("60").after(poisons[0].to_string()));
        let judge = |batch: &[Outgoing<Work>]| {
            batch
                .iter()
                .any(|it| poisons.contains(&it.id.key().parse().unwrap()))
                .then(|| failure("no"))
        };
        for _ in 0..poisons.len().min(2) {
            assert!(pair.sync_judged(8, &judge).0.stopped.is_some());
        }
        assert_eq!(
            pair.applied(),
            Vec::from_iter((0..60).filter(|it| !poisons.contains(it))),
            "{poisons:?}"
        );

        pair.client.crash();
        pair.record(bolts("61", 1));
        let (synced, failures) = pair.sync_judged(1, &judge);
        assert!(synced.failing == Some(poisons[0].to_string()) && failures <= 2);
        assert_eq!(
            (pair.applied().last(), pair.ledger().handover("shop").unwrap().held),
            (Some(&61), 0)
        );
        pair.sync();
        assert_eq!((pair.seen().effects, pair.seen().pending + pair.seen().unknown), (62, 0));
    }
}

#[test]
fn after_an_outage_the_order_holds_and_no_suspect_waits_for_good() {
    for poisons in [&[][..], &[0, 1, 2]] {
        let mut pair =
            if poisons.is_empty() { Pair::with_keys(0..40) } else { Pair::with_subjects(0..40) };
        for _ in 0..5 {
            let (synced, failures) =
                pair.sync_judged(8, &|_| Some(TransportError::unanswered("502")));
            assert!(synced.stopped.is_some() && failures <= 24);
        }
        let judge = |batch: &[Outgoing<Work>]| {
            batch
                .iter()
                .any(|it| poisons.contains(&it.id.key().parse().unwrap()))
                .then(|| TransportError::unanswered("500"))
        };
        for _ in 0..=poisons.len() {
            let _judged_by_what_is_applied = pair.sync_judged(8, &judge);
        }
        let mut applied = pair.applied();
        applied.sort_by_key(|&it| if poisons.is_empty() { 0 } else { it });
        assert_eq!(applied, Vec::from_iter(poisons.len()..40));
    }
}

#[test]
fn a_chain_that_was_recorded_child_first_goes_in_full_batches() {
    let mut pair = Pair::new();
    (1..600)
        .rev()
        .for_each(|n: usize| pair.record(bolts(&n.to_string(), 1).after((n - 1).to_string())));
    pair.record(bolts("0", 1));
    assert_eq!((pair.sync().len(), pair.applied()), (3, Vec::from_iter(0..600)));
}
