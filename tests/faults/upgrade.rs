//! Faults while a store's format is raised.

use counterfoil::testing::Fault;
use counterfoil::{Format, Verdict};

use crate::daemon::{Action, HOUR, Request};
use crate::exhaustive::{cut_twice, fail_every_call, requests, run};
use crate::scale;
use crate::setup::FORMAT_1;

const BEFORE_THE_UPGRADE: usize = 6;

fn history() -> Vec<Action> {
    vec![
        Action::SetPolicy(2 * HOUR),
        Action::Send(requests()),
        Action::Wait(5 * HOUR),
        Action::Sweep,
        Action::AskForUpgrade,
        Action::Close,
        Action::Send(vec![Request::new("after", Verdict::Accepted)]),
    ]
}

#[test]
fn every_fault_at_every_call() {
    fail_every_call(&history(), FORMAT_1, scale(&[Fault::Error, Fault::Kill][..], Fault::ALL), 250);
}

#[test]
fn a_second_power_cut_at_every_call_after_one_at_each_step() {
    let calls = |history| run(history, FORMAT_1, None).unwrap().disk.world().calls;
    let history = history();
    let upgrade = calls(&history[..BEFORE_THE_UPGRADE])..calls(&history);
    assert!(cut_twice(&history, FORMAT_1, upgrade.step_by(scale(23, 1))) >= scale(500, 10_000));
}

#[test]
fn a_store_with_no_room_for_the_copy_opens_in_its_old_format_and_is_raised_later() {
    let mut daemon = run(&history()[..BEFORE_THE_UPGRADE], FORMAT_1, None).unwrap();
    daemon.disk.world().set_free_bytes(Some(0));
    let store = daemon.open().unwrap();
    let epoch = store.snapshot().unwrap().epoch();
    assert_eq!(store.format().unwrap(), Format::V1);
    assert!(store.recovery().upgrade_error.is_some());

    daemon.disk.world().set_free_bytes(None);
    daemon.finish().unwrap();
    let store = daemon.open().unwrap();
    assert_eq!((store.format().unwrap(), store.snapshot().unwrap().epoch()), (Format::V2, epoch));
}
