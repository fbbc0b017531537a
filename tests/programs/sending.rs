//! `inventory queue`, `sync` and `ledger`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::daemon::Server;
use crate::receiver::{self, Reaction};
use crate::support::{Place, Ran, additions};

fn queue(place: &Place, lines: impl AsRef<[u8]>) -> Ran {
    place.write("input", lines);
    place.run("inventory queue ledger.db input")
}

fn sync(place: &Place, url: &str, flags: &str) -> Ran {
    place.run(&format!("inventory sync ledger.db --server {url} --token a== {flags}"))
}

/// The counts that are not zero.
fn counts(place: &Place) -> Value {
    let mut counts = place.run("inventory ledger ledger.db --json").succeeded().lines().remove(0);
    counts.as_object_mut().unwrap().retain(|_, count| *count != 0);
    counts
}

/// A proxy that loses its first answers to batches.
fn lossy(server: &Arc<Server>, losses: u32) -> String {
    let (server, batches) = (Arc::downgrade(server), AtomicU32::new(0));
    receiver::start(move |request| {
        let answer = server.upgrade().unwrap().call(&request.route, &[], &request.body);
        let is_lost = request.route == "POST /v1/batch" && batches.fetch_add(1, SeqCst) < losses;
        if is_lost { Reaction::HangUp } else { Reaction::Json(answer.body.to_string()) }
    })
}

#[test]
fn queued_work_is_applied_once_though_answers_are_lost() {
    let place = Place::new();
    let server = Arc::new(Server::start(&place, "shop.db"));
    queue(&place, additions(0..600)).ended(0, "600 queued");
    queue(&place, additions(0..600)).ended(0, "600 already queued");
    let url = lossy(&server, 3);
    sync(&place, &url, "--attempts 1").ended(1, "attempts are used up");
    assert_eq!(
        (counts(&place), place.total("shop.db")),
        (json!({ "unknown": 256, "pending": 344 }), 256)
    );
    let shown = place.run("inventory ledger ledger.db --item item-7").lines().remove(0);
    assert_eq!((&shown["quantity"], &shown["with_pending"]), (&json!(0), &json!(12)));

    sync(&place, &url, "").ended(0, "600 accepted");
    assert_eq!((counts(&place), place.total("shop.db")), (json!({ "accepted": 600 }), 600));
}

#[test]
fn a_line_is_recorded_exactly_or_refused_by_its_number() {
    let place = Place::new();
    let line =
        r#"{"scope":"s","kind":"adjust","item":"bolt","delta":2,"note":[9007199254740993.5,null]}"#;
    let named = line.replace(r#""kind""#, r#""id":"k","kind""#);
    let lines = [
        line,
        line,
        "{",
        &named,
        &named.replace(":2", ":3"),
        &line.replace(r#""s""#, r#""other""#),
    ];
    let ran = queue(&place, lines.join("\n")).ended(1, "4 queued, 0 already queued, 2 refused");
    assert_eq!(
        ran.column("status"),
        ["queued", "queued", "invalid", "queued", "mismatch", "queued"]
    );
    assert_eq!(ran.column("line")[2], "3");
    let export = place.run("inventory ledger ledger.db --export --scope s").succeeded().stdout;

    let server = Server::start(&place, "shop.db");
    place
        .run(&format!("inventory sync ledger.db --server {} --token wrong", server.url))
        .ended(1, "unauthorized");
    sync(&place, &server.url, "").succeeded();
    assert_eq!(counts(&place), json!({ "accepted": 3, "pending": 1 }));
    drop(server);
    assert_eq!(place.apply(export + &named).succeeded().column("replayed"), ["true"; 4]);
}

#[test]
fn a_person_lists_issues_anew_and_erases_after_a_warning() {
    let place = Place::new();
    let server = Arc::new(Server::start(&place, "shop.db"));
    queue(&place, r#"{"scope":"s","id":"old","kind":"adjust","item":"bolt","delta":2,"issued_at":"2001-01-01T00:00:00Z"}"#).succeeded();
    sync(&place, &lossy(&server, 1), "").ended(1, "waiting for a person: 1");
    let listed = place.run("inventory ledger ledger.db --unresolved");
    assert_eq!([listed.column("standing"), listed.column("held")], [["unknown"], ["expired"]]);

    place.run("inventory ledger ledger.db --export | inventory queue other.db -").succeeded();
    assert_eq!(place.run("inventory ledger other.db --json").column("unknown"), ["1"]);
    place.run("inventory ledger ledger.db --dismiss old").ended(1, "never be sent again");
    place.run("inventory ledger ledger.db --erase --scope s").ended(1, r#"would be lost: "old""#);
    place.run("inventory ledger ledger.db --reissue old").ended(1, "may have been applied");
    place.run("inventory ledger ledger.db --reissue old --force").succeeded();
    sync(&place, &server.url, "").succeeded();
    assert_eq!((counts(&place), place.total("shop.db")), (json!({ "accepted": 1 }), 2));
    place
        .run("inventory ledger ledger.db --erase --scope s && ! grep -q bolt ledger.db")
        .succeeded();
    place.run("inventory ledger shop.db").ended(2, "not a ledger");
    sync(&Place::new(), &server.url, "").ended(2, "no such store");
}

#[test]
#[cfg(feature = "cli")]
fn a_restored_server_is_rechecked() {
    let place = Place::new();
    for (numbers, then) in [
        (0..3, "counterfoil backup shop.db old.db"),
        (3..5, "counterfoil restore old.db shop.db --force"),
    ] {
        queue(&place, additions(numbers).replace("op-", "a/b ?%")).succeeded();
        sync(&place, &Server::start(&place, "shop.db").url, "").succeeded();
        place.run(then).succeeded();
    }
    sync(&place, &Server::start(&place, "shop.db").url, "").ended(1, "waiting for a person: 2");
    assert_eq!(
        place.run("inventory ledger ledger.db --unresolved").column("id"),
        ["a/b ?%3", "a/b ?%4"]
    );
}
