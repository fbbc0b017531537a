//! The `counterfoil` tool: looking at a store and looking after it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use counterfoil::{ManualClock, Operation, OperationId, Options, Outcome};
use serde_json::{Value, json};

use crate::support::{Place, SAMPLE, additions, blocks_with};

fn sample() -> Place {
    let place = Place::new();
    place.apply(SAMPLE).succeeded();
    place
}

pub fn json_of(place: &Place, arguments: &str) -> Value {
    place.run(&format!("counterfoil {arguments} --json")).succeeded().lines().remove(0)
}

#[test]
fn get_follows_a_review_and_shows_detail_only_when_asked() {
    let place = sample();
    let review = json_of(&place, "get shop.db shop-1 count-2");
    assert_eq!(
        (&review["status"], &review["resolved_by"]),
        (&json!("needs-review"), &json!("count-3"))
    );
    assert_eq!(review["linked"][0]["result"], json!({ "quantity": 8 }));

    for command in ["get shop.db shop-1 sale-1", "history shop.db shop-1"] {
        for format in ["", "--json"] {
            let shown = |flag| {
                place
                    .run(&format!("counterfoil {command} {format} {flag}"))
                    .succeeded()
                    .stdout
                    .contains("café")
            };
            assert_eq!((shown(""), shown("--detail")), (false, true));
        }
    }
    assert_eq!(
        place.run("counterfoil get shop.db shop-2 count-2 --json").ended(1, "").column("status"),
        ["not-seen"]
    );
}

#[test]
fn history_lists_one_scope_and_ends_quietly_on_a_closed_pipe() {
    let place = sample();
    assert_eq!(
        place.run("counterfoil history shop.db shop-1 --json --limit 3").column("key"),
        ["count-1", "sale-1", "sale-2"]
    );
    place.apply(additions(0..5000)).succeeded();
    assert_eq!(place.run("counterfoil history shop.db s --json").lines().len(), 5000);
    for command in ["history shop.db s", "export shop.db"] {
        let ran = place.run(&format!("(counterfoil {command}; echo $? >&2) | head -n 1"));
        assert_eq!((ran.stdout.lines().count(), ran.stderr.as_str()), (1, "0\n"));
    }
}

#[test]
fn stored_text_reaches_the_terminal_as_text() {
    const NASTY: &str = "\x1b[2J\x07\u{9b}31m\u{202e}\x7f\r";
    let place = Place::new();
    let store = Options::new()
        .update_policy(|it| it.with_rule(Some(NASTY), None, Default::default()))
        .open(place.path("shop.db"))
        .unwrap();
    let new = |key| Operation::new(OperationId::new("s", key).unwrap(), NASTY, ()).detail(NASTY);
    store.execute(new("plain"), |_| Ok(Outcome::Accepted(json!({ NASTY: NASTY })))).unwrap();
    store.execute(new(NASTY).corrects("plain"), |_| Ok(Outcome::Accepted(json!(null)))).unwrap();
    drop(store);

    for command in [
        "get shop.db s plain --detail",
        "history shop.db s --detail",
        "policy shop.db",
        "export shop.db",
    ] {
        for format in ["", "--json"] {
            let shown = place.run(&format!("counterfoil {command} {format}")).succeeded().stdout;
            assert!(
                shown.contains(r"\u001b[2J")
                    && shown.chars().all(|it| matches!(it, ' '..='~' | '\n')),
                "{shown:?}"
            );
        }
    }
    assert_eq!(json_of(&place, "get shop.db s plain")["linked"][0]["key"], NASTY);
}

#[test]
fn a_mistyped_path_creates_nothing() {
    let place = Place::new();
    let commands = [
        "stats x",
        "get x s k",
        "history x s",
        "verify x",
        "policy x",
        "policy x --dated-keys",
        "sweep x",
        "compact x",
        "backup x y",
        "restore x y",
        "export x -o y",
    ];
    for command in commands {
        place
            .run(&format!("counterfoil {command}"))
            .ended(2, "cannot use \"x\": there is no such store");
    }
    place.run("counterfoil import y x").ended(2, "cannot read \"x\"");
    assert_eq!(place.files(), [""; 0]);
}

