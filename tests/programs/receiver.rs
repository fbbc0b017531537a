//! A web server on loopback that answers as badly as a test tells it to.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Received {
    /// The method and the path.
    pub route: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub enum Reaction {
    /// A status, with any header lines after it.
    Answer(String),
    Json(String),
    HangUp,
    /// Says nothing until the client gives up.
    Stall,
}

/// Returns its URL. It runs until the tests end.
pub fn start(react: impl Fn(Received) -> Reaction + Send + Sync + 'static) -> String {
    let (listener, react) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(react));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (stream, react) in listener.incoming().flatten().zip(std::iter::repeat(react)) {
            std::thread::spawn(move || converse(stream, &*react));
        }
    });
    url
}

pub fn converse(stream: impl Read + Write, react: &impl Fn(Received) -> Reaction) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut lines =
            (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let route = lines.next()?.strip_suffix(" HTTP/1.1")?.to_owned();
        let headers = lines.map(|line| {
            line.split_once(": ").map(|(name, it)| (name.to_lowercase(), it.to_owned()))
        });
        let headers: HashMap<_, _> = headers.collect::<Option<_>>()?;
        let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;
        let (head, body) =
            match react(Received { route, headers, body: String::from_utf8(body).unwrap() }) {
                Reaction::Answer(head) => (head, String::new()),
                Reaction::Json(body) => ("200 OK".into(), body),
                Reaction::HangUp => return None,
                Reaction::Stall => return stream.read_to_end(&mut Vec::new()).ok().map(drop),
            };
        let answer = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream
            .get_mut()
            .write_all(answer.as_bytes())
            .and_then(|()| stream.get_mut().flush())
            .ok()?;
    }
}
