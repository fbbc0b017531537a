//! The relay that a program polls.

use std::io::Read;
use std::os::fd::AsFd;

use counterfoil::{Backoff, Delivery, Error, Failure, PolledRelay, Relay};

use crate::support::{MILLISECOND, Shop, assert_matches};

fn start(shop: &Shop) -> PolledRelay {
    let relay = Relay::new(&shop.store).backoff(Backoff::new(MILLISECOND, 4 * MILLISECOND));
    relay.concurrency(2).spawn_polled().unwrap()
}

fn next(relay: &PolledRelay) -> Delivery {
    loop {
        match relay.take().unwrap() {
            Some(delivery) => return delivery,
            None => std::thread::yield_now(),
        }
    }
}

#[test]
fn each_lane_is_delivered_in_order_whatever_becomes_of_its_attempts() {
    let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(1));
    let lanes = ["a", "b", "c"];
    for number in (0..100).map(|number| number.to_string()) {
        shop.emit(&number, &lanes.map(|lane| (lane, &*number)));
    }
    let (mut relay, mut delivered) = (start(&shop), [0; 3]);
    while delivered != [100; 3] {
        let delivery = next(&relay);
        let lane = lanes.iter().position(|&lane| lane == delivery.effect().lane()).unwrap();
        assert_eq!(delivery.effect().body(), delivered[lane].to_string().as_bytes());
        match random.u32(..20) {
            0 => drop(delivery),
            1 => delivery.finish(Err(Failure::unreachable("down"))),
            // An answer that comes after the stop counts for nothing.
            2 => {
                relay.stop().unwrap();
                relay = start(&shop);
                delivery.finish(Ok(()));
            }
            _ => {
                delivery.finish(Ok(()));
                delivered[lane] += 1;
            }
        }
    }
    relay.stop().unwrap();
    assert_matches!(relay.take(), Err(Error::Closed));
    assert_eq!(shop.outbox(), [""; 0]);
}

#[test]
fn no_more_effects_are_out_than_its_concurrency() {
    let shop = Shop::new();
    shop.emit("a", &[("one", "1"), ("two", "2"), ("three", "3")]);
    let relay = start(&shop);
    let (first, _second) = (next(&relay), next(&relay));
    assert!(relay.take().unwrap().is_none());
    let mut descriptor = std::fs::File::from(relay.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(descriptor.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    first.finish(Ok(()));
    next(&relay).finish(Ok(()));
    assert_matches!(shop.store.write(|_| Ok(relay.stop())), Ok(Err(Error::Reentrant)));
    drop(relay);
    assert_eq!(shop.outbox().len(), 1);
}

#[test]
fn an_effect_that_is_dropped_while_it_is_due_is_not_handed_out() {
    let shop = Shop::new();
    let ids = shop.emit("a", &[("one", "dropped"), ("one", "kept")]);
    let relay = start(&shop);
    // Reading the descriptor is how this test, which has no `poll`, sees that an effect is due.
    let mut descriptor = std::fs::File::from(relay.as_fd().try_clone_to_owned().unwrap());
    while descriptor.read(&mut [0]).is_err() {
        std::thread::yield_now();
    }
    shop.store.drop_effect(&shop.store.effect(ids[0]).unwrap().unwrap()).unwrap();
    assert_eq!(next(&relay).effect().body(), b"kept");
}