#[test]
fn policy_changes_only_what_it_is_told_to() {
    let place = sample();
    json_of(
        &place,
        "policy shop.db --keep-compact forever --disk-budget 1GiB --require-dated-keys true",
    );
    json_of(&place, "policy shop.db --kind ping --outcome rejected --keep-compact 90s");
    json_of(&place, "policy shop.db --kind other --keep-full 1d");
    json_of(&place, "policy shop.db --kind other --remove-rule --require-dated-keys false");
    let expected = json!({
        "keep_full_seconds": 604_800.0,
        "keep_compact_seconds": null,
        "rules": [{ "kind": "ping", "outcome": "rejected", "keep_full_seconds": 90.0, "keep_compact_seconds": 90.0 }],
        "dated_keys": "on",
        "disk_budget": 1 << 30,
        "require_archive": false,
        "late_retries_run_again": false,
    });
    for wrong in [
        "--kind other --remove-rule",
        "--kind ping",
        "--keep-full 2d --keep-compact 1d",
        "--keep-compact 0s",
        "--disk-budget lots",
    ] {
        place.run(&format!("counterfoil policy shop.db {wrong}")).ended(2, "");
    }
    assert_eq!(json_of(&place, "policy shop.db"), expected);
}

#[test]
fn stats_foretell_what_a_sweep_does_and_compact_returns_the_space() {
    let place = Place::new();
    let clock = ManualClock::new((SystemTime::now() - Duration::from_secs(40 * 86_400)).into());
    let store = Options::new().clock(clock).open(place.path("shop.db")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let operations = (0..2000).map(|n| {
        Operation::new(OperationId::new("s", n.to_string()).unwrap(), "k", ())
            .detail(String::from_iter((0..500).map(|_| random.alphanumeric())))
    });
    store
        .execute_batch(operations, |n, _| {
            Ok(if n == 7 { Outcome::needs_review((), (), &[])? } else { Outcome::Accepted(()) })
        })
        .unwrap();
    drop(store);

    // Forty days with the store closed count for one.
    let stats = json_of(&place, "stats shop.db");
    assert_eq!(
        (&stats["clock"]["jumps"], stats["clock"]["lag_seconds"].as_u64().unwrap() / 86_400),
        (&json!(1), 39)
    );
    assert_eq!(
        (&stats["pinned"]["count"], &stats["next_sweep"]["tombstoned"]),
        (&json!(1), &json!(0))
    );
    assert_eq!(json_of(&place, "sweep shop.db")["tombstoned"], 0);
    assert_eq!(json_of(&place, "sweep shop.db --trust-clock --dry-run")["tombstoned"], 1999);
    assert_eq!(
        json_of(&place, "stats shop.db")["receipts"],
        json!({ "full": 2000, "compact": 0, "tombstone": 0 })
    );
    assert_eq!(json_of(&place, "sweep shop.db --trust-clock")["tombstoned"], 1999);

    let compacted = json_of(&place, "compact shop.db");
    let stats = json_of(&place, "stats shop.db");
    assert_eq!(
        (&stats["receipts"], &stats["revision"]),
        (&json!({ "full": 1, "compact": 0, "tombstone": 1999 }), &json!(1999))
    );
    let beside_journal =
        |bytes: &Value| bytes.as_u64().unwrap() - stats["journal_bytes"].as_u64().unwrap();
    assert!(beside_journal(&stats["file_bytes"]) * 2 < beside_journal(&compacted["bytes_before"]));
    assert_eq!(
        place.run("counterfoil get shop.db s 3 --json").ended(1, "").column("status"),
        ["expired"]
    );
}

#[test]
fn verify_names_what_is_damaged() {
    let place = Place::new();
    place.apply(additions(0..33_000)).succeeded();
    assert_eq!(
        json_of(&place, "verify shop.db"),
        json!({ "sound": true, "receipts": 33_000, "rows": 50, "problems": [] })
    );
    place.run("counterfoil compact shop.db").succeeded();
    let sound = std::fs::read(place.path("shop.db")).unwrap();

    let verify = |position: u64, bits: u8| {
        let mut damaged = sound.clone();
        for block in blocks_with(&sound, position) {
            damaged[block.start + block.len() / 2] ^= bits;
        }
        place.write("shop.db", &damaged);
        let named = place.run("counterfoil verify shop.db").ended(1, "").stdout;
        assert!(std::fs::read(place.path("shop.db")).unwrap() == damaged);
        named
    };
    assert!(verify(12_345, 1).ends_with("of the log table has a flipped bit\n"));
    // The newest ids are in no index yet, and their second trace names them.
    let in_the_tail = verify(32_999, 3);
    assert!(
        in_the_tail.contains("receipts are lost") && !in_the_tail.contains("without trace"),
        "{in_the_tail}"
    );
    let named = verify(12_345, 3);
    assert!(
        named.contains("of the log table is damaged, with the records from position 12"),
        "{named}"
    );
    place.run("counterfoil backup shop.db copy.db").ended(2, "damaged");
    place.run("counterfoil restore shop.db copy.db").ended(2, "damaged");
    assert_eq!(place.files(), ["input", "shop.db"]);
}

#[test]
fn a_running_daemon_can_be_read_and_its_file_is_not_replaced() {
    let place = Place::new();
    let mut command = place.command("exec inventory apply shop.db -");
    let mut daemon =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut input, mut answers) =
        (daemon.stdin.take().unwrap(), BufReader::new(daemon.stdout.take().unwrap()).lines());
    input.write_all(additions([0]).as_bytes()).unwrap();
    answers.next().unwrap().unwrap();

    let stop = AtomicBool::new(false);
    let checked = std::thread::scope(|scope| {
        scope.spawn(|| answers.count());
        let stop = &stop;
        let feeder = scope.spawn(move || {
            let parts = (1..100_000).step_by(10).take_while(|_| !stop.load(SeqCst));
            parts.for_each(|first| {
                input.write_all(additions(first..first + 10).as_bytes()).unwrap()
            });
            // The daemon lives until the checks are done, even if they outlast its input.
            input
        });
        let checked = scope.spawn(|| beside_a_daemon(&place)).join();
        stop.store(true, SeqCst);
        drop(feeder.join());
        checked
    });
    assert!(daemon.wait().unwrap().success());
    checked.unwrap();
}

