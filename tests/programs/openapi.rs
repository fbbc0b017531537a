//! Holds `openapi.json` against the server: every answer fits it, and it promises no other.

use std::collections::BTreeSet;
use std::time::Duration;

use counterfoil::{Lease, Operation, OperationId, Store};
use serde_json::{Value, json};

use crate::daemon::Server;
use crate::support::Place;

const DESCRIPTION: &str = include_str!("../../examples/inventory/server/openapi.json");

fn assert_fits(description: &Value, pointer: &str, value: &Value) {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:api", description.clone()).unwrap();
    let schema = compiler.compile(
        &format!("urn:api#{}", pointer.replace('{', "%7B").replace('}', "%7D")),
        &mut schemas,
    );
    schemas.validate(value, schema.unwrap()).unwrap_or_else(|error| panic!("{value}: {error:#}"));
}

#[test]
fn the_description_fits_every_route() {
    let (place, description) = (Place::new(), DESCRIPTION.parse::<Value>().unwrap());
    let claimed = Operation::<()>::new(OperationId::new("s", "claimed").unwrap(), "other", ());
    drop(
        Store::open(place.path("shop.db"))
            .unwrap()
            .begin(claimed, Lease::new(Duration::ZERO))
            .unwrap(),
    );
    let server = Server::start(&place, "shop.db --explain");
    let with = |members: Value| {
        let mut operation = json!({ "kind": "adjust", "item": "bolt", "delta": 1 });
        operation.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        operation
    };
    let count =
        json!({ "id": "c", "kind": "count", "item": "bolt", "quantity": 1, "base_revision": 9 });
    let stale = json!({ "id": "e", "issued_at": "2001-01-01T00:00:00Z" });
    let mixed = [
        json!({ "id": "a" }),
        json!({ "id": "a", "delta": 2 }),
        json!({ "id": "b", "delta": -9 }),
        json!({ "id": "d", "after": ["b"] }),
        json!({ "id": "f", "item": " " }),
        stale.clone(),
    ];
    let mixed =
        json!({ "operations": mixed.map(with).into_iter().chain([count]).collect::<Value>() });
    let (one, batch, status, item) = (
        "POST /v1/operations",
        "POST /v1/batch",
        "GET /v1/operations/{key}",
        "GET /v1/items/{item}",
    );
    let mut cases = vec![
        (one, "a", with(json!({})), 200),
        (one, " ", with(json!({})), 400),
        (one, "e", with(stale), 410),
        (one, "g", with(json!({ "note": "n".repeat(1 << 20) })), 413),
        (one, "a", with(json!({ "delta": 2 })), 422),
        (one, "g", with(json!({ "after": ["h"] })), 424),
        (batch, "", mixed, 200),
        (batch, "", json!([]), 400),
        (batch, "", json!({ "operations": vec![0; 10_001] }), 413),
        (status, "c", Value::Null, 200),
        (status, "claimed", Value::Null, 202),
        (status, "%20", Value::Null, 400),
        (status, "g", Value::Null, 404),
        (status, "g?issued_at=2001-01-01T00:00:00Z", Value::Null, 410),
        ("GET /v1/policy", "", Value::Null, 200),
        ("GET /metrics", "", Value::Null, 200),
        (item, "bolt", Value::Null, 200),
        (item, "%FF", Value::Null, 400),
    ];
    cases.extend(
        [one, batch, status, item, "GET /v1/policy", "GET /metrics"]
            .map(|route| (route, "a", Value::Null, 401)),
    );

    let mut seen = BTreeSet::new();
    for (route, name, body, expected) in cases {
        let token = if expected == 401 { "" } else { "Bearer a==" };
        let called =
            route.split_once('{').map_or(route.to_owned(), |(start, _)| format!("{start}{name}"));
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let answer =
            server.call(&called, &[("idempotency-key", name), ("authorization", token)], &text);
        assert_eq!(answer.status, expected, "{called}: {answer:?}");

        let (method, path) = route.split_once(' ').unwrap();
        let operation = format!("/paths/{}/{}", path.replace('/', "~1"), method.to_lowercase());
        let own = format!("{operation}/responses/{expected}");
        let shared =
            description.pointer(&own).unwrap()["$ref"].as_str().map(|it| it[1..].to_owned());
        let media_type = answer.headers["content-type"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .replace('/', "~1");
        assert_fits(
            &description,
            &format!("{}/content/{media_type}/schema", shared.unwrap_or(own)),
            &answer.body,
        );
        if expected == 200 && !body.is_null() {
            assert_fits(
                &description,
                &format!("{operation}/requestBody/content/application~1json/schema"),
                &body,
            );
        }
        seen.insert(format!("{route} {expected}"));
    }

    // These need a slow client, a failing disk or a crowd, and have tests of their own.
    let is_tested_here = |status: &&String| !["408", "409", "503"].contains(&status.as_str());
    let members = |value: &Value| value.as_object().unwrap().clone();
    let mut described = BTreeSet::new();
    for (path, methods) in members(&description["paths"]) {
        for (method, operation) in members(&methods) {
            let statuses = members(&operation["responses"]);
            described.extend(
                statuses
                    .keys()
                    .filter(is_tested_here)
                    .map(|status| format!("{} {path} {status}", method.to_uppercase())),
            );
        }
    }
    assert_eq!(seen, described);
}
