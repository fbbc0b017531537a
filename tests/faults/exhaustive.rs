//! One short history, with every fault at every call.

use anyhow::{Context, Result, ensure};
use counterfoil::{CommitMode, Compaction, Verdict};

use crate::daemon::{Action, Daemon, HOUR, Request, START, dated_key};
use crate::disk::Fault;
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

/// Runs the history until a fault stops it.
fn run(mode: CommitMode, fault: Option<(u64, Fault)>) -> Result<Daemon> {
    let mut daemon = Daemon::new(fault.map_or(0, |(call, _)| call), mode, 4);
    daemon.disk.world().armed = fault;
    for action in history() {
        if !daemon.act(&action)? {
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
    let mut daemon = run(CommitMode::OnePhase, None).unwrap();
    let stats = daemon.open().unwrap().stats().unwrap();
    assert_eq!(
        (stats.compact.count, stats.tombstones.count, stats.forgotten, stats.revision.get()),
        (1, 6, 4, 9)
    );
}

#[test]
fn every_fault_at_every_call() {
    let modes = [CommitMode::OnePhase, CommitMode::TwoPhase, CommitMode::QuickRecovery];
    for &mode in scale(&modes[..1], &modes) {
        let calls = run(mode, None).unwrap().disk.world().calls;
        for fault in Fault::ALL {
            for call in 0..calls {
                let checked =
                    run(mode, Some((call, fault))).and_then(|mut daemon| recover(&mut daemon));
                checked.with_context(|| format!("{mode:?}: {fault:?} at call {call}")).unwrap();
            }
        }
        println!("{mode:?}: {} faults at each of {calls} calls", Fault::ALL.len());
    }
}

#[test]
fn a_power_cut_at_every_call_of_every_recovery() {
    let calls = run(CommitMode::OnePhase, None).unwrap().disk.world().calls;
    let mut pairs = 0;
    for first in (0..calls).step_by(scale(17, 1)) {
        let crashed = run(CommitMode::OnePhase, Some((first, Fault::PowerCut))).unwrap();
        for second in 0.. {
            let mut daemon = crashed.fork();
            daemon.disk.arm(second, Fault::PowerCut);
            let context =
                || format!("power cuts at call {first} and at call {second} of its recovery");
            if daemon.act(&Action::Wait(std::time::Duration::ZERO)).with_context(context).unwrap() {
                break;
            }
            // The first open after the second cut may be one that verifies, or one that does not.
            daemon.fork().finish().with_context(context).unwrap();
            recover(&mut daemon).with_context(context).unwrap();
            pairs += 1;
        }
    }
    println!("{pairs} power cuts during recovery");
}
