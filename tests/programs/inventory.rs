//! What `inventory` answers to good files and bad ones.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Place, Ran, SAMPLE, additions, blocks_with};

/// The answers without what differs from store to store.
fn lasting(ran: &Ran) -> Vec<Value> {
    let mut lines = ran.lines();
    for line in lines.iter_mut().filter_map(Value::as_object_mut) {
        line.retain(|name, _| !["epoch", "recorded_at", "fingerprint"].contains(&name.as_str()));
    }
    lines
}

fn adjust(id: &str, rest: &str) -> String {
    format!(r#"{{"scope":"s","id":"{id}","kind":"adjust","item":"bolt",{rest}}}"#)
}

#[test]
fn the_sample_gets_each_kind_of_answer_and_a_second_run_changes_nothing() {
    let place = Place::new();
    let first = place.apply(SAMPLE).succeeded();
    let statuses = "accepted accepted accepted accepted mismatch rejected needs-review not-attempted accepted accepted";
    assert_eq!(first.column("status").join(" "), statuses);
    assert_eq!(first.column("revision").join(" "), "1 2 3 2 null null null null 4 5");
    let replay = json!({ "scope": "shop-1", "id": "sale-1", "status": "accepted", "replayed": true, "revision": 2, "result": { "quantity": 10 } });
    assert_eq!(lasting(&first)[3], replay);
    let blocked = json!({ "scope": "shop-1", "id": "sale-4", "status": "not-attempted", "blocked_by": "count-2", "reason": "needs-review" });
    assert_eq!(first.lines()[7], blocked);

    let second = place.apply(SAMPLE).succeeded();
    assert_eq!(second.stdout, first.stdout.replace(r#""replayed":false"#, r#""replayed":true"#));
    let stock = [
        json!({ "scope": "shop-1", "item": "bolt", "quantity": 8, "revision": 4 }),
        json!({ "scope": "shop-2", "item": "washer", "quantity": 30, "revision": 5 }),
    ];
    assert_eq!(place.run("inventory show shop.db").succeeded().lines(), stock);
}

#[test]
fn the_sample_gives_the_same_answers_however_it_was_saved() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 6] = [
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        SAMPLE.trim_end().into(),
        SAMPLE.replace('\n', " \n\n \t\n").into(),
        SAMPLE
            .replace(r#""delta":-2,"#, r#""delta" : -2.0, "#)
            .replace("30}", "3e1}")
            .replace('é', "\\u00e9")
            .into(),
    ];
    let expected = lasting(&Place::new().apply(SAMPLE));
    for contents in saved {
        assert_eq!(lasting(&Place::new().apply(contents).succeeded()), expected);
    }
}

#[test]
fn each_bad_line_is_named_with_its_cause_and_later_lines_still_run() {
    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    let bad: [(Vec<u8>, &str); 15] = [
        (adjust(" ", r#""delta":1"#).into(), "invalid id: it is blank"),
        (adjust(&"k".repeat(256), r#""delta":1"#).into(), "256 bytes long"),
        (r#"{"scope":"s","id":"#.into(), "broken JSON"),
        (r#"["s","a","adjust","bolt",1]"#.into(), "not a JSON object"),
        (adjust("a", r#""delta":1,"colour":null"#).into(), "unknown field `colour`"),
        (adjust("a", r#""delta":1,"delta":2"#).into(), "duplicate field `delta`"),
        (adjust("a", r#""delta":1,"note":{"a":1,"a":1}"#).into(), "duplicate member name"),
        (
            adjust("a", &format!(r#""delta":1,"note":{nested}"#)).into(),
            "nesting depth is over the limit of 128",
        ),
        (
            adjust("a", &format!(r#""delta":1,"note":"{}""#, "n".repeat(1 << 20))).into(),
            "payload is over the limit",
        ),
        (adjust("a", r#""delta":1.5"#).into(), "`delta` must be a whole number"),
        (adjust("a", r#""delta":"1""#).into(), "`delta` must be a whole number"),
        (adjust("a", r#""quantity":1"#).into(), "takes no `quantity`"),
        (adjust("a", r#""delta":1,"issued_at":"2026-03-02 09:15""#).into(), "not an RFC 3339 time"),
        (adjust("a", r#""delta":1"#).replace("adjust", "add").into(), "`kind` must be"),
        (b"{\"scope\":\"caf\xe9\"}".into(), "not UTF-8"),
    ];
    let place = Place::new();
    let input = bad
        .iter()
        .zip(0..)
        .flat_map(|((line, _), n)| [line, &b"\n\n"[..], additions([n]).as_bytes()].concat());
    let answers =
        place.apply(input.collect::<Vec<_>>()).ended(1, "15 accepted, 15 invalid").lines();
    for ((pair, (_, cause)), line) in answers.chunks(2).zip(&bad).zip((1..).step_by(3)) {
        assert_eq!(
            (&pair[0]["status"], &pair[0]["line"], &pair[1]["status"]),
            (&json!("invalid"), &json!(line), &json!("accepted"))
        );
        assert!(pair[0]["error"].as_str().unwrap().contains(cause), "{}", pair[0]);
    }
    assert_eq!(place.total("shop.db"), 15);
}

#[test]
#[cfg(target_os = "linux")]
fn a_line_longer_than_memory_is_passed_over() {
    let place = Place::new();
    place.write("rest", format!("\n{}", additions([0])));
    let script = "{ head -c 629145600 /dev/zero; cat rest; } | (ulimit -v 409600; inventory apply shop.db -)";
    let ran = place.run(script).ended(1, "");
    assert_eq!(ran.column("status"), ["invalid", "accepted"]);
    assert!(ran.column("error")[0].contains("too long"));
}

#[test]
fn only_the_intent_has_to_be_repeated() {
    let lines = [
        (r#""delta":1"#, "accepted"),
        (
            r#""delta":1,"attempted_at":"now","after":["x"],"issued_at":"2001-01-01T00:00:00+01:00""#,
            "accepted",
        ),
        (r#""delta":1,"note":null"#, "mismatch"),
        (r#""delta":1,"resolves":"x""#, "mismatch"),
    ];
    let place = Place::new();
    let ran = place.apply(lines.map(|(rest, _)| adjust("a", rest)).join("\n")).succeeded();
    assert_eq!(
        (ran.column("status"), place.total("shop.db")),
        (lines.map(|it| it.1.to_owned()).into(), 1)
    );
}

#[test]
fn the_stock_rules_hold_at_their_edges() {
    let lines = [
        adjust("a", r#""delta":9223372036854775807"#),
        adjust("b", r#""delta":1"#),
        adjust("c", r#""delta":-9223372036854775808"#),
        adjust("d", r#""delta":-1,"resolves":"a""#),
        adjust("e", r#""delta":-1,"issued_at":"2001-01-01T00:00:00Z""#),
    ];
    let ran = Place::new().apply(lines.join("\n")).succeeded();
    let rules: Vec<_> =
        ran.lines()[1..4].iter().map(|line| line["result"]["rule"].clone()).collect();
    assert_eq!(rules, ["overflow", "insufficient-stock", "no-open-review"]);
    assert_eq!(ran.column("status")[4], "expired");
}

#[test]
fn one_run_is_one_batch_for_dependencies() {
    let mismatch = additions([0]).replace(r#""delta":1"#, r#""delta":2"#);
    let input = [
        additions([0]),
        mismatch,
        additions(1..5000),
        adjust("last", r#""delta":1,"after":["op-0"]"#),
    ]
    .concat();
    assert_eq!(Place::new().apply(input).succeeded().column("reason").last().unwrap(), "mismatch");
}

#[test]
fn an_open_pipe_gets_an_answer_to_what_has_arrived() {
    let place = Place::new();
    let mut child = place
        .command("exec inventory apply shop.db -")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut answers) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let lines = additions(0..3);
    // Each write ends in the middle of the next line.
    let length = lines.len() / 3;
    for (part, id) in
        [&lines[..length + 9], &lines[length + 9..2 * length + 9], &lines[2 * length + 9..]]
            .iter()
            .zip(0..)
    {
        input.write_all(part.as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().contains(&format!("op-{id}")));
    }
    assert_eq!(place.total("shop.db"), 3);
    place.run("inventory apply shop.db /dev/null").ended(2, "locked");
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn what_cannot_be_used_ends_with_status_2_and_creates_nothing() {
    let place = Place::new();
    place.write("input", SAMPLE);
    place.run("inventory apply shop.db missing").ended(2, "cannot read \"missing\"");
    place.run("inventory apply shop.db .").ended(2, "directory");
    place
        .run("inventory apply shop.db input --keep-full 9d --keep-compact 1d")
        .ended(2, "longer than the window");
    place.run("inventory apply input input").ended(2, "not a Counterfoil store");
    place.run("inventory show shop.db").ended(2, "no such store");
    assert_eq!(
        (place.files(), std::fs::read_to_string(place.path("input")).unwrap()),
        (vec!["input".to_owned()], SAMPLE.to_owned())
    );
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let place = Place::new();
    place.write("input", additions(0..5000));
    let ran = place.run("(inventory apply shop.db input; echo $? >&2) | head -n 1");
    assert_eq!((ran.lines().len(), ran.stderr.as_str()), (1, "0\n"));
}

#[test]
fn retention_flags_are_stored_and_a_full_store_is_unavailable() {
    let place = Place::new();
    place.write("input", additions(0..5000));
    let ran = place
        .run("inventory apply shop.db input --disk-budget 256KiB --keep-compact 90d --dated-keys")
        .ended(1, "unavailable");
    let accepted = ran.column("status").iter().filter(|status| *status == "accepted").count();
    place
        .run("inventory apply shop.db input")
        .ended(1, &format!("{accepted} replayed, {} unavailable", 5000 - accepted));
    place.run("inventory apply shop.db input --disk-budget 1GiB").succeeded();
    assert_eq!(place.total("shop.db"), 5000);

    let policy = counterfoil::Store::open(place.path("shop.db")).unwrap().policy().unwrap();
    let days = |age: std::time::Duration| age.as_secs() / 86_400;
    assert_eq!((days(policy.keep().full()), days(policy.keep().window())), (7, 90));
    assert_eq!(
        (policy.dated_keys(), policy.disk_budget()),
        (counterfoil::DatedKeys::On, Some(1 << 30))
    );
}

#[test]
fn a_damaged_receipt_fails_only_its_own_line() {
    let place = Place::new();
    place.apply(additions(0..33_000)).succeeded();
    let mut file = std::fs::read(place.path("shop.db")).unwrap();
    for block in blocks_with(&file, 12_345) {
        file[block.start + block.len() / 2] ^= 3;
    }
    place.write("shop.db", file);
    let ran = place.apply(additions([40_000, 12_345, 40_001])).ended(2, "damaged");
    assert_eq!(ran.column("status"), ["accepted", "unavailable", "accepted"]);
}

#[test]
fn controls_that_json_allows_are_escaped_too() {
    let id = r"é\u009b31m\u007f\u202e\u061c\u200b\u200e\u200f\ufeff";
    assert!(Place::new().apply(adjust(id, r#""delta":1"#)).stdout.contains(id));
}
