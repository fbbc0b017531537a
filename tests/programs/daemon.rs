//! Processes that run until they are stopped, and a client for `inventory serve`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use counterfoil::{Access, Options, Store};
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use crate::support::Place;

/// Waits for something that another process does. The deadline only ends a test that would hang.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Reads a store, unless its writer is just opening it.
pub fn peek<T>(
    place: &Place,
    store: &str,
    read: impl FnOnce(&Store) -> counterfoil::Result<T>,
) -> Option<T> {
    Options::new()
        .access(Access::ReadOnly)
        .open(place.path(store))
        .and_then(|store| read(&store))
        .ok()
}

/// Dropping it kills it.
pub struct Process(pub Child);

impl Process {
    pub fn start(place: &Place, command: &str) -> Self {
        Self(place.command(&format!("exec {command}")).stdout(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _may_have_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Server {
    process: Process,
    pub url: String,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    /// The status, with the receipt's status or the problem's name.
    pub fn gist(&self) -> String {
        let name = self.body["receipt"]["status"].as_str().or(self.body["error"]["code"].as_str());
        let replayed = if self.headers.contains_key("idempotent-replayed") { " again" } else { "" };
        format!("{} {}{replayed}", self.status, name.unwrap_or("-"))
    }
}

impl Server {
    /// The tokens `a==` and `a2` stand for the scope `s`, and `b` for `other`.
    pub fn start(place: &Place, store_and_flags: &str) -> Self {
        let tokens = "--token a===s a2=s --token b=other";
        let mut process = Process::start(
            place,
            &format!("inventory serve {store_and_flags} --listen 127.0.0.1:0 {tokens} 2>> log"),
        );
        let line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next();
        let line = line
            .unwrap_or_else(|| panic!("{:?}", std::fs::read_to_string(place.path("log"))))
            .unwrap();
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        Self {
            process,
            url: line.strip_prefix("listening on ").unwrap().into(),
            agent: config.build().into(),
        }
    }

    pub fn address(&self) -> &str {
        self.url.strip_prefix("http://").unwrap()
    }

    /// The `route` is a method and a path. The token is `a==` unless the headers give one.
    pub fn call(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (method, path) = route.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in [("authorization", "Bearer a=="), ("content-type", "application/json")]
            .iter()
            .chain(headers)
        {
            request
                .headers_mut()
                .unwrap()
                .insert(name.parse::<ureq::http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        let (head, mut body) = self.agent.run(request.body(body).unwrap()).unwrap().into_parts();
        let (is_text, text) =
            (body.mime_type() == Some("text/plain"), body.read_to_string().unwrap());
        let body = if is_text { text.into() } else { text.parse().unwrap() };
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub fn post(&self, key: &str, body: &str) -> Answer {
        self.call("POST /v1/operations", &[("idempotency-key", key)], body)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.call(&format!("GET {path}"), &[], "")
    }

    pub fn terminate(mut self) -> Option<i32> {
        let kill = format!("kill -TERM {}", self.process.0.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.process.0.wait().unwrap().code()
    }
}
