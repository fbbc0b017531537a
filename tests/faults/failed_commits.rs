//! What callers see during a commit, and after one that fails.

use std::sync::mpsc::channel;

use counterfoil::testing::Fault;
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{Begun, Condition, Error, Lease, Operation, Outcome, Status, Verdict};
use futures_executor::block_on;

use crate::auditor::{EFFECTS, id};
use crate::daemon::{Daemon, HOUR, Request};
use crate::gate::{Gate, Gated, hold_next_sync};
use crate::ring::with_threads;

#[test]
fn a_disk_with_no_room_even_for_the_journal_refuses_the_whole_group_as_full() {
    let mut daemon = Daemon::new(0, 8);
    let store = daemon.open().unwrap();
    let send = |store: &counterfoil::Store, requests: &[Request]| {
        store
            .execute_batch(requests.iter().map(Request::operation), |at, tx| {
                requests[at].handle(tx)
            })
            .unwrap()
    };
    let [earlier, new] = ["earlier", "new"].map(|key| Request::new(key, Verdict::Accepted));
    send(&store, std::slice::from_ref(&earlier)).remove(0).unwrap();

    daemon.disk.arm(0, Fault::DiskFull);
    // The duplicate and the mismatch would each tell of a receipt that may not exist.
    for answer in send(&store, &[new.clone(), new.clone(), Request { payload: 1, ..new.clone() }]) {
        assert!(matches!(answer, Err(Error::Full)), "{answer:?}");
    }
    assert!(matches!(send(&store, std::slice::from_ref(&new))[0], Err(Error::Full)));
    assert_eq!(store.health().condition, Condition::Full);

    daemon.kill();
    let store = unstable::open_on(&daemon.options.verify_on_open(true), daemon.disk).unwrap();
    let replayed: Vec<_> =
        send(&store, &[earlier, new]).into_iter().map(|it| it.unwrap().is_replay()).collect();
    assert_eq!((replayed, store.snapshot().unwrap().revision().get()), (vec![true, false], 2));
}

#[test]
fn nothing_is_shown_until_the_sync_has_returned() {
    let gate = Gate::default();
    let options = with_threads();
    let store = unstable::open_on(&options, Gated(MemoryVolume::default(), gate.clone())).unwrap();
    let (is_syncing, release) = hold_next_sync(&gate);

    let send = || {
        let request = Request::new("a", Verdict::Accepted);
        store.execute_async(request.clone().operation(), move |tx| request.handle(tx))
    };
    let mut first = send();
    is_syncing.recv().unwrap();
    let mut duplicate = send();
    assert!(matches!(store.status(&id("a")), Ok(Status::NotSeen { .. })));
    assert_eq!((store.snapshot().unwrap().revision().get(), store.counters().first_seen), (0, 0));
    for pending in [&mut first, &mut duplicate] {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::Pin::new(pending).poll(&mut context).is_pending());
    }

    drop(release);
    assert_eq!(block_on(first).unwrap().receipt(), block_on(duplicate).unwrap().receipt());
}

/// The first call's sync is held until the second call's handler has run on top of it.
#[test]
fn the_next_group_runs_during_a_sync_and_fails_with_it() {
    for (fails, is_async) in [(false, false), (false, true), (true, false), (true, true)] {
        let (gate, volume) = (Gate::default(), MemoryVolume::default());
        let options = with_threads();
        let store = unstable::open_on(&options, Gated(volume.clone(), gate.clone())).unwrap();
        let [first, second] = ["first", "second"].map(|key| Request::new(key, Verdict::Accepted));
        let Ok(Begun::Claimed(held)) = store.begin(first.operation(), Lease::new(HOUR)) else {
            panic!()
        };
        let (is_syncing, release) = hold_next_sync(&gate);
        let completed = store.complete_async(&held, move |tx| first.handle(tx));
        is_syncing.recv().unwrap();

        let (ran, has_run) = channel();
        let handler = move |tx: &mut counterfoil::Transaction<'_>| {
            ran.send(tx.get(EFFECTS, 1)?)?;
            Ok(Outcome::Accepted(tx.revision().get()))
        };
        let answer = std::thread::scope(|scope| {
            let caller = scope.spawn(|| match is_async {
                true => block_on(store.execute_async(second.operation(), handler)),
                false => store.execute(second.operation(), handler),
            });
            assert_eq!(has_run.recv().unwrap().as_deref(), Some("first"));
            assert!(matches!(store.status(&id("first")), Ok(Status::Processing(_))));
            assert_eq!(store.snapshot().unwrap().get(EFFECTS, 1).unwrap(), None);
            assert!(!fails || release.send(()).is_ok());
            drop(release);
            caller.join().unwrap()
        });
        match (block_on(completed), answer) {
            (Ok(_), Ok(reply)) if !fails => assert_eq!(reply.outcome(), &Outcome::Accepted(2)),
            (Err(Error::CommitUncertain(_)), Err(Error::Recovering(_))) if fails => {}
            other => panic!("{other:?}"),
        }
        store.close().unwrap();
        let store = unstable::open_on(&options.verify_on_open(true), volume).unwrap();
        assert_eq!(matches!(store.status(&id("second")), Ok(Status::Recorded(_))), !fails);
    }
}

/// The retry finds the receipt while it is being synced, and reads it until that sync has failed.
#[test]
fn a_replay_of_a_receipt_whose_sync_fails_meanwhile_is_not_given() {
    let gate = Gate::default();
    let options = with_threads();
    let store = unstable::open_on(&options, Gated(MemoryVolume::default(), gate.clone())).unwrap();
    let (is_syncing, release) = hold_next_sync(&gate);
    let first =
        store.execute_async(Operation::new(id("a"), "kind", ()), |_| Ok(Outcome::Accepted(1_u64)));
    is_syncing.recv().unwrap();
    let (looked_up, has_looked_up) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        // The handler of "b" runs once the retry of "a" has found the receipt that is syncing.
        let retry = scope.spawn(|| {
            let operations = ["a", "b"].map(|key| Operation::new(id(key), "kind", ()));
            store.execute_batch::<u64>(operations, |at, _| {
                looked_up.send(at)?;
                Err("it adds nothing to the group".into())
            })
        });
        assert_eq!(has_looked_up.recv(), Ok(1));
        release.send(()).unwrap();
        assert!(matches!(block_on(first), Err(Error::CommitUncertain(_))));
        assert!(matches!(retry.join().unwrap().unwrap()[0], Err(Error::CommitUncertain(_))));
    });
}
