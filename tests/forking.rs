//! A daemon that forks with its store open. It is a program of its own, since a child would inherit the
//! files and locks of any other test that was running.
#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use counterfoil::{
    Condition, Effect, Error, FileProblem, Operation, OperationId, Outcome, Relay, Store, Table,
};
use fork::Fork;

const STOCK: Table<u32, u32> = Table::new("stock");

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
    // The close moves the row into a page, and the reads put that page in the cache.
    let store = Store::open(&path).unwrap();
    store.write(|tx| Ok(tx.put(STOCK, 1, &7)?)).and_then(|()| store.close()).unwrap();
    let store = Store::open(&path).unwrap();
    let inherited = store.snapshot().unwrap();
    for _ in 0..3 {
        assert_eq!(inherited.get(STOCK, 1).unwrap(), Some(7));
    }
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
                inherited.get(STOCK, 1).map(drop),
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