fn beside_a_daemon(place: &Place) {
    place.run("inventory apply other.db /dev/null").succeeded();
    place.run("counterfoil restore other.db shop.db --force").ended(2, "Stop the program");
    for _ in 0..3 {
        for reads in [
            "stats shop.db",
            "get shop.db s op-0",
            "history shop.db s --limit 9",
            "verify shop.db",
            "sweep shop.db --dry-run",
        ] {
            place.run(&format!("counterfoil {reads}")).succeeded();
        }
        let revision =
            json_of(place, "backup shop.db copy.db --force")["revision"].as_u64().unwrap();
        assert_eq!(
            (&json_of(place, "verify copy.db")["receipts"], place.total("copy.db")),
            (&json!(revision), revision)
        );
        assert_eq!(
            json_of(place, &format!("get copy.db s op-{}", revision - 1))["revision"],
            revision
        );
    }
}

#[test]
fn help_and_completions_name_the_commands() {
    let place = Place::new();
    for command in ["--help", "completions bash"] {
        let text = place.run(&format!("counterfoil {command}")).succeeded().stdout;
        assert!(["stats", "verify", "restore", "import"].iter().all(|name| text.contains(name)));
    }
    place.run("counterfoil").ended(2, "Usage");
}

#[test]
fn a_listing_that_waits_for_its_reader_holds_no_snapshot() {
    let place = Place::new();
    place.apply(additions(0..3000)).succeeded();
    let mut command = place.command("exec counterfoil history shop.db s --json");
    let mut listing = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(listing.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    // This is refused while any reader has the store open.
    place.run("counterfoil compact shop.db --in-place").succeeded();
    assert_eq!(lines.count(), 2999);
    assert!(listing.wait().unwrap().success());
}
