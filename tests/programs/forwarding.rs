//! `--forward`, with real processes that are killed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::daemon::{Server, eventually, peek};
use crate::receiver::{self, Reaction, Received};
use crate::support::{Place, additions};

#[test]
fn with_the_relay_killed_at_random_every_effect_arrives_in_lane_order_under_one_id() {
    const EFFECTS: u64 = 1500;
    let arrivals = Arc::new(Mutex::new(Vec::<Received>::new()));
    let (log, faults) = (arrivals.clone(), Mutex::new(fastrand::Rng::with_seed(1)));
    let url = receiver::start(move |request| {
        let mut log = log.lock().unwrap();
        let reaction = match faults.lock().unwrap().u8(..100) {
            0 => return Reaction::Answer("503 Busy".into()),
            1 => return Reaction::Answer("500 Oops".into()),
            2 => Reaction::HangUp,
            3 if log.len() < 100 => Reaction::Stall,
            _ => Reaction::Answer("200 OK".into()),
        };
        log.push(request);
        reaction
    });
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(2));
    place.write("input", additions(0..EFFECTS).repeat(2));
    place.run(&format!("inventory apply shop.db input --forward {url}")).succeeded();
    assert_eq!(arrivals.lock().unwrap().len(), 0);

    let start = || Server::start(&place, &format!("shop.db --forward {url}"));
    for _kill in 0..10 {
        let until = arrivals.lock().unwrap().len() + random.usize(..120);
        let _server = start();
        eventually(|| arrivals.lock().unwrap().len() >= until);
    }
    let server = start();
    eventually(|| peek(&place, "shop.db", |store| store.effect_count()) == Some(0));
    assert_eq!(server.terminate(), Some(0));

    let (mut bodies, mut quantities) = (HashMap::new(), HashMap::new());
    for Received { headers, body, .. } in arrivals.lock().unwrap().iter() {
        if let Some(earlier) = bodies.insert(headers["idempotency-key"].clone(), body.clone()) {
            assert_eq!(&earlier, body);
            continue;
        }
        let news: Value = serde_json::from_str(body).unwrap();
        let quantity = quantities.entry(news["item"].to_string()).or_insert(0);
        *quantity += 1;
        assert_eq!(news["quantity"], *quantity);
    }
    assert_eq!(bodies.len() as u64, EFFECTS);
}

#[test]
fn an_operation_over_http_is_forwarded_at_once_unless_it_is_rejected_or_replayed() {
    let (sender, received) = std::sync::mpsc::channel();
    let url = receiver::start(move |request| {
        sender.send(serde_json::from_str::<Value>(&request.body).unwrap()).unwrap();
        Reaction::Answer("200 OK".into())
    });
    let place = Place::new();
    let server = Server::start(&place, &format!("shop.db --forward {url}"));
    for (key, delta) in [("a", 5), ("a", 5), ("b", -9), ("c", -2)] {
        server.post(key, &json!({ "kind": "adjust", "item": "bolt", "delta": delta }).to_string());
    }
    let news = |id, delta, quantity, revision| json!({ "scope": "s", "id": id, "kind": "adjust", "item": "bolt", "delta": delta, "quantity": quantity, "revision": revision });
    let next = || received.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
    assert_eq!([next(), next()], [news("a", 5, 5, 1), news("c", -2, 3, 2)]);
}
