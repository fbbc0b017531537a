//! A daemon that forks with its store open. It is a program of its own, since a child would inherit the
//! files and locks of any other test that was running.
#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use counterfoil::{
    Condition, Effect, Error, FileProblem, Operation, OperationId, Outcome, Relay, Store,
};
use fork::Fork;

fn operation(key: &str) -> Operation<'static, ()> {
    Operation::new(OperationId::new("s", key).unwrap(), "k", ())
}

fn send(store: &Store, key: &str) -> counterfoil::Result<bool> {
    Ok(store.execute(operation(key), |_| Ok(Outcome::Accepted(())))?.is_replay())
}

#[test]
fn the_childs_calls_fail_and_its_end_leaves_the_parents_store_alone() {
    let directory = tempfile::tempdir().unwrap();
    let (path, verdict) = (directory.path().join("store"), directory.path().join("verdict"));
    let store = Store::open(&path).unwrap();
    let relay = Relay::new(&store).spawn(|_: &Effect| Ok(())).unwrap();
    send(&store, "before").unwrap();

    let Fork::Parent(child) = fork::fork().unwrap() else {
        let checked = catch_unwind(AssertUnwindSafe(move || {
            let pending = store.execute_async(operation("shared"), |_| Ok(Outcome::Accepted(())));
            let answers = [
                send(&store, "shared").map(drop),
                send(&store, "before").map(drop),
                futures_executor::block_on(pending).map(drop),
                store.write(|_| Ok(())),
                store.snapshot().map(drop),
                store.generate_key().map(drop),
                relay.stop(),
                store.close(),
            ];
            assert!(answers.iter().all(|answer| matches!(answer, Err(Error::Forked))));
            assert_eq!(store.health().condition, Condition::Halted);
        }));
        let _the_parent_checks = std::fs::write(verdict, format!("{}", checked.is_ok()));
        std::process::exit(0);
    };
    fork::waitpid(child).unwrap();
    assert_eq!(std::fs::read_to_string(verdict).unwrap(), "true");

    assert!(matches!(
        Store::open(&path),
        Err(Error::UnusableFile { reason: FileProblem::Locked, .. })
    ));
    assert!(!send(&store, "shared").unwrap());
    relay.stop().and_then(|()| store.close()).unwrap();
    let reopened = Store::open(&path).unwrap();
    assert!(send(&reopened, "before").unwrap() && send(&reopened, "shared").unwrap());
}
