//! A backlog that drains in batches, through a receiver that fails in every way and a disk that does too.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use counterfoil::testing::Fault;
use counterfoil::unstable::{self, Handle};
use counterfoil::{
    Backoff, BatchOutcome, Effect, EffectId, Failure, Operation, Options, Outcome, Relay,
};
use fastrand::Rng;

use crate::auditor::id;
use crate::scale;

const LANES: usize = 1000;

/// It takes each effect by itself, as a receiver that answers for each may.
struct Receiver {
    random: Rng,
    taken: HashSet<EffectId>,
    next: HashMap<String, u8>,
    out_of_order: usize,
}

impl Receiver {
    fn answer(&mut self, effects: &[Effect]) -> BatchOutcome {
        match self.random.u8(..40) {
            0 => return Err(Failure::unreachable("down")),
            1 => return Err(Failure::ambiguous("502")),
            _ => {}
        }
        let answers = Vec::from_iter(effects.iter().map(|effect| self.take(effect)));
        if self.random.u8(..40) == 0 {
            Err(Failure::later("the answer was lost"))
        } else {
            Ok(answers)
        }
    }

    fn take(&mut self, effect: &Effect) -> Result<(), Failure> {
        match self.random.u8(..200) {
            0 => return Err(Failure::later("409")),
            1 => return Err(Failure::ambiguous("500")),
            _ => {}
        }
        if self.taken.insert(effect.id()) {
            let next = self.next.entry(effect.lane().to_owned()).or_default();
            self.out_of_order += usize::from(effect.body() != [*next]);
            *next += 1;
        }
        Ok(())
    }
}

#[test]
fn every_effect_arrives_in_the_order_of_its_lane() {
    let (mut disk, mut random, each) = (Handle::new(1), Rng::with_seed(1), scale(20, 100));
    let (options, all) = (Options::new().journal_bytes(1 << 20), LANES * usize::from(each));
    let store = unstable::open_on(&options, disk.clone()).unwrap();
    for round in 0..each {
        let emitted = store.execute(Operation::new(id(&round.to_string()), "emit", ()), |tx| {
            (0..LANES).try_for_each(|lane| tx.emit(&lane.to_string(), [round]).map(drop))?;
            Ok(Outcome::Accepted(()))
        });
        assert!(!emitted.unwrap().is_replay());
    }
    drop(store);

    let (taken, next) = Default::default();
    let receiver =
        Arc::new(Mutex::new(Receiver { random: random.fork(), taken, next, out_of_order: 0 }));
    let mut boots = 0;
    loop {
        let store = unstable::open_on(&options, disk.clone()).unwrap();
        if store.effect_count().unwrap() == 0 {
            break;
        }
        let (left, (progress, requests)) = (store.effect_count().unwrap() as usize, channel());
        let fault = [Fault::PowerCut, Fault::Kill, Fault::SyncError][boots % 3];
        disk.arm(random.u64(..1500), fault);
        let (sink, backoff) =
            (receiver.clone(), Backoff::new(Duration::ZERO, Duration::from_millis(4)));
        let relay =
            Relay::new(&store).backoff(backoff).spawn_batches(500, move |effects: &[Effect]| {
                let answers = sink.lock().unwrap().answer(effects)?;
                let _has_ended = progress.send(answers.iter().flatten().count());
                Ok(answers)
            });
        // A relay on a dead disk sends nothing more, so the boot also ends when requests stop coming.
        let mut sent = 0;
        while sent < left.min(all / 5)
            && let Ok(count) = requests.recv_timeout(Duration::from_millis(300))
        {
            sent += count;
        }
        drop(relay);
        disk.world().cut_power();
        drop(store);
        disk.world().armed = None;
        disk.restart();
        boots += 1;
        assert!(boots < 200, "it never ends");
    }
    let receiver = receiver.lock().unwrap();
    assert_eq!((receiver.taken.len(), receiver.out_of_order), (all, 0));
    assert!(boots >= 3);
}
