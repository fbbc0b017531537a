//! The proxies that the environment names, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};

use crate::daemon::Process;
use crate::receiver::{self, Reaction};
use crate::support::{Place, additions};

/// Speaks `CONNECT` or SOCKS 5, and then answers in the receiver's place.
fn tunnel(stream: TcpStream, routes: &Sender<&'static str>) -> std::io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let route = if reader.fill_buf()?.starts_with(&[5]) {
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(reader.read(&mut [0; 300])? > 0);
            (&stream).write_all(answer)?;
        }
        "socks"
    } else {
        reader.lines().map_while(Result::ok).find(String::is_empty);
        (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        "http"
    };
    receiver::converse(stream, &|_| {
        routes.send(route).unwrap();
        Reaction::Answer("200 OK".into())
    });
    Ok(())
}

#[test]
fn effects_take_the_proxy_that_curl_would_take() {
    let (listener, (sender, routes)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let (proxy, direct) = (listener.local_addr().unwrap(), sender.clone());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(tunnel(stream, &sender)))
    });
    let url = receiver::start(move |_| {
        direct.send("direct").unwrap();
        Reaction::Answer("200 OK".into())
    });
    let serve = |variables: &str| {
        let variables = variables.replace("ADDRESS", &proxy.to_string());
        format!(
            "env -i PATH=\"$PATH\" {variables} inventory serve shop.db --listen 127.0.0.1:0 --token a=s --forward {url}"
        )
    };
    for (variables, route) in [
        ("https_proxy=http://ADDRESS HTTP_PROXY=http://ADDRESS", "direct"),
        ("http_proxy=ADDRESS", "http"),
        ("ALL_PROXY=socks5://ADDRESS", "socks"),
        ("all_proxy=socks5h://ADDRESS", "socks"),
        ("http_proxy=ADDRESS no_proxy=127.0.0.0/8", "direct"),
    ] {
        let place = Place::new();
        place.write("input", additions([0]));
        place.run("inventory apply shop.db input --forward later").succeeded();
        let _server = Process::start(&place, &serve(variables));
        assert_eq!(
            routes.recv_timeout(std::time::Duration::from_secs(60)),
            Ok(route),
            "{variables}"
        );
    }
    Place::new().run(&serve("http_proxy=ftp://ADDRESS")).ended(2, "proxy");
}
