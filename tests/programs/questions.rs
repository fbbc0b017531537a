//! A support engineer's questions, each asked with one command.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use counterfoil::{ManualClock, Operation, OperationId, Options, Outcome, Timestamp};
use serde_json::{Value, json};

use crate::daemon::{Server, eventually};
use crate::support::{Place, SAMPLE};
use crate::tool::json_of;

/// It would clear a terminal, and reverse what follows.
const HOSTILE: &str = "x\u{1b}[2J\u{202e}\n";

fn sale(item: &str, delta: i64, note: Value) -> String {
    json!({ "kind": "adjust", "item": item, "delta": delta, "note": note }).to_string()
}

#[test]
fn apply_says_what_differs_when_asked_and_the_tool_remembers() {
    let place = Place::new();
    let line = |delta, price| json!({ "scope": "s", "id": "a", "kind": "adjust", "item": "b", "delta": delta, "note": { "price": price } });
    place.write("input", format!("{}\n{}\n{}\n", line(1, 5), line(2, 5), line(1, 6)));
    assert_eq!(
        place.run("inventory apply plain.db input").succeeded().column("differs"),
        ["null"; 3]
    );
    place.run("counterfoil refusals plain.db").ended(0, "no refusals are on record");

    let answers = place.run("inventory apply shop.db input --explain").succeeded();
    assert_eq!(answers.column("differs"), ["null", r#"["delta"]"#, r#"["note.price"]"#]);
    let refused = json_of(&place, "refusals shop.db");
    assert_eq!((&refused["count"], &refused["differs"]), (&json!(2), &json!(["note.price"])));
    assert_eq!(json_of(&place, "get shop.db s a")["refused"], refused);
    assert!(
        place.run("counterfoil get shop.db s a").succeeded().stdout.contains("mismatch: 2 times")
    );
}

#[test]
fn each_question_is_answered_beside_a_busy_daemon_with_its_text_escaped() {
    let (place, is_over) = (Place::new(), AtomicBool::new(false));
    let server = Server::start(&place, "shop.db --explain");
    let batch = |key: &str, line: String| {
        let mut operation: Value = line.parse().unwrap();
        operation["id"] = key.into();
        server.call("POST /v1/batch", &[], &json!({ "operations": [operation] }).to_string()).body
    };
    batch(HOSTILE, sale(HOSTILE, 1, json!({ HOSTILE: 1 })));
    let refused = batch(HOSTILE, sale(HOSTILE, 1, json!({ HOSTILE: 2 })));
    assert_eq!(refused["results"][0]["differs"], json!([format!("note[{HOSTILE:?}]")]));
    server.post("a", &sale("bolt", 1, json!(1)));
    assert_eq!(server.post("a", &sale("bolt", 2, json!(1))).body["differs"], json!(["delta"]));

    let questions = [
        ("refusals shop.db", "/key"),
        ("rows shop.db stock --prefix s --prefix x", "/key/1"),
        ("history shop.db --since '1h ago' --until now --limit 1", "/key"),
    ];
    std::thread::scope(|threads| {
        let load = threads.spawn(|| {
            let keys = (0..50_000).take_while(|_| !is_over.load(SeqCst));
            keys.for_each(|key| {
                assert_eq!(server.post(&key.to_string(), &sale("nut", 1, json!(1))).status, 200)
            });
        });
        eventually(|| server.get("/v1/items/nut").body["quantity"] != 0);
        let ask = |question, flag| place.run(&format!("counterfoil {question} {flag}"));
        let answers = questions
            .map(|(question, member)| (ask(question, ""), ask(question, "--json"), member));
        is_over.store(true, SeqCst);
        load.join().unwrap();
        for (text, json, member) in answers {
            assert_eq!(json.lines().last().unwrap().pointer(member).unwrap(), HOSTILE);
            assert_eq!(text.stdout.lines().count(), json.lines().len() + 1);
            for output in [text.succeeded().stdout, json.succeeded().stdout] {
                assert!(
                    output.contains("\\u001b[2J\\u202e")
                        && !output.contains(['\u{1b}', '\u{202e}']),
                    "{output}"
                );
            }
        }
    });
}

#[test]
fn history_takes_times_in_the_local_zone_and_says_why_it_found_nothing() {
    let (place, noon) = (Place::new(), "2026-03-01T12:00:00Z".parse::<jiff::Timestamp>().unwrap());
    let clock = ManualClock::new(Timestamp::from_unix_millis(noon.as_millisecond()));
    let store = Options::new().clock(clock.clone()).open(place.path("shop.db")).unwrap();
    for (key, scope, kind) in [
        ("12:00", "a", "sale"),
        ("12:40", "b", "sale"),
        ("13:20", "a", "void"),
        ("14:00", "a", "sale"),
    ] {
        let operation = Operation::new(OperationId::new(scope, key).unwrap(), kind, ());
        let outcome =
            if scope == "a" { Outcome::Accepted(()) } else { Outcome::rejected("no", ()).unwrap() };
        store.execute(operation, |_| Ok(outcome)).unwrap();
        clock.advance(Duration::from_secs(40 * 60));
    }
    let history =
        |flags| place.run(&format!("TZ=CET-1 counterfoil history shop.db --json {flags}"));
    let cases = [
        ("--since '2026-03-01 2pm' --until 15:00", "13:20 14:00"),
        ("--until 2026-03-01T12:40:00.000Z", "12:00 12:40"),
        ("a --since 2026-03-01 --until 2026-03-01 --kind sale", "12:00 14:00"),
        ("--status rejected", "12:40"),
        ("a --newest-first --limit 2", "14:00 13:20"),
    ];
    for (flags, keys) in cases {
        assert_eq!(history(flags).succeeded().column("key").join(" "), keys, "{flags}");
    }
    assert_eq!(history("c").ended(0, "there is no scope \"c\"").stdout, "");
    history("a --until 2026-02-01").ended(0, "from the start to 2026-02-01T22:59:59.999Z");
    history("--since 2026-03-01 --until 2026-03-01 14:00")
        .ended(2, "put a time with spaces in quotes");
    history("--since 2026-03-01").ended(0, "receipts older than 30d may have been swept");
    history("--since 01/03/2026").ended(2, "--since \"01/03/2026\": write a time as");
    history("--since now --until 2026-03-01").ended(2, "--since is after --until");
    assert_eq!(
        place.run("counterfoil scopes shop.db --json").succeeded().column("receipts"),
        ["3", "1"]
    );
}

#[test]
fn tables_and_rows_are_listed_whichever_release_wrote_them() {
    let place = Place::new();
    place.apply(SAMPLE).succeeded();
    let levels = place.run("inventory show shop.db").lines();
    let rows = levels.iter().map(|it| {
        json!({ "key": [it["scope"], it["item"]], "value": it["quantity"], "revision": it["revision"], "version": 1 })
    });
    let listed = |flags| place.run(&format!("counterfoil rows shop.db stock --json {flags}"));
    assert_eq!(listed("").succeeded().lines(), Vec::from_iter(rows));
    assert_eq!(listed("--limit 1").succeeded().lines().len(), 1);
    listed("--prefix none").ended(0, "no key in \"stock\" starts with");
    listed("--prefix a --prefix b --prefix c")
        .ended(2, "(string,string), so part 3 cannot be \"c\"");
    place.run("counterfoil rows shop.db stok").ended(1, "there is no table \"stok\"");
    let table = json_of(&place, "tables shop.db");
    assert_eq!((&table["table"], &table["rows"]), (&json!("stock"), &json!(levels.len())));

    place.write("old.db", include_bytes!("../fixtures/format-1/closed.redb"));
    assert_eq!(json_of(&place, "rows old.db stock --prefix bo")["key"], "bolt");
    assert_eq!(json_of(&place, "rows old.db mixed")["key"][0], "a\0\u{1}é");
}

#[test]
#[ignore = "needs Python's prometheus_client"]
fn a_prometheus_client_reads_the_metrics_and_they_name_no_scope() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db --disk-budget 1GiB --forward http://127.0.0.1:1/");
    for delta in [1, 1, 2] {
        let headers = [("authorization", "Bearer b"), ("idempotency-key", "private")];
        server.call("POST /v1/operations", &headers, &sale("private", delta, json!(1)));
    }
    let text = server.get("/metrics").body.as_str().unwrap().to_owned();
    assert!(!text.contains("private") && !text.contains("other"), "{text}");
    place.write("metrics", text);
    place.write(
        "read.py",
        "import json, sys\nfrom prometheus_client.parser import text_string_to_metric_families as parse\n\
         samples = [it for family in parse(sys.stdin.read()) for it in family.samples]\n\
         print(json.dumps({' '.join([it.name[12:], *it.labels.values()]): float(it.value) for it in samples}))",
    );
    let samples = place.run("python3 read.py < metrics").succeeded().lines().remove(0);
    let ones = [
        "condition running",
        "answers_total accepted",
        "answers_total replayed",
        "answers_total mismatch",
    ];
    assert_eq!(ones.map(|name| samples[name].as_f64()), [Some(1.0); 4]);
    let zeros = ["condition full", "damage_seen", "unknown_outcomes", "date_doubt not-set"];
    assert_eq!(zeros.map(|name| samples[name].as_f64()), [Some(0.0); 4]);
    assert_eq!(samples["disk_budget_bytes"], f64::from(1 << 30));
    for name in ["live_bytes", "written_bytes_total", "commit_duration_seconds_bucket +Inf"] {
        assert!(samples[name].as_f64() > Some(0.0), "{name}");
    }
    assert!(samples["oldest_effect_age_seconds"].is_f64() && samples["queue_depth"].is_f64());
}
