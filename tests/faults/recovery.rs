//! A store that goes on by itself after its disk has failed.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use counterfoil::testing::{Fault, SimulatedDisk};
use counterfoil::{
    Begun, Compaction, Effect, Error, Failure, Lease, ManualClock, Outcome, Relay, Retry, Status,
    Store, Sweeping, Verdict,
};
use fastrand::Rng;

use crate::auditor::{Auditor, id};
use crate::daemon::{HOUR, Request, START};
use crate::ring::smallest_ring;
use crate::{scale, seeds, with_seed};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

fn start(seed: u64) -> Result<(SimulatedDisk, ManualClock, counterfoil::Options, Store)> {
    let (disk, clock) = (SimulatedDisk::new(seed), ManualClock::new(START));
    let options = smallest_ring().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
    let options = counterfoil::unstable::with_directory_entries(options, 16);
    let store = disk.open(&options)?;
    Ok((disk, clock, options, store))
}

#[test]
fn one_handle_lasts_through_any_faults_and_every_operation_applies_once() {
    let mut recoveries = 0;
    for seed in seeds(scale(40, 2000)) {
        recoveries += with_seed("one_handle_lasts", seed, || {
            let ((disk, clock, options, store), random) = (start(seed)?, &mut Rng::with_seed(seed));
            let mut auditor = Auditor::default();
            for request in
                (0..80).map(|number| Request::new(format!("key-{number}"), Verdict::Accepted))
            {
                match random.u8(..12) {
                    0..3 => disk.fail_after(
                        random.u64(..30),
                        [Fault::Error, Fault::SyncError][random.usize(..2)],
                    ),
                    3 => disk.fail_syncs(true),
                    4 => drop(
                        store
                            .compact([Compaction::InPlace, Compaction::Rewrite][random.usize(..2)]),
                    ),
                    _ => {}
                }
                auditor.sending(&request.key, START);
                for attempt in 0.. {
                    let answer = store.execute(request.operation(), |tx| request.handle(tx));
                    auditor.answered(&request.key, &answer, START)?;
                    match answer {
                        Ok(_) => break,
                        Err(error) if error.retry() == Retry::Later && attempt < 10 => {}
                        Err(error) => bail!("{} got {error:?}", request.key),
                    }
                    clock.advance(LONGEST_WAIT);
                    if attempt == 3 {
                        disk.fail_syncs(false);
                    }
                }
            }
            disk.fail_syncs(false);
            disk.cut_power();
            let reopened = disk.open(&options.verify_on_open(true))?;
            auditor.audit(&reopened)?;
            ensure!(reopened.snapshot()?.revision().get() == 80);
            Ok(store.counters().recoveries)
        });
    }
    assert!(recoveries >= 5 * seeds(40).count() as u64);
}

#[test]
fn it_waits_longer_and_longer_and_claims_and_the_relay_stay_valid() {
    for seed in 0..5 {
        let (disk, clock, _, store) = start(seed).unwrap();
        let (sender, delivered) = channel();
        let relay = Relay::new(&store)
            .spawn(move |it: &Effect| sender.send(it.body()[0]).map_err(Failure::unreachable))
            .unwrap();
        let claimed = Request::new("claimed", Verdict::Accepted);
        let Ok(Begun::Claimed(held)) = store.begin(claimed.operation(), Lease::new(HOUR)) else {
            panic!()
        };
        let emit = |number: u8| {
            let request = Request::new(format!("emit-{number}"), Verdict::Accepted);
            store.execute(request.operation(), |tx| {
                Ok(Outcome::Accepted(tx.emit("lane", [number]).map(|_| 0)?))
            })
        };

        disk.fail_syncs(true);
        assert!(
            matches!(emit(1), Err(error @ Error::CommitUncertain(_)) if error.retry() == Retry::Later)
        );
        assert!(matches!(emit(2), Err(Error::Recovering(_))));
        disk.fail_syncs(false);
        assert!(
            matches!(store.status(&id("claimed")), Err(Error::Recovering(_))),
            "it has tried again at once"
        );
        clock.advance(LONGEST_WAIT);

        assert!(matches!(store.status(&id("claimed")), Ok(Status::Processing(_))));
        store.complete(&held, |tx| claimed.handle(tx)).unwrap();
        emit(1).and_then(|_| emit(2)).unwrap();
        assert_eq!(BTreeSet::from_iter(delivered.iter().take(2)), BTreeSet::from([1, 2]));
        relay.stop().unwrap();
        assert_eq!(
            (store.effect_count().unwrap(), store.snapshot().unwrap().revision().get()),
            (0, 3)
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_file_stays_locked_while_it_recovers_and_is_let_go_when_it_is_closed() {
    use counterfoil::{FileProblem, unstable};

    use crate::gate::{Gate, Gated, hold_next_sync};

    let (directory, gate) = (tempfile::tempdir().unwrap(), Gate::default());
    let (path, options) = (directory.path().join("store"), crate::ring::with_threads());
    let volume = Gated(unstable::file_volume(&path).unwrap(), gate.clone());
    let store = unstable::open_on(&options, volume).unwrap();
    let fail = |key| {
        let (request, (_is_syncing, release)) =
            (Request::new(key, Verdict::Accepted), hold_next_sync(&gate));
        release.send(()).unwrap();
        assert!(matches!(
            store.execute(request.operation(), |tx| request.handle(tx)),
            Err(Error::CommitUncertain(_))
        ));
    };
    let is_locked = || {
        matches!(options.open(&path), Err(Error::UnusableFile { reason: FileProblem::Locked, .. }))
    };
    let held = store.snapshot().unwrap();
    fail("a");
    assert!(is_locked() && store.snapshot().is_ok() && is_locked());
    fail("b");
    assert!(is_locked() && store.close().is_ok() && !is_locked());
    assert!(matches!(held.get(crate::auditor::EFFECTS, 1), Err(Error::Closed)));
}
