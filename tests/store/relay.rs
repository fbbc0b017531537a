//! The relay, on real threads. Its sinks report each attempt, so no test has to sleep.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Barrier, Mutex};

use counterfoil::{Backoff, Effect, Error, Failure, Relay, RunningRelay};
use futures_util::FutureExt;

use crate::support::{MILLISECOND, MINUTE, Shop, YEAR_1970, assert_matches};

fn body(effect: &Effect) -> String {
    String::from_utf8(effect.body().to_vec()).unwrap()
}

struct Running {
    relay: RunningRelay,
    /// Each body that was delivered, or that failed with a `!` before it.
    attempts: Receiver<String>,
}

impl Running {
    fn start(
        shop: &Shop,
        judge: impl Fn(&Effect) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        let (delivered, attempts) = channel();
        let failed = delivered.clone();
        let relay = Relay::new(&shop.store)
            .backoff(Backoff::new(MILLISECOND, 4 * MILLISECOND))
            .on_failure(move |effect, _| drop(failed.send(format!("!{}", body(effect)))))
            .spawn(move |effect: &Effect| {
                judge(effect).inspect(|()| drop(delivered.send(body(effect))))
            });
        Self { relay: relay.unwrap(), attempts }
    }

    fn next(&self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.attempts.recv_timeout(MINUTE).unwrap()).collect()
    }

    /// Returns the attempts that have not been looked at.
    fn stop(self) -> Vec<String> {
        self.relay.stop().unwrap();
        self.attempts.try_iter().collect()
    }
}

#[test]
fn a_refused_effect_is_parked_and_holds_up_only_its_lane() {
    let mut shop = Shop::new();
    let running =
        Running::start(
            &shop,
            |it| if it.body() == b"A" { Err(Failure::refused("no")) } else { Ok(()) },
        );
    shop.emit("a", &[("one", "A")]);
    assert_eq!(running.next(1), ["!A"]);
    shop.emit("b", &[("one", "B")]);
    shop.emit("c", &[("two", "C")]);
    assert_eq!(running.next(1), ["C"]);
    assert_eq!((running.stop(), shop.outbox()), (vec![], vec!["A".into(), "B".into()]));

    shop.reopen();
    let running = Running::start(&shop, |_| Ok(()));
    shop.emit("d", &[("two", "D")]);
    assert_eq!(running.next(1), ["D"]);
    let parked = shop.store.lanes().unwrap().next().unwrap().unwrap();
    assert_eq!(parked.parked(), Some("no"));
    shop.store.retry_effect(&parked).unwrap();
    assert_eq!(running.next(2), ["A", "B"]);
    assert_eq!((running.stop(), shop.outbox()), (vec![], vec![]));
}

#[test]
fn dropping_a_parked_effect_lets_its_lane_go_on() {
    let shop = Shop::new();
    shop.emit("a", &[("one", "A"), ("one", "B")]);
    let running =
        Running::start(
            &shop,
            |it| if it.body() == b"A" { Err(Failure::refused("no")) } else { Ok(()) },
        );
    assert_eq!(running.next(1), ["!A"]);
    shop.store.confirm_effects(&[shop.store.lanes().unwrap().next().unwrap().unwrap()]).unwrap();
    assert_eq!(running.next(1), ["B"]);
}

#[test]
fn a_clock_that_is_set_back_does_not_reorder_a_lane() {
    let mut shop = Shop::new();
    shop.emit("z", &[("lane", "1")]);
    assert_eq!(Running::start(&shop, |_| Err(Failure::unreachable("down"))).next(1), ["!1"]);
    shop.reopen_at(YEAR_1970);
    shop.emit("a", &[("lane", "2")]);
    assert_eq!(Running::start(&shop, |_| Ok(())).next(2), ["1", "2"]);
}

#[test]
fn a_timer_retries_a_failure_or_a_panic_though_nothing_else_is_written() {
    let (shop, attempts) = (Shop::new(), AtomicU32::new(0));
    shop.emit("a", &[("lane", "A")]);
    let running = Running::start(&shop, move |_| match attempts.fetch_add(1, SeqCst) {
        0 => Err(Failure::unreachable("down")),
        1 => Err(Failure::later("slow")),
        2 => std::panic::resume_unwind(Box::new(())),
        _ => Ok(()),
    });
    assert_eq!(running.next(4), ["!A", "!A", "!A", "A"]);
    assert_eq!((running.stop(), shop.outbox()), (vec![], vec![]));
}

#[test]
fn lanes_are_delivered_side_by_side() {
    let (shop, all_under_way) = (Shop::new(), Barrier::new(4));
    shop.emit("k", &["a", "b", "c", "d"].map(|lane| (lane, "x")));
    let running = Running::start(&shop, move |_| {
        all_under_way.wait();
        Ok(())
    });
    assert_eq!(running.next(4), ["x"; 4]);
}

#[test]
fn more_lanes_than_it_keeps_in_memory_all_arrive_once_and_are_confirmed_in_groups() {
    let shop = Shop::new();
    let lanes: Vec<_> = (0..12_000).map(|lane| lane.to_string()).collect();
    let effects: Vec<_> = lanes.iter().map(|lane| (&**lane, &**lane)).collect();
    shop.emit("before", &effects[..6000]);
    let running = Running::start(&shop, |_| Ok(()));
    shop.emit("meanwhile", &effects[6000..]);
    let mut arrived = running.next(lanes.len());
    arrived.sort_by_key(|lane| lane.parse::<u32>().unwrap());
    assert_eq!((running.stop(), shop.outbox()), (vec![], vec![]));
    assert!(arrived == lanes && shop.store.counters().upkeep_commits < 6000);
}

