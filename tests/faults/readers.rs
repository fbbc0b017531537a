//! The tool, as a reader in another process beside a writer with a journal.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use counterfoil::{Access, Error, Options, Reply, Store, Table, Verdict, unstable};

use crate::auditor::EFFECTS;
use crate::daemon::Request;
use crate::gate::{Gate, Gated, hold_next_sync};
use crate::ring::smallest_ring;
use crate::scale;

fn revision_seen_by_the_tool(path: &Path) -> u64 {
    let mut tool = Command::new(env!("CARGO_BIN_EXE_counterfoil"));
    let output = tool.args(["stats", "--json"]).arg(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stats: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(stats["rows"]["count"], stats["revision"]);
    stats["revision"].as_u64().unwrap()
}

fn send(store: &Store, key: String) -> Result<Reply<u64>, Error> {
    let request = Request::new(key, Verdict::Accepted);
    store.execute(request.operation(), |tx| request.handle(tx))
}

#[test]
fn a_record_that_is_written_but_not_synced_is_not_seen() {
    let (directory, gate) = (tempfile::tempdir().unwrap(), Gate::default());
    let path = directory.path().join("store");
    let volume = Gated(unstable::file_volume(&path).unwrap(), gate.clone());
    let store = unstable::open_on(&crate::ring::with_threads(), volume).unwrap();
    for before in 0..3 {
        let (is_syncing, release) = hold_next_sync(&gate);
        thread::scope(|scope| {
            let caller = scope.spawn(|| send(&store, format!("key-{before}")));
            is_syncing.recv().unwrap();
            assert_eq!(revision_seen_by_the_tool(&path), before);
            drop(release);
            caller.join().unwrap().unwrap();
        });
        assert_eq!(revision_seen_by_the_tool(&path), before + 1);
    }

    // After a failed sync the record is still in the cache, and only a recovery makes it durable.
    let (_is_syncing, release) = hold_next_sync(&gate);
    release.send(()).unwrap();
    assert!(matches!(send(&store, "failed".into()), Err(Error::CommitUncertain(_))));
    let reader = Options::new().access(Access::ReadOnly).open(&path);
    assert!(matches!(
        reader,
        Err(Error::UnusableFile { reason: counterfoil::FileProblem::Locked, .. })
    ));
    assert!(send(&store, "failed".into()).unwrap().is_replay());
    assert_eq!(revision_seen_by_the_tool(&path), 4);
}

#[test]
fn at_full_load_a_reader_sees_all_that_was_answered_before_it_began() {
    for options in [smallest_ring(), Options::new().journal_bytes(1 << 20)] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store");
        let store = options.open(&path).unwrap();
        let (answered, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
        let write = |caller: u64| {
            for serial in (0..).take_while(|_| !is_done.load(SeqCst)) {
                let reply = send(&store, format!("{caller}-{serial}")).unwrap();
                answered.fetch_max(reply.receipt().revision().unwrap().get(), SeqCst);
            }
        };
        let read = || {
            for round in 0..scale(40, 400) {
                let before = answered.load(SeqCst);
                let seen = if round % 8 == 0 {
                    revision_seen_by_the_tool(&path)
                } else {
                    // Another open file locks as another process does, and starts far sooner.
                    let reader = Options::new().access(Access::ReadOnly).open(&path).unwrap();
                    let snapshot = reader.snapshot().unwrap();
                    let last = snapshot.range(EFFECTS, ..).next_back().map(|it| it.unwrap().0);
                    assert_eq!(last.unwrap_or(0), snapshot.revision().get());
                    assert!(!reader.recovery().dropped_last_commit);
                    snapshot.revision().get()
                };
                assert!((before..=store.snapshot().unwrap().revision().get() + 4).contains(&seen));
            }
        };
        thread::scope(|scope| {
            (0..4).for_each(|caller| _ = scope.spawn(move || write(caller)));
            let read = scope.spawn(read).join();
            is_done.store(true, SeqCst);
            read.unwrap();
        });
        assert!(answered.into_inner() > 0);
    }
}

#[test]
fn beside_a_writer_that_rewrites_rows_and_compacts_a_reader_gets_an_answer_or_is_locked_out() {
    const NOTES: Table<u64, String> = Table::new("notes");
    let directory = tempfile::tempdir().unwrap();
    let (path, is_done) = (directory.path().join("store"), AtomicBool::new(false));
    let store = smallest_ring().open(&path).unwrap();
    let rewrite = |round: u64| {
        let note = round.to_string().repeat(40);
        store.write(|tx| Ok((0..300).try_for_each(|key| tx.put(NOTES, key, &note))?)).unwrap();
    };
    rewrite(0);
    let read = || {
        let mut answers = 0;
        while answers < scale(150, 3000) {
            let reader = match Options::new().access(Access::ReadOnly).open(&path) {
                Err(Error::UnusableFile { reason: counterfoil::FileProblem::Locked, .. }) => {
                    continue;
                }
                reader => reader.unwrap(),
            };
            thread::yield_now();
            let snapshot = reader.snapshot().unwrap();
            let notes = Vec::from_iter(snapshot.range(NOTES, ..).map(|row| row.unwrap().1.value));
            assert!(notes.len() == 300 && notes.iter().all(|note| *note == notes[0]));
            assert_eq!(reader.verify().unwrap().problems, [""; 0]);
            answers += 1;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in (1..).take_while(|_| !is_done.load(SeqCst)) {
                rewrite(round);
                let compacted = store.compact(counterfoil::Compaction::InPlace);
                assert!(matches!(compacted, Ok(()) | Err(Error::Busy)), "{compacted:?}");
            }
        });
        let read = scope.spawn(read).join();
        is_done.store(true, SeqCst);
        read.unwrap();
    });
}
