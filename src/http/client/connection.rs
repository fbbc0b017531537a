//! How the sink reaches its receiver: the choice of proxy, and the layers of a connection.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, NextTimeout, RustlsConnector,
    SocksConnector, TcpConnector, Transport,
};

/// Connects through a proxy or directly, and then adds TLS if the URL asks for it.
pub(super) fn connector() -> impl Connector {
    let socket = ().chain(SocksConnector::default()).chain(ConnectProxyConnector::default());
    // `IgnoreHangUp` goes below TLS, so that TLS never sees the failed write and still reads.
    socket.chain(TcpConnector::default()).chain(IgnoreHangUp).chain(RustlsConnector::default())
}

/// Wraps a socket so that a write to a peer that has hung up succeeds. A receiver may refuse a long
/// body and hang up while it is being sent, and the failed write would hide its response.
#[derive(Debug)]
struct IgnoreHangUp;

#[derive(Debug)]
struct Connection<T> {
    socket: T,
    is_hung_up: bool,
}

impl<T: Transport> Connector<T> for IgnoreHangUp {
    type Out = Connection<T>;

    fn connect(
        &self,
        _: &ConnectionDetails<'_>,
        socket: Option<T>,
    ) -> Result<Option<Self::Out>, Error> {
        Ok(socket.map(|socket| Connection { socket, is_hung_up: false }))
    }
}

impl<T: Transport> Transport for Connection<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.socket.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        match self.socket.transmit_output(amount, timeout) {
            Err(Error::Io(io))
                if matches!(io.kind(), BrokenPipe | ConnectionReset | ConnectionAborted) =>
            {
                self.is_hung_up = true;
                Ok(())
            }
            sent => sent,
        }
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.socket.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        // This keeps a connection that was hung up on from being reused.
        !self.is_hung_up && self.socket.is_open()
    }

    fn is_tls(&self) -> bool {
        self.socket.is_tls()
    }
}

/// The proxy that curl would use for this URL, for a client of your own.
///
/// That is the first that is set of `http_proxy` for `http://`, or `https_proxy` and `HTTPS_PROXY` for `https://`; and
/// then `all_proxy` and `ALL_PROXY`. There is none for a host that `no_proxy` or `NO_PROXY` lists: by its name, a domain
/// that it is in, a range of addresses or `*`.
#[must_use]
pub fn proxy_for(url: &Uri) -> Option<String> {
    select(url, |name| std::env::var(name).ok())
}

/// [`proxy_for`], with the environment as a function so that tests can supply one.
fn select(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let first = |names: &[&str]| {
        names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    // `HTTP_PROXY` is left out, since a request's header can set it in a CGI program.
    let own: &[&str] = if url.scheme_str()? == "https" {
        &["https_proxy", "HTTPS_PROXY"]
    } else {
        &["http_proxy"]
    };
    let (host, exempt) = (
        url.host()?.trim_matches(['[', ']']),
        first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
    );
    let is_exempt = exempt == "*" || exempt.split([',', ' ']).any(|entry| covers(entry, host));
    first(own).or_else(|| first(&["all_proxy", "ALL_PROXY"])).filter(|_| !is_exempt)
}

/// Whether one entry of `no_proxy` applies to `host`.
fn covers(entry: &str, host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address)
            || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
    }
    // The leading dot makes the match start at a label, so `a.test` does not cover `ba.test`.
    let [entry, host] =
        [entry, host].map(|name| format!(".{}", name.trim_matches('.').to_ascii_lowercase()));
    host.ends_with(&entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_count_as_they_do_for_curl() {
        for (url, variables, proxy) in [
            ("http://a.test", "https_proxy=p HTTPS_PROXY=p HTTP_PROXY=p", None),
            ("http://a.test", "http_proxy=p ALL_PROXY=q", Some("p")),
            ("https://a.test", "http_proxy=p ALL_PROXY=q", Some("q")),
            ("https://a.test", "HTTPS_PROXY=p https_proxy=q", Some("q")),
            ("https://a.test", "HTTPS_PROXY=p https_proxy=", Some("p")),
            ("http://b.A.test.", "all_proxy=p no_proxy=x,a.test", None),
            ("http://a.test", "all_proxy=p NO_PROXY=.a.test", None),
            ("http://ba.test", "all_proxy=p no_proxy=a.test,,", Some("p")),
            ("http://10.1.2.3:81", "all_proxy=p no_proxy=10.0.0.0/8", None),
            ("http://10.1.2.3", "all_proxy=p no_proxy=2.3", Some("p")),
            ("http://[::1]", "all_proxy=p no_proxy=::1", None),
            ("http://a.test", "all_proxy=p no_proxy=*", None),
        ] {
            let variable = |name: &str| {
                variables
                    .split(' ')
                    .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            assert_eq!(
                select(&url.parse().unwrap(), variable).as_deref(),
                proxy,
                "{url} {variables}"
            );
        }
    }
}
