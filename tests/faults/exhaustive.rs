//! One short history, with every fault at every call.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use counterfoil::testing::Fault;
use counterfoil::{CommitMode, Compaction, Verdict};

use crate::daemon::{Action, Daemon, HOUR, Request, START, dated_key};
use crate::scale;
use crate::setup::{FORMAT_1, JOURNAL, Layout, Setup};

pub fn requests() -> Vec<Request> {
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
pub fn run(history: &[Action], setup: Setup, fault: Option<(u64, Fault)>) -> Result<Daemon> {
    let mut daemon = Daemon::new(fault.map_or(0, |(call, _)| call), setup, 4);
    daemon.disk.world().armed = fault;
    for action in history {
        if !daemon.act(action)? {
            break;
        }
    }
    Ok(daemon)
}

/// Recovers, sends everything again, and checks that too against a power cut.
pub fn recover(daemon: &mut Daemon) -> Result<()> {
    daemon.disk.world().armed = None;
    ensure!(daemon.act(&Action::Send(requests()))?, "the store failed with no fault");
    daemon.finish()
}

#[test]
fn the_history_reaches_every_stage() {
    for layout in Layout::ALL {
        let mut daemon = run(&history(), layout.one_phase(), None).unwrap();
        let stats = daemon.open().unwrap().stats().unwrap();
        assert_eq!(
            (stats.compact.count, stats.tombstones.count, stats.forgotten, stats.revision.get()),
            (1, 6, 4, 9)
        );
    }
}

/// Requires the history to make at least `least_calls` calls, and each fault to strike.
pub fn fail_every_call(history: &[Action], setup: Setup, faults: &[Fault], least_calls: u64) {
    let calls = run(history, setup, None).unwrap().disk.world().calls;
    assert!(calls >= least_calls, "{setup:?}: only {calls} calls");
    for &fault in faults {
        for call in 0..calls {
            let checked = run(history, setup, Some((call, fault))).and_then(|mut daemon| {
                // Only a fault that waits for a sync can outlast the history.
                let struck = daemon.disk.world().faults == 1;
                ensure!(struck || fault == Fault::SyncError, "the fault never struck");
                recover(&mut daemon)
            });
            checked.with_context(|| format!("{setup:?}: {fault:?} at call {call}")).unwrap();
        }
    }
    println!("{setup:?}: {} faults at each of {calls} calls", faults.len());
}

fn modes() -> &'static [CommitMode] {
    const MODES: &[CommitMode] =
        &[CommitMode::OnePhase, CommitMode::TwoPhase, CommitMode::QuickRecovery];
    scale(&MODES[..1], MODES)
}

#[test]
fn every_fault_at_every_call_with_a_journal() {
    for &mode in modes() {
        fail_every_call(&history(), (Layout::Journal, mode), Fault::ALL, 400);
    }
}

#[test]
fn every_fault_at_every_call_without_one() {
    for &mode in modes() {
        fail_every_call(&history(), (Layout::Format1, mode), Fault::ALL, 400);
        let faults = scale(&[Fault::PowerCut][..], Fault::ALL);
        fail_every_call(&history(), (Layout::NoJournal, mode), faults, 400);
    }
}

#[test]
fn every_fault_at_every_call_under_a_budget() {
    for setup in [JOURNAL, FORMAT_1] {
        let history = history_with_a_budget();
        let daemon = run(&history, setup, None).unwrap();
        // The resolution, and the operation that comes after the sweep.
        assert!(daemon.refused > 0 && daemon.resumed == 2, "{} {}", daemon.refused, daemon.resumed);
        fail_every_call(&history, setup, scale(&[Fault::PowerCut][..], Fault::ALL), 200);
    }
}

#[test]
fn a_power_cut_at_every_call_of_every_recovery() {
    for setup in [JOURNAL, FORMAT_1] {
        let calls = run(&history(), setup, None).unwrap().disk.world().calls;
        let pairs = cut_twice(&history(), setup, (0..calls).step_by(scale(31, 1)));
        assert!(pairs >= scale(500, 20_000));
    }
}

/// Cuts the power at each of `calls`, and again at each call of the recovery. Counts the pairs.
pub fn cut_twice(history: &[Action], setup: Setup, calls: impl Iterator<Item = u64>) -> u64 {
    let mut pairs = 0;
    for first in calls {
        let crashed = run(history, setup, Some((first, Fault::PowerCut))).unwrap();
        for second in 0.. {
            let mut daemon = crashed.fork();
            daemon.disk.arm(second, Fault::PowerCut);
            let context =
                || format!("{setup:?}: power cuts at call {first}, and {second} of its recovery");
            if daemon.act(&Action::Wait(Duration::ZERO)).with_context(context).unwrap() {
                break;
            }
            // The first open after the second cut may be one that verifies, or one that does not.
            daemon.fork().finish().with_context(context).unwrap();
            recover(&mut daemon).with_context(context).unwrap();
            pairs += 1;
        }
    }
    println!("{setup:?}: {pairs} power cuts during recovery");
    pairs
}
