//! The relay with a sink that takes batches.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use counterfoil::{Backoff, BatchOutcome, Effect, Failure, Relay};

use crate::support::{MILLISECOND, MINUTE, Shop};

/// Its lanes are numbered, and each has the bodies `LANE/0` and on.
fn backlog(lanes: usize, each: usize) -> Shop {
    let (shop, lanes) = (Shop::new(), Vec::from_iter((0..lanes).map(|lane| lane.to_string())));
    for round in 0..each {
        let bodies = Vec::from_iter(lanes.iter().map(|lane| format!("{lane}/{round}")));
        let effects = lanes.iter().zip(&bodies).map(|(lane, body)| (&**lane, &**body));
        shop.emit(&round.to_string(), &Vec::from_iter(effects));
    }
    shop
}

fn relay(shop: &Shop) -> Relay {
    Relay::new(&shop.store).backoff(Backoff::new(MILLISECOND, 4 * MILLISECOND))
}

fn bodies(effects: &[Effect]) -> Vec<String> {
    effects.iter().map(|effect| String::from_utf8(effect.body().to_vec()).unwrap()).collect()
}

/// Runs a relay until `judge` has taken `count` different effects and `parked` are parked. Returns the requests.
fn deliver(
    relay: Relay,
    size: usize,
    (count, parked): (usize, usize),
    judge: impl Fn(&[String]) -> BatchOutcome + Send + Sync + 'static,
) -> Vec<Vec<String>> {
    let ((taken, news), requests) = (channel(), Arc::<Mutex<Vec<_>>>::default());
    let (log, parking) = (requests.clone(), taken.clone());
    let relay = relay
        .on_failure(move |effect, _| effect.parked().iter().for_each(|_| drop(parking.send(None))));
    let running = relay.spawn_batches(size, move |effects: &[Effect]| {
        log.lock().unwrap().push(bodies(effects));
        let answers = judge(&bodies(effects))?;
        let accepted =
            answers.iter().zip(bodies(effects)).filter(|_| answers.len() == effects.len());
        accepted.filter(|it| it.0.is_ok()).for_each(|(_, body)| drop(taken.send(Some(body))));
        Ok(answers)
    });
    let (mut seen, mut parkings) = (BTreeSet::new(), 0);
    while (seen.len(), parkings) != (count, parked) {
        match news.recv_timeout(MINUTE).unwrap() {
            Some(body) => _ = seen.insert(body),
            None => parkings += 1,
        }
    }
    running.unwrap().stop().unwrap();
    std::mem::take(&mut requests.lock().unwrap())
}

fn take_all(bodies: &[String]) -> BatchOutcome {
    Ok(vec![Ok(()); bodies.len()])
}

#[test]
fn a_backlog_goes_in_few_requests_with_one_effect_of_each_lane() {
    let shop = backlog(1000, 5);
    let requests = deliver(relay(&shop), 100, (5000, 0), take_all);
    assert_eq!((requests.concat().len(), shop.outbox()), (5000, vec![]));
    assert!(requests.len() <= 100, "{}", requests.len());
    for request in &requests {
        let lanes = BTreeSet::from_iter(request.iter().map(|body| body.split('/').next()));
        assert!(request.len() <= 100 && lanes.len() == request.len());
    }
}

#[test]
fn some_effects_fail_and_the_others_are_confirmed() {
    let shop = backlog(20, 3);
    let judge = |body: &String| if body == "7/1" { Err(Failure::refused("no")) } else { Ok(()) };
    let requests =
        deliver(relay(&shop), 500, (58, 1), move |it| Ok(it.iter().map(judge).collect()));
    assert_eq!((requests.concat().len(), shop.outbox()), (59, vec!["7/1".into(), "7/2".into()]));
}

#[test]
fn a_request_that_is_refused_as_a_whole_parks_only_the_effect_at_fault() {
    for (lanes, each, per_lane, left) in [(200, 2, 1, 1), (1, 200, 500, 199), (20, 20, 8, 19)] {
        let (shop, poison) = (backlog(lanes, each), format!("{}/1", lanes / 2));
        let wanted = Some(poison.clone());
        let judge = move |bodies: &[String]| match bodies.contains(&poison) {
            true => Err(Failure::refused("400")),
            false => take_all(bodies),
        };
        let requests =
            deliver(relay(&shop).effects_per_lane(per_lane), 500, (lanes * each - left, 1), judge);
        let parked = Vec::from_iter(shop.store.parked_effects().unwrap().map(Result::unwrap));
        assert_eq!((bodies(&parked).pop(), parked.len(), shop.outbox().len()), (wanted, 1, left));
        assert!(requests.len() < 60, "{} requests", requests.len());
    }
}

#[test]
fn what_follows_a_failure_in_its_lane_is_sent_again() {
    let (shop, has_failed) = (backlog(1, 3), Mutex::new(false));
    let requests =
        deliver(
            relay(&shop).effects_per_lane(3),
            10,
            (3, 0),
            move |bodies| match std::mem::replace(&mut *has_failed.lock().unwrap(), true) {
                false => Ok(vec![Ok(()), Err(Failure::later("busy")), Ok(())]),
                true => take_all(bodies),
            },
        );
    assert_eq!(requests, [&["0/0", "0/1", "0/2"][..], &["0/1", "0/2"]]);
}

#[test]
fn a_panic_or_too_few_answers_confirm_nothing() {
    let (shop, calls) = (backlog(4, 1), Mutex::new(0..));
    let requests = deliver(relay(&shop).concurrency(1), 10, (4, 0), move |bodies| {
        let call = calls.lock().unwrap().next();
        match call {
            Some(0) => take_all(&bodies[1..]),
            Some(1) => std::panic::resume_unwind(Box::new(())),
            _ => take_all(bodies),
        }
    });
    assert_eq!((requests.concat().len(), shop.outbox()), (4 + 2 + 4, vec![]));
}

#[tokio::test]
async fn an_async_sink_takes_batches() {
    let (shop, (taken, mut requests)) = (backlog(30, 1), tokio::sync::mpsc::unbounded_channel());
    let sink = move |effects: Vec<Effect>| {
        taken.send(effects.len()).unwrap();
        async move { Ok(vec![Ok(()); effects.len()]) }
    };
    let shutdown = async move { assert_eq!(requests.recv().await, Some(30)) };
    tokio::spawn(relay(&shop).run_batches(50, sink, shutdown)).await.unwrap().unwrap();
    assert_eq!(shop.outbox(), [""; 0]);
}
