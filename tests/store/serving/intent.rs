//! Which differences between two requests count.

use counterfoil::http::IdempotencyLayer;
use counterfoil::{JsonText, Operation, OperationId, Outcome, RawBytes};
use http::HeaderName;
use serde::Serialize;
use serde_json::json;

use super::codings::encode;
use super::site::{Site, post, status};

/// A URI, headers as `name: value` joined by `|`, and a body.
type Sent<'a> = (&'a str, &'a str, &'a str);

const FORM: &str = "content-type: application/x-www-form-urlencoded";
const JSON: &str = "content-type: application/json";

async fn send(site: &Site, (uri, headers, body): Sent<'_>) -> String {
    let headers = headers.split('|').filter_map(|it| it.split_once(": "));
    site.send(
        headers.fold(post(uri), |request, (name, value)| request.header(name, value)),
        body.to_owned(),
    )
    .await
    .gist()
}

async fn check(
    configure: fn(IdempotencyLayer) -> IdempotencyLayer,
    first: Sent<'_>,
    same: &[Sent<'_>],
    different: &[Sent<'_>],
) {
    let site = Site::new(configure, async |_| ());
    assert_eq!(send(&site, first).await, "200 first");
    for (requests, gist) in [(same, "200 replay"), (different, "422 mismatch")] {
        for &request in requests {
            assert_eq!(send(&site, request).await, gist, "{request:?}");
        }
    }
    assert_eq!(site.calls_and_receipts(), (1, 1));
}

#[tokio::test]
async fn fields_with_different_names_may_come_in_any_order_and_spelling() {
    let (first, same, different) = (
        "a=1&a=2&b=x+%2B%FF&c[][x]=1&c[][y]=2&d",
        ["b=x%20%2b%ff&d=&c%5B%5D[x]=1&a=1&c[][y]=2&%61=2&"],
        [
            "a=2&a=1&b=x+%2B%FF&c[][x]=1&c[][y]=2&d",
            "a=1&a=2&b=x+%2B%FE&c[][x]=1&c[][y]=2&d",
            "a=1&a=2&b=x++%FF&c[][x]=1&c[][y]=2&d",
            "a=1&a=2&b=x+%2B%FF&c[][y]=2&c[][x]=1&d",
            "a=1%26a%3D2&b=x+%2B%FF&c[][x]=1&c[][y]=2&d",
            "a=1&a=2&b=x+%2B%FF&c[][x]=1&c[][y]=2",
        ],
    );
    let form = |body| ("/a", FORM, body);
    check(|it| it, form(first), &same.map(form), &different.map(form)).await;
    let query = |text: &str| (&*format!("/a?{text}").leak(), "", "");
    check(|it| it, query(first), &same.map(query), &different.map(query)).await;
    check(
        |it| it,
        ("/a~%2f", "", ""),
        &[("/%61%7E%2F?", "", "")],
        &[("/A~%2f", "", ""), ("/a~%252f", "", "")],
    )
    .await;
    check(|it| it, form(r#"{"a":"x&y&z&"}"#), &[], &[form(r#"{"a":"x&z&y&"}"#)]).await;
}

#[tokio::test]
async fn a_multipart_body_counts_by_its_parts() {
    let multipart = |subtype: &str, boundary: &str, parts: &[&str]| -> Sent<'static> {
        let parts = parts
            .iter()
            .map(|it| format!("--{boundary}\r\nContent-Disposition: form-data; name={it}\r\n"));
        let body = format!("{}--{boundary}--\r\n", String::from_iter(parts));
        (
            "/a",
            format!("content-type: multipart/{subtype}; boundary=\"{boundary}\"").leak(),
            body.leak(),
        )
    };
    let (one, two) = ("a\r\n\r\n1", "a\r\n\r\n2");
    let file = "f; filename=\"x.csv\"\r\nContent-Type: text/csv\r\n\r\n1,2";
    let form = |parts: &[&str]| multipart("form-data", "other one", parts);
    let changed = |from, to| form(&[one, two, &file.replace(from, to)]);
    let different = [
        form(&[two, one, file]),
        form(&[one, file]),
        changed("x.csv", "y.csv"),
        changed("text/csv", "text/xml"),
        changed("1,2", "1,3"),
    ];
    check(
        |it| it,
        multipart("form-data", "Xy", &[one, two, file]),
        &[form(&[one, file, two])],
        &different,
    )
    .await;
    let mixed = |boundary, parts: &[&str]| multipart("mixed", boundary, parts);
    check(
        |it| it,
        mixed("x", &[one, file]),
        &[mixed("y", &[one, file])],
        &[mixed("x", &[file, one])],
    )
    .await;
    let broken = |body| ("/a", "content-type: multipart/form-data; boundary=x", body);
    check(|it| it, broken("--x\r\n\r\n1"), &[broken("--x\r\n\r\n1")], &[broken("--x\r\n\r\n2")])
        .await;
}

#[tokio::test]
async fn the_media_type_and_the_headers_that_change_the_meaning_count() {
    let with = |headers| ("/a", headers, "1,2");
    let same = [
        "content-type: Text/CSV; charset=UTF-8",
        "content-type: text/csv;|user-agent: x|traceparent: 1",
    ];
    let different = [
        "content-type: text/xml",
        "",
        "content-type: text/csv; charset=latin1",
        "content-type: text/csv; header=present",
        "content-type: text/csv|if-match: \"7\"",
        "content-type: text/csv|x-http-method-override: DELETE",
        "content-type: text/csv|x-account: 2",
    ];
    check(|it| it, with("content-type: text/csv"), &same.map(with), &different.map(with)).await;
    let by_account = |it: IdempotencyLayer| it.intent_header(HeaderName::from_static("x-account"));
    check(
        by_account,
        with("x-account: 1"),
        &[with("X-Account: 1")],
        &["x-account: 2", "", "x-account: 1|x-account: 2"].map(with),
    )
    .await;
}

#[tokio::test]
async fn a_field_can_be_left_out() {
    let ignoring = |it: IdempotencyLayer| it.ignore_field("trace").ignore_field("lines.meta.at");
    let json = |body| ("/a", JSON, body);
    let first =
        json(r#"{"trace":1,"n":1.00000000000000000001,"lines":[{"meta":{"at":1,"trace":1}},2]}"#);
    let same = json(r#"{"n":1.00000000000000000001,"lines":[{"meta":{"at":2,"trace":1}},2]}"#);
    let different = [
        r#"{"trace":1,"n":1.00000000000000000002,"lines":[{"meta":{"at":1,"trace":1}},2]}"#,
        r#"{"trace":1,"n":1.00000000000000000001,"lines":[{"meta":{"at":1,"trace":2}},2]}"#,
        r#"{"trace":1,"n":7,"n":1.00000000000000000001,"lines":[{"meta":{"at":1,"trace":1}},2]}"#,
    ];
    check(ignoring, first, &[same], &different.map(json)).await;
    check(
        ignoring,
        ("/a?trace=1", FORM, "a=1&trace=1"),
        &[("/a", FORM, "trace=2&a=1")],
        &[("/a?trace=1", FORM, "a=2&trace=1")],
    )
    .await;
}

#[tokio::test]
async fn what_the_first_release_recorded_replays_even_if_it_would_be_refused_now() {
    #[derive(Serialize)]
    struct Released<'a> {
        method: &'a str,
        path: &'a str,
        query: &'a str,
        json: Option<JsonText<&'a str>>,
        bytes: Option<RawBytes<&'a [u8]>>,
    }
    let (deep, large) = ("[".repeat(200) + &"]".repeat(200), encode("gzip", &vec![0; 2 << 20]));
    for (coding, body, json) in [
        ("identity", &b"{ }"[..], Some("{}")),
        ("identity", deep.as_bytes(), None),
        ("gzip", &large, None),
    ] {
        let site =
            Site::on(crate::support::Shop::inherited(), |layer| layer, async |_| status(200));
        let bytes = json.is_none().then_some(RawBytes(body));
        let payload = Released {
            method: "POST",
            path: "/a",
            query: "b=2&a=1",
            json: json.map(JsonText),
            bytes,
        };
        let operation =
            Operation::new(OperationId::new("ann", "k").unwrap(), IdempotencyLayer::KIND, payload);
        site.shop
            .store
            .execute(operation, |_| Ok(Outcome::Accepted(json!({ "status": 201, "body": "" }))))
            .unwrap();
        for (uri, gist) in [("/a?b=2&a=1", "201 replay"), ("/a?b=3&a=1", "422 mismatch")] {
            let request = post(uri)
                .header("content-type", "application/json")
                .header("content-encoding", coding);
            assert_eq!(site.send(request, body.to_vec()).await.gist(), gist);
        }
        assert_eq!(site.calls_and_receipts(), (0, 1));
    }
}

#[tokio::test]
async fn a_mismatch_names_the_parts_of_the_request_that_differ_only_if_the_store_explains() {
    let (json, form) = ("application/json", "application/x-www-form-urlencoded");
    let cases = [
        (json, "/a?page=1", r#"{"to":{"iban":"secret"},"n":1}"#, vec!["body.to.iban"]),
        (json, "/a?page=2", r#"{"to":{"iban":"x"},"n":1}"#, vec!["query.page"]),
        (json, "/b?page=1", r#"{"to":{"iban":"x"}}"#, vec!["body.n", "path"]),
        (form, "/a?page=1", "n=2&m=1", vec!["body.n"]),
        ("text/plain", "/a?page=1", "other", vec!["body"]),
    ];
    for ((media_type, uri, body, expected), explains) in
        cases.iter().flat_map(|it| [(it, true), (it, false)])
    {
        let shop = crate::support::Shop::with(|options| options.explain_refusals(explains));
        let site = Site::on(shop, |layer| layer, async |_| "done");
        let first = if *media_type == json { r#"{"to":{"iban":"x"},"n":1}"# } else { "n=1&m=1" };
        site.send(post("/a?page=1").header("content-type", *media_type), first).await;
        let answer = site.send(post(uri).header("content-type", *media_type), *body).await;
        let problem: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(answer.gist(), "422 mismatch");
        assert_eq!(problem.get("differs").cloned(), explains.then(|| expected.clone().into()));
        assert_eq!(site.calls_and_receipts(), (1, 1));
    }
}