#[test]
fn through_failures_lost_answers_and_restarts_each_lane_arrives_in_order() {
    let (mut shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(1));
    let (sender, received) = channel();
    let (mut emitted, mut arrived) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    let mut bodies = HashMap::new();
    for round in 0..20 {
        let (sender, faults) = (sender.clone(), Mutex::new(random.fork()));
        let running = Running::start(&shop, move |effect| {
            let fault = faults.lock().unwrap().u8(..8);
            if fault > 1 {
                sender.send(effect.clone()).unwrap();
            }
            [Failure::unreachable("down"), Failure::later("busy"), Failure::later("lost")]
                .into_iter()
                .nth(fault.into())
                .map_or(Ok(()), Err)
        });
        for serial in 0..30 {
            let (lane, key) = (random.u8(..5).to_string(), format!("{round}-{serial}"));
            let ids = shop.emit(&key, &[(&lane, &key)]);
            emitted.entry(lane).or_default().push((ids[0], key));
        }
        while round == 19 && bodies.len() < 600 {
            let effect = received.recv_timeout(MINUTE).unwrap();
            match bodies.insert(effect.id(), body(&effect)) {
                None => arrived
                    .entry(effect.lane().to_owned())
                    .or_default()
                    .push((effect.id(), body(&effect))),
                Some(earlier) => assert_eq!(earlier, body(&effect)),
            }
        }
        running.stop();
        shop.reopen();
    }
    assert_eq!(arrived, emitted);
}

#[test]
fn an_async_relay_delivers_and_confirms_before_it_ends() {
    let (shop, (sender, received)) = (Shop::new(), channel());
    let (stop, stopped) = futures_channel::oneshot::channel::<()>();
    let sink =
        move |effect| std::future::ready(sender.send(body(&effect)).map_err(Failure::unreachable));
    let relay = Relay::new(&shop.store).run(sink, stopped.map(drop));
    let thread = std::thread::spawn(|| futures_executor::block_on(relay));
    shop.emit("k", &[("lane", "1"), ("lane", "2")]);
    assert_eq!([(); 2].map(|()| received.recv_timeout(MINUTE).unwrap()), ["1", "2"]);
    drop(stop);
    thread.join().unwrap().unwrap();
    assert_eq!(shop.outbox(), [""; 0]);
}

#[test]
fn a_store_has_one_relay_which_ends_when_it_closes() {
    let store = counterfoil::Store::open_in_memory().unwrap();
    let spawn = || Relay::new(&store).spawn(|_: &Effect| Ok(()));
    let first = spawn().unwrap();
    assert_matches!(spawn(), Err(Error::Invalid { .. }));
    first.stop().unwrap();
    let second = spawn().unwrap();
    store.close().unwrap();
    assert_matches!(second.stop(), Err(Error::Closed));
}

#[test]
fn a_failing_effect_shows_its_attempts_without_a_write_for_each_and_can_be_dropped() {
    let mut shop = Shop::new();
    shop.emit("a", &[("one", "A"), ("one", "B")]);
    let judge =
        |it: &Effect| if it.body() == b"A" { Err(Failure::ambiguous("500 Oops")) } else { Ok(()) };
    let (commits, running) = (shop.store.counters().commits, Running::start(&shop, judge));
    let attempts = running.next(40).len() + running.stop().len();
    assert!(shop.store.counters().commits - commits < 10);

    shop.reopen();
    let first = shop.store.lanes().unwrap().next().unwrap().unwrap();
    assert_eq!(
        (first.attempts() as usize, first.last_error(), first.parked()),
        (attempts, Some("500 Oops"), None)
    );
    let running = Running::start(&shop, judge);
    assert_eq!(running.next(1), ["!A"]);
    assert!(shop.store.lanes().unwrap().next().unwrap().unwrap().attempts() as usize > attempts);
    shop.store.drop_effect(&first).unwrap();
    while running.next(1) != ["B"] {}
    running.stop();
    assert!(shop.outbox().is_empty());
}

#[test]
fn a_limit_on_attempts_or_age_parks_an_effect_unless_the_receiver_is_unreachable() {
    type Limit = fn(Relay) -> Relay;
    for (limit, parked_at) in
        [(|it: Relay| it.park_after_attempts(3)) as Limit, |it| it.park_after(MINUTE)]
            .into_iter()
            .zip([5, 7])
    {
        let (shop, (tell, told)) = (Shop::new(), channel());
        shop.emit("a", &[("one", "A")]);
        let clock = shop.clock.clone();
        let relay = limit(Relay::new(&shop.store)).backoff(Backoff::new(MILLISECOND, MILLISECOND));
        let relay = relay
            .on_failure(move |it, _| tell.send((it.attempts(), it.parked().is_some())).unwrap());
        let _running = relay.spawn(move |it: &Effect| {
            clock.advance(MINUTE / 6);
            Err(if it.attempts() < 4 {
                Failure::unreachable("down")
            } else {
                Failure::later("busy")
            })
        });
        assert_eq!(told.iter().find(|it| it.1), Some((parked_at, true)));
    }
}

#[test]
fn a_receiver_that_refuses_everything_for_a_while_parks_nothing() {
    let (shop, attempts) = (Shop::new(), AtomicU32::new(0));
    for n in 0..50 {
        shop.emit(&n.to_string(), &[(&n.to_string(), "A")]);
    }
    let running = Running::start(&shop, move |_| match attempts.fetch_add(1, SeqCst) {
        ..150 => Err(Failure::ambiguous_refusal("403")),
        _ => Ok(()),
    });
    assert_eq!(running.next(200).iter().filter(|it| *it == "A").count(), 50);
    assert_eq!((running.stop(), shop.outbox()), (vec![], vec![]));
}
