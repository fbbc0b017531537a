//! `inventory serve` and the retry lab.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::daemon::{Server, eventually, peek};
use crate::support::Place;

const ADD_FIVE: &str = r#"{"kind":"adjust","item":"bolt","delta":5}"#;
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

fn receipts(place: &Place) -> u64 {
    peek(place, "shop.db", |store| Ok(store.stats()?.full.count)).unwrap()
}

#[test]
fn an_operation_replays_however_it_first_came_and_however_it_is_spelled() {
    let place = Place::new();
    let line =
        r#"{"scope":"s","id":"k","kind":"adjust","item":"é b","delta":5,"note":{"till":"4"}}"#;
    let mut first = place.apply(line).succeeded().lines().remove(0);
    first["replayed"] = true.into();
    let server = Server::start(&place, "shop.db");
    server.post("later", r#"{"kind":"adjust","item":"é b","delta":-1}"#);

    let body = r#"{ "note": {"till":"4"}, "delta": 5.0, "item": "é b", "kind": "adjust" }"#;
    let send = |header, body| {
        server.call("POST /v1/operations", &[("idempotency-key", "k"), header], body)
    };
    for answer in [
        server.post(r#""k""#, body),
        send(("authorization", "bearer a2"), &format!("\u{feff}{body}")),
        send(FORM, body),
        send(FORM, "kind=adjust&item=%C3%A9+b&delta=5&note[till]=4\n"),
    ] {
        assert_eq!((&*answer.gist(), &answer.body["receipt"]), ("200 accepted again", &first));
        assert_eq!(
            answer.body["current"],
            json!({ "quantity": 4, "revision": 2, "epoch": first["epoch"] })
        );
    }
    let batch = server.call("POST /v1/batch", &[], &format!(r#"{{"operations":[{line}]}}"#));
    assert_eq!(
        (&batch.body["results"][0], &server.get("/v1/operations/k").body["receipt"]),
        (&first, &first)
    );
    assert_eq!(server.get("/v1/items/%C3%A9%20b").body, json!({ "quantity": 4, "revision": 2 }));
    assert_eq!((receipts(&place), server.terminate()), (2, Some(0)));
}

#[test]
fn a_bad_request_names_its_cause_and_stores_nothing() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db");
    let form = |body| server.call("POST /v1/operations", &[("idempotency-key", "k"), FORM], body);
    for (answer, cause) in [
        (server.post("k", "{"), "broken JSON"),
        (server.post("k", &ADD_FIVE.replace('{', r#"{"scope":"other","#)), "from the token"),
        (server.post("k", &ADD_FIVE.replace('{', r#"{"id":"j","#)), "from the header"),
        (form("kind=adjust&item=bolt&delta=1&delta=2"), "duplicate field `delta`"),
        (form("kind=adjust&item=bolt&delta=five"), "whole number"),
        (form("kind=adjust&item=%FF&delta=1"), "not UTF-8"),
        (form("kind=adjust&item=bolt&delta=1&colour=red"), "unknown field `colour`"),
        (server.get("/v1/operations/k?issued_at=noon"), "RFC 3339"),
    ] {
        assert!(
            answer.status == 400 && answer.body["detail"].as_str().unwrap().contains(cause),
            "{answer:?}"
        );
    }
    assert_eq!(server.post("k", &" ".repeat(5 << 20)).gist(), "413 too-large");
    assert_eq!(receipts(&place), 0);
}

/// A client that is not told would send its next request down a connection that is closing.
#[test]
fn an_answer_that_leaves_a_body_unread_says_that_the_connection_closes() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db");
    let (token, key) = ("Authorization: Bearer a==\r\n", "Idempotency-Key: k\r\n");
    let withheld = |bytes: usize| format!("Content-Length: {bytes}\r\n\r\n");
    let sent = |body: &str| withheld(body.len()) + body;
    let chunked = "Transfer-Encoding: chunked\r\n\r\n";
    for (route, rest, status, closes) in [
        ("POST /v1/operations", format!("{key}{}", withheld(9)), "401", true),
        ("POST /v1/operations", format!("{token}{}", withheld(9)), "400", true),
        ("POST /v1/operations", format!("{token}{chunked}"), "400", true),
        ("POST /v1/batch", format!("{token}{}", withheld(5 << 20)), "413", true),
        ("POST /v2", format!("{token}{}", withheld(9)), "404", true),
        ("PUT /v1/batch", format!("{token}{}", withheld(9)), "405", true),
        ("GET /v1/policy", format!("{token}{}", withheld(9)), "200", true),
        ("GET /v1/policy", "\r\n".into(), "401", false),
        ("POST /v1/operations", format!("{token}{key}{}", sent("{")), "400", false),
        ("POST /v1/batch", format!("{token}{chunked}1\r\n{{\r\n0\r\n\r\n"), "400", false),
        ("POST /v1/operations", format!("{token}{key}{}", sent(ADD_FIVE)), "200", false),
    ] {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        stream.write_all(format!("{route} HTTP/1.1\r\n{rest}").as_bytes()).unwrap();
        let lines = BufReader::new(stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let says_so = head.iter().any(|line| line == "connection: close");
        assert_eq!((&head[0][9..12], says_so), (status, closes), "{route} {rest:?}");
    }
    assert_eq!(receipts(&place), 1);
}

#[test]
fn a_caller_learns_nothing_of_another_scope_and_a_stranger_stores_nothing() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db");
    let call = |token, route, body| {
        server.call(route, &[("authorization", token), ("idempotency-key", "k")], body)
    };
    let before = call("Bearer b", "GET /v1/operations/k", "").body;
    server.post("k", ADD_FIVE);
    for token in ["Bearer a", "Basic a==", "Bearer ", "a=="] {
        assert_eq!(call(token, "POST /v1/operations", ADD_FIVE).gist(), "401 unauthorized");
    }
    assert_eq!((call("Bearer b", "GET /v1/operations/k", "").body, receipts(&place)), (before, 1));
    assert_eq!(call("Bearer b", "GET /v1/items/bolt", "").body["quantity"], 0);
    assert_eq!(
        call("Bearer b", "POST /v1/operations", &ADD_FIVE.replace('5', "6")).gist(),
        "200 accepted"
    );
}

#[test]
fn under_many_connections_effects_equal_distinct_keys_and_overload_is_told() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db --max-waiting 8");
    let overloads: usize = std::thread::scope(|scope| {
        let caller = |caller: usize| {
            let tries = |key: usize| {
                let answers = std::iter::repeat_with(|| server.post(&key.to_string(), ADD_FIVE));
                let turned_away = answers.take_while(|answer| answer.status != 200);
                turned_away
                    .inspect(|it| {
                        assert!(
                            it.gist() == "503 overloaded" && it.headers.contains_key("retry-after")
                        )
                    })
                    .count()
            };
            (0..10).map(|request| tries((caller * 10 + request) % 512)).sum::<usize>()
        };
        let callers: Vec<_> = (0..64).map(|number| scope.spawn(move || caller(number))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).sum()
    });
    println!("{overloads} were told to wait");
    assert_eq!((receipts(&place), place.total("shop.db")), (512, 5 * 512));
}

#[test]
fn slow_clients_hold_up_nobody_until_they_fill_every_connection() {
    let place = Place::new();
    let server = Server::start(&place, "shop.db --max-connections 3");
    let head =
        "POST /v1/operations HTTP/1.1\r\nAuthorization: Bearer a==\r\nIdempotency-Key: k\r\n";
    let connect = |text: &str| {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let slow = [connect(head), connect(&format!("{head}Content-Length: 99\r\n\r\n{{"))];
    assert_eq!(server.post("k", ADD_FIVE).gist(), "200 accepted");

    let one_more = || {
        let mut answer = String::new();
        connect(&format!("{head}Connection: close\r\n\r\n")).read_to_string(&mut answer).unwrap();
        answer
    };
    assert!(one_more().starts_with("HTTP/1.1 503"));
    drop(slow);
    eventually(|| one_more().starts_with("HTTP/1.1 400"));
}

#[test]
fn a_wrong_call_creates_no_store_and_shows_no_secret() {
    let place = Place::new();
    for (flags, cause) in [
        ("sesame", "SECRET=SCOPE"),
        ("sesame=a sesame=b", "one secret"),
        ("sesame=a --forward ftp://x", "http://"),
    ] {
        let ran = place
            .run(&format!("inventory serve shop.db --listen 127.0.0.1:0 --token {flags}"))
            .ended(2, cause);
        assert!(!ran.stderr.contains("sesame") && place.files().is_empty());
    }
}

#[test]
fn the_lab_writes_three_times_without_a_key_and_once_with_it() {
    let timeline = Place::new().run("retry_lab").succeeded().stdout;
    let writes: Vec<_> =
        timeline.lines().filter_map(|line| line.strip_prefix("writes: ")).collect();
    assert!(
        writes == ["3", "1"] && timeline.contains("status route, and is told: accepted"),
        "{timeline}"
    );
}
