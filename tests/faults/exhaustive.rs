//! One short history, with every fault at every call.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use counterfoil::testing::Fault;
use counterfoil::{Compaction, Verdict};

use crate::daemon::{Action, Daemon, HOUR, Request, START, dated_key};
use crate::scale;

fn requests() -> Vec<Request> {
    let mut requests = vec![
        Request::new("review", Verdict::NeedsReview),
        Request::new("refused", Verdict::Rejected),
    ];
    for serial in 0..4 {
        requests.push(Request::new(format!("key-{serial}"), Verdict::Accepted));
        requests.push(Request::new(dated_key(START, serial), Verdict::Accepted));
    }
    requests
}

/// Creation, a lone commit, groups, seals, each stage of retention, a pin, folds and merges, both
/// compactions, and a clean reopen.
fn history() -> Vec<Action> {
    let requests = requests();
    let resolution =
        Request { resolves: Some("review".into()), ..Request::new("fix", Verdict::Accepted) };
    vec![
        Action::SetPolicy(2 * HOUR),
        Action::Send(requests[..1].to_vec()),
        Action::Send(requests[..6].to_vec()),
        Action::Send(requests.clone()),
        Action::Wait(HOUR),
        Action::Sweep,
        Action::Compact(Compaction::InPlace),
        Action::Wait(3 * HOUR),
        Action::Close,
        Action::Send(vec![resolution]),
        Action::Wait(2 * HOUR),
        Action::Sweep,
        Action::Compact(Compaction::Rewrite),
        Action::Send(requests),
    ]
}

/// A store that fills its budget, resolves a review while it is full, and sweeps its way out.
fn history_with_a_budget() -> Vec<Action> {
    let bulk = (0..70).map(|serial| Request {
        noise: 1500,
        ..Request::new(dated_key(START, 100 + serial), Verdict::Accepted)
    });
    let resolution =
        Request { resolves: Some("review".into()), ..Request::new("fix", Verdict::Accepted) };
    vec![
        Action::SetPolicy(Duration::ZERO),
        Action::SetBudget(Some(128 << 10)),
        Action::Send(requests()[..1].to_vec()),
        Action::Send(bulk.collect()),
        Action::Send(vec![resolution]),
        Action::Wait(5 * HOUR),
        Action::Send(vec![Request::new("later", Verdict::Accepted)]),
    ]
}

/// Runs a history until a fault stops it.
fn run(history: &[Action], seed: u64, fault: Option<(u64, Fault)>) -> Result<Daemon> {
    let mut daemon = Daemon::new(seed, 4);
    daemon.disk.world().armed = fault;
    for action in history {
        if !daemon.act(action)? {
            break;
        }
    }
    Ok(daemon)
}

/// Recovers, sends everything again, and checks that too against a power cut.
fn recover(daemon: &mut Daemon) -> Result<()> {
    daemon.disk.world().armed = None;
    ensure!(daemon.act(&Action::Send(requests()))?, "the store failed with no fault");
    daemon.finish()
}

#[test]
fn the_history_reaches_every_stage() {
    let mut daemon = run(&history(), 0, None).unwrap();
    let stats = daemon.open().unwrap().stats().unwrap();
    assert_eq!(
        (stats.compact.count, stats.tombstones.count, stats.forgotten, stats.revision.get()),
        (1, 6, 4, 9)
    );
}

/// Requires the history to make at least `least_calls` calls, and each fault to strike. Each round
/// has its own seeds, so a fault leaves something else behind.
fn fail_every_call(history: &[Action], faults: &[Fault], rounds: u64, least_calls: u64) {
    let calls = run(history, 0, None).unwrap().disk.world().calls;
    assert!(calls >= least_calls, "only {calls} calls");
    for &fault in faults {
        for seed in 0..rounds * calls {
            let call = seed % calls;
            let checked = run(history, seed, Some((call, fault))).and_then(|mut daemon| {
                // A fault can outlast the history if it waits for a sync, or if this seed lays the
                // pages out so that it takes a few calls less.
                let struck = daemon.disk.world().faults == 1;
                ensure!(
                    struck || fault == Fault::SyncError || call + 20 >= calls,
                    "the fault never struck"
                );
                recover(&mut daemon)
            });
            checked.with_context(|| format!("{fault:?} at call {call}, with seed {seed}")).unwrap();
        }
    }
    println!("{rounds} rounds of {} faults at each of {calls} calls", faults.len());
}

#[test]
fn every_fault_at_every_call() {
    fail_every_call(&history(), Fault::ALL, scale(1, 9), 400);
}

#[test]
fn every_fault_at_every_call_under_a_budget() {
    let history = history_with_a_budget();
    let daemon = run(&history, 0, None).unwrap();
    // The resolution, and the operation that comes after the sweep.
    assert!(daemon.refused > 0 && daemon.resumed == 2, "{} {}", daemon.refused, daemon.resumed);
    fail_every_call(&history, scale(&[Fault::PowerCut][..], Fault::ALL), scale(1, 2), 200);
}

#[test]
fn a_power_cut_at_every_call_of_every_recovery() {
    let (history, mut pairs) = (history(), 0);
    let calls = run(&history, 0, None).unwrap().disk.world().calls;
    for seed in (0..scale(1, 2) * calls).step_by(scale(21, 1)) {
        let first = seed % calls;
        let crashed = run(&history, seed, Some((first, Fault::PowerCut))).unwrap();
        for second in 0.. {
            let mut daemon = crashed.fork();
            daemon.disk.arm(second, Fault::PowerCut);
            let context = || {
                format!(
                    "power cuts at call {first}, and {second} of its recovery, with seed {seed}"
                )
            };
            if daemon.act(&Action::Wait(Duration::ZERO)).with_context(context).unwrap() {
                break;
            }
            // The first open after the second cut may be one that verifies, or one that does not.
            daemon.fork().finish().with_context(context).unwrap();
            recover(&mut daemon).with_context(context).unwrap();
            pairs += 1;
        }
    }
    println!("{pairs} power cuts during recovery");
    assert!(pairs >= scale(1000, 40_000));
}
