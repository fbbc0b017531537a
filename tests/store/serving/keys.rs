//! The `Idempotency-Key` header, and errors as problems.

use counterfoil::Error;
use counterfoil::http::{IDEMPOTENCY_KEY, Problem, operation_id};
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use crate::support::{Shop, adjustment};

fn key(values: &[&[u8]]) -> Result<String, &'static str> {
    let headers: HeaderMap =
        values.iter().map(|it| (IDEMPOTENCY_KEY, HeaderValue::from_bytes(it).unwrap())).collect();
    operation_id("shop", &headers).map(|id| id.key().to_owned()).map_err(|problem| problem.name())
}

#[test]
fn a_key_is_bare_or_a_structured_string() {
    for (value, spelled) in [
        ("a-1", "a-1"),
        (r#" "a-1" "#, "a-1"),
        (r#""a \"b\" \\""#, r#"a "b" \"#),
        (r#"a"b"#, r#"a"b"#),
        ("é", "é"),
    ] {
        assert_eq!(key(&[value.as_bytes()]).as_deref(), Ok(spelled));
    }
    let long = "k".repeat(256);
    for bad in
        ["", r#""""#, r#"" ""#, r#""open"#, r#""a"b"#, r#""a\n""#, r#""é""#, r#""a", "b""#, &long]
    {
        assert_eq!(key(&[bad.as_bytes()]), Err("bad-key"), "{bad}");
    }
    assert_eq!(
        [key(&[]), key(&[b"a", b"b"]), key(&[b"\xff"])],
        [Err("missing-key"), Err("bad-key"), Err("bad-key")]
    );
}

#[test]
fn each_error_has_its_status_and_a_type_of_its_own() {
    let shop = Shop::new();
    let failure = |operation| shop.execute(operation, 1).unwrap_err();
    let cases = [
        (Error::Processing, 409, "processing", true),
        (Error::Unsettled, 409, "outcome-unknown", false),
        (Error::Expired, 410, "expired", false),
        (failure(adjustment("k", 1).detail("x".repeat(3 << 20))), 413, "too-large", false),
        (Error::Mismatch, 422, "mismatch", false),
        (failure(adjustment("k", 1).after("j")), 424, "not-attempted", false),
        (Error::Overloaded, 503, "overloaded", true),
        (Error::Full, 503, "full", true),
        (Error::Damaged("a secret".into()), 500, "internal", false),
    ];
    for (error, status, name, retries) in cases {
        let response = Problem::from(error).into_response::<Vec<u8>>();
        let body: Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().contains_key("retry-after")),
            (status, retries)
        );
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        assert_eq!(body["type"], format!("urn:counterfoil:problem:{name}"));
        assert!(!body["error"]["message"].as_str().unwrap().contains("secret"));
    }
}

#[test]
fn a_key_that_a_proxy_has_doubled_is_the_same_key() {
    let uuid = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d";
    let both_cases = format!("{uuid}, {}", uuid.to_uppercase());
    let long = "k".repeat(255);
    for (value, spelled) in [
        ("k1, k1", "k1"),
        ("k1,k1,k1", "k1"),
        (r#""k1", "k1""#, "k1"),
        (r#"k1, "k1""#, "k1"),
        ("a,b, a,b", "a,b"),
        (r#""a,b", "a,b""#, "a,b"),
        ("7, 7", "7"),
        (&both_cases, uuid),
        (&format!("{long}, {long}"), &long),
    ] {
        assert_eq!(key(&[value.as_bytes()]).as_deref(), Ok(spelled));
    }
    assert_eq!(key(&[b"k1", b"k1, k1"]).as_deref(), Ok("k1"));
    for own in ["a,b", "a, b", "a,b,a", "7,7", "a,", ",", "a,A"] {
        assert_eq!(key(&[own.as_bytes()]).as_deref(), Ok(own));
    }
    assert_eq!(key(&[br#""a, a""#]).as_deref(), Ok("a, a"));
}
