//! Connections that still read an answer which came before the request's end.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};

use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, NextTimeout, RustlsConnector,
    SocksConnector, TcpConnector, Transport,
};

pub(super) fn connector() -> impl Connector {
    let socket = ().chain(SocksConnector::default()).chain(ConnectProxyConnector::default());
    socket.chain(TcpConnector::default()).chain(HearOut).chain(RustlsConnector::default())
}

/// A receiver may refuse a long body and hang up while it is being sent. The failed write would hide its answer.
#[derive(Debug)]
struct HearOut;

#[derive(Debug)]
struct Connection<T> {
    socket: T,
    is_hung_up: bool,
}

impl<T: Transport> Connector<T> for HearOut {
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
        !self.is_hung_up && self.socket.is_open()
    }

    fn is_tls(&self) -> bool {
        self.socket.is_tls()
    }
}
