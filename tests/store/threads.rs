//! Many callers at once, blocking and asynchronous.

use std::pin::pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Barrier, Mutex};
use std::task::{Context, Waker};
use std::thread;

use counterfoil::{Error, Limits, Outcome, Pending, Reply, Retry, Status, Store};
use futures_executor::block_on;

use crate::support::{Shop, adjust, adjustment, assert_matches};

fn add_async(store: &Store, key: &str, delta: i64) -> Pending<Reply<i64>> {
    store.execute_async(adjustment(key, delta), move |tx| adjust(tx, delta))
}

/// Starts an operation whose handler is running on return, and ends when the sender is dropped.
fn hold(store: &Store, key: &str) -> (Pending<Reply<i64>>, Sender<()>) {
    let ((running, is_running), (release, released)) = (channel(), channel());
    let pending = store.execute_async(adjustment(key, 1), move |tx| {
        running.send(())?;
        released.recv().unwrap_err();
        adjust(tx, 1)
    });
    is_running.recv().unwrap();
    (pending, release)
}

#[test]
fn sixty_four_threads_race_on_one_id() {
    let (shop, start) = (Shop::new(), Barrier::new(64));
    let replies = Mutex::new(vec![Vec::new(); 20]);
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                for round in 0..20 {
                    start.wait();
                    let reply = shop.adjust(&format!("race-{round}"), 1);
                    replies.lock().unwrap()[round].push(reply);
                }
            });
        }
    });
    for replies in replies.into_inner().unwrap() {
        let replies: Vec<_> = replies.into_iter().map(Result::unwrap).collect();
        assert_eq!(replies.iter().filter(|reply| !reply.is_replay()).count(), 1);
        assert_eq!(
            replies.iter().filter(|reply| reply.receipt() == replies[0].receipt()).count(),
            64
        );
    }
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (20, 20, 20));
}

#[test]
fn a_duplicate_and_a_mismatch_during_the_original_wait_for_it() {
    let shop = Shop::new();
    let (original, release) = hold(&shop.store, "a");
    let (duplicate, mismatch) = (add_async(&shop.store, "a", 1), add_async(&shop.store, "a", 2));
    assert_matches!(shop.status("a"), Status::NotSeen { .. });
    let blocking = thread::scope(|scope| {
        let blocking = scope.spawn(|| shop.adjust("a", 1));
        drop(release);
        blocking.join().unwrap()
    });

    let original = block_on(original).unwrap();
    assert_matches!(block_on(mismatch), Err(Error::Mismatch));
    for duplicate in [block_on(duplicate), blocking, shop.adjust("a", 1)].map(Result::unwrap) {
        assert_eq!((duplicate.receipt(), duplicate.is_replay()), (original.receipt(), true));
    }
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (0, 1, 1));
}

#[test]
fn a_replay_does_not_wait_for_the_writer() {
    let shop = Shop::new();
    shop.adjust("earlier", 1).unwrap();
    let (held, release) = hold(&shop.store, "a");
    assert!(shop.adjust("earlier", 1).unwrap().is_replay());
    drop(release);
    block_on(held).unwrap();
}

#[test]
fn what_arrives_during_one_commit_shares_the_next() {
    let shop = Shop::new();
    let (first, release) = hold(&shop.store, "first");
    let rest: Vec<_> = (0..50).map(|n| add_async(&shop.store, &n.to_string(), 1)).collect();
    drop(release);
    for (pending, bolts) in [first].into_iter().chain(rest).zip(1..) {
        assert_eq!(block_on(pending).unwrap().outcome(), &Outcome::Accepted(bolts));
    }
    let counters = shop.store.counters();
    // The first joins them if the other thread was waiting for it.
    assert!([(2, 50), (1, 51)].contains(&(counters.commits, counters.largest_group)));
}

#[test]
fn a_future_may_be_dropped_at_any_point() {
    let shop = Shop::new();
    let (running, release) = hold(&shop.store, "running");
    drop((running, add_async(&shop.store, "unpolled", 1)));
    assert!(
        pin!(add_async(&shop.store, "polled", 1))
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    let answered = add_async(&shop.store, "answered", 1);
    drop(release);
    block_on(add_async(&shop.store, "last", 1)).unwrap();
    drop(answered);

    for key in ["running", "unpolled", "polled", "answered"] {
        assert!(shop.adjust(key, 1).unwrap().is_replay());
    }
    assert_eq!((shop.receipts(), shop.bolts()), (5, 5));
}

#[test]
fn a_full_queue_says_overloaded_and_recovers() {
    let mut limits = Limits::default();
    limits.queued_operations = 3;
    let shop = Shop::with(|options| options.limits(limits));
    let (held, release) = hold(&shop.store, "a");
    let batch = shop
        .store
        .execute_batch_async([adjustment("b", 1), adjustment("c", 1)], |_, tx| adjust(tx, 1));

    let error = block_on(add_async(&shop.store, "d", 1)).unwrap_err();
    assert_matches!((&error, error.retry()), (Error::Overloaded, Retry::Later));
    drop(release);
    block_on(held).unwrap();
    assert_eq!(block_on(batch).unwrap().into_iter().flatten().count(), 2);
    assert_eq!(block_on(add_async(&shop.store, "d", 1)).unwrap().outcome(), &Outcome::Accepted(4));
}

#[test]
fn a_handler_may_own_the_last_handle() {
    let store = Store::open_in_memory().unwrap();
    let (held, release) = hold(&store, "a");
    let owned = store.clone();
    let pending = store.execute_async(adjustment("b", 1), move |tx| {
        drop(owned);
        adjust(tx, 1)
    });
    drop((store, release));
    block_on(held).unwrap();
    assert_eq!(block_on(pending).unwrap().outcome(), &Outcome::Accepted(2));
}

#[test]
fn a_close_in_mid_flight_leaves_no_caller_hanging() {
    for round in 0..10 {
        let mut shop = Shop::new();
        let (answered, (progress, made_progress)) = (Mutex::new(Vec::new()), channel());
        thread::scope(|scope| {
            for caller in 0..24 {
                let (store, answered, progress) = (&shop.store, &answered, progress.clone());
                scope.spawn(move || {
                    for n in 0.. {
                        let key = format!("{caller}-{n}");
                        let answer = match (caller + n) % 3 {
                            0 => store.execute(adjustment(&key, 1), |tx| adjust(tx, 1)),
                            1 => block_on(add_async(store, &key, 1)),
                            _ => {
                                drop(add_async(store, &key, 1));
                                continue;
                            }
                        };
                        match answer {
                            Ok(reply) => answered.lock().unwrap().push(reply),
                            Err(error) => return assert_matches!(error, Error::Closed),
                        }
                        progress.send(()).unwrap();
                    }
                });
            }
            made_progress.iter().take(20 * round).for_each(drop);
            scope.spawn(|| shop.store.close().unwrap());
            shop.store.close().unwrap();
        });

        shop.reopen();
        for reply in answered.into_inner().unwrap() {
            assert_eq!(
                shop.adjust(reply.receipt().id().key(), 1).unwrap().receipt(),
                reply.receipt()
            );
        }
        assert_eq!((shop.runs(), shop.bolts() as u64), (0, shop.receipts()));
    }
}
