//! Takes requests from the socket, on a thread that runs only while there are any.
//!
//! Requests are carried out one at a time. Until one is whole and proven, it holds up nothing: its bytes
//! are gathered without waiting, within a limit on their size, their time and the number of connections.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::address::{Address, SocketFile, user_of};
use super::recording::{self, Served};
use super::request::ControlError;
use super::wire::{self, Asking, Replying};
use crate::engine::threads::Door;
use crate::error::{Error, Result, catch_panic};
use crate::raw::store::{Open, Store};
use crate::storage::disk::proof::WriteProof;
use crate::sync::lock;

/// Past this many connections whose requests are not whole, the oldest is closed.
const MAX_WAITING: usize = 8;
/// The time that a request may take to arrive, and its answer to be read.
const PATIENCE: Duration = Duration::from_secs(5);
/// The pause after the system has had no descriptor or thread to spare.
const PAUSE: Duration = Duration::from_millis(100);

struct Listener {
    /// `None` once the store is closing.
    socket: Mutex<Option<(Arc<UnixListener>, Option<SocketFile>)>>,
    bell: EventFd,
    is_serving: AtomicBool,
    store: Arc<OnceLock<Weak<Open>>>,
}

/// Makes the socket of the store at `path`, whose handle is to be put into `store`.
pub(in crate::raw) fn listen(
    path: &Path,
    store: Arc<OnceLock<Weak<Open>>>,
) -> Result<Option<Arc<dyn Door>>> {
    let make = || {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (socket, file) = Address::of(path)?.listen()?;
        socket.set_nonblocking(true)?;
        let socket = Mutex::new(Some((Arc::new(socket), file)));
        Ok(Listener { socket, bell, is_serving: AtomicBool::new(false), store })
    };
    let explain = |error: io::Error| {
        io::Error::new(error.kind(), format!("the control socket cannot be made: {error}"))
    };
    Ok(Some(Arc::new(make().map_err(explain)?)))
}

impl Door for Listener {
    fn sleep(self: Arc<Self>, timeout: Duration) {
        let socket = self.socket().filter(|_| !self.is_serving.load(SeqCst));
        let is_asked = wait_for(
            [self.bell.as_fd()].into_iter().chain(socket.as_deref().map(AsFd::as_fd)),
            timeout,
        );
        let _not_rung = self.bell.read();
        if socket.is_some() && is_asked.get(1) == Some(&true) {
            self.is_serving.store(true, SeqCst);
            let listener = self.clone();
            let serving = thread::Builder::new().name("counterfoil-ctl".into()).spawn(move || {
                let _contained = catch_panic(|| {
                    listener.serve();
                    Ok(())
                });
                listener.is_serving.store(false, SeqCst);
                listener.wake();
            });
            if serving.is_err() {
                thread::sleep(PAUSE);
                self.is_serving.store(false, SeqCst);
            }
        }
    }

    fn wake(&self) {
        let _rung_already = self.bell.write(1);
    }

    fn close(&self) {
        *lock(&self.socket) = None;
    }
}

impl Listener {
    fn socket(&self) -> Option<Arc<UnixListener>> {
        lock(&self.socket).as_ref().map(|(socket, _)| socket.clone())
    }

    /// Runs until no connection is left.
    fn serve(&self) {
        let mut waiting = VecDeque::<Caller>::new();
        while let Some(socket) = self.socket() {
            match socket.accept().and_then(|(stream, _)| Caller::new(stream)) {
                Ok(caller) => waiting.push_back(caller),
                Err(error) if error.kind() != ErrorKind::WouldBlock => thread::sleep(PAUSE),
                Err(_) if waiting.is_empty() => return,
                Err(_) => {
                    let streams = waiting.iter().map(|caller| caller.stream.as_fd());
                    wait_for(streams.chain([socket.as_fd()]), PATIENCE);
                }
            }
            // A store that closes during a long request must be able to free the socket's name.
            drop(socket);
            waiting.retain_mut(|caller| self.advance(caller).unwrap_or(false));
            let is_unproven = |caller: &Caller| caller.served.is_none();
            if waiting.iter().filter(|caller| is_unproven(caller)).count() > MAX_WAITING {
                waiting.iter().position(is_unproven).and_then(|oldest| waiting.remove(oldest));
            }
        }
    }

    /// Does what can be done for a caller without waiting for it, and says whether there is more.
    fn advance(&self, caller: &mut Caller) -> Result<bool> {
        let store = Store::borrowing(self.store.wait().upgrade().ok_or(Error::Closed)?);
        if let Some(served) = caller.served.take() {
            // The tool may take any time to show the answer, as when its output waits for a pager.
            return match caller.stream.read(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    caller.served = Some(served);
                    Ok(true)
                }
                Ok(1) => served.acknowledge(&store).map(|()| false),
                _ => Ok(false),
            };
        }
        let served = match caller.read() {
            Ok(None) => return Ok(caller.since.elapsed() < PATIENCE),
            Ok(Some(asking)) => serve_if_proven(&store, caller, &asking),
            Err(error) => Err(error.into()),
        };
        let reply = match served {
            Ok(Some(served)) => {
                let served = caller.served.insert(served);
                Replying::Answer(served.answer.clone(), served.first_asked_at)
            }
            Ok(None) => Replying::Unproven,
            Err(ControlError::NotFound(what)) => Replying::NotFound(what),
            Err(error) => Replying::Failed(error.to_string()),
        };
        // Only a caller that may write the file is waited for, and any other reply fits the socket's buffer.
        caller.stream.set_nonblocking(caller.served.is_none())?;
        caller.stream.write_all(&wire::encode(&reply)?)?;
        caller.stream.set_nonblocking(true)?;
        Ok(caller.served.is_some())
    }
}

/// A request whose sender has ended by now has lost its proof, and so is not begun.
fn serve_if_proven(
    store: &Store,
    caller: &Caller,
    asking: &Asking,
) -> Result<Option<Served>, ControlError> {
    let is_proven = || -> Result<bool> {
        let byte = WriteProof::byte_of(&caller.bytes);
        // The first look keeps those who cannot even open the file away from the writer lock. Under that
        // lock, nothing changes the store's own locks on the file, or replaces it.
        Ok(WriteProof::may_be_held(store.snapshot()?.state.tables.disk(), byte)?
            && WriteProof::is_held(&*store.worker()?.lock.acquire()?.writer.disk(), byte)?)
    };
    let user_id = user_of(&caller.stream).map_err(Error::from)?;
    is_proven()?
        .then(|| recording::serve(store, &asking.request, (Some(user_id), &asking.user_name)))
        .transpose()
}

/// A connection, with as much of its request as has come.
struct Caller {
    stream: UnixStream,
    bytes: Vec<u8>,
    since: Instant,
    /// Its request is done, and it has yet to say that it has shown the answer.
    served: Option<Served>,
}

impl Caller {
    fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, bytes: Vec::new(), since: Instant::now(), served: None })
    }

    /// Reads what has come, and returns the request if that makes it whole.
    fn read(&mut self) -> Result<Option<Asking>> {
        while let missing @ 1.. = wire::missing_bytes(&self.bytes)? {
            match (&self.stream).take(missing as u64).read_to_end(&mut self.bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Ok(read) if read < missing => {
                    return Err(Error::invalid("request", "it is cut short"));
                }
                read => _ = read?,
            }
        }
        wire::decode(&self.bytes)
    }
}

/// Waits until one of these can be read, and says of each whether it can.
fn wait_for<'a>(
    sources: impl Iterator<Item = std::os::fd::BorrowedFd<'a>>,
    timeout: Duration,
) -> Vec<bool> {
    let mut sources = Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN)));
    // The timeout is in whole milliseconds, and waking early would only mean sleeping again.
    let timeout = PollTimeout::try_from(timeout.saturating_add(Duration::from_nanos(999_999)));
    let _interrupted = poll(&mut sources, timeout.unwrap_or(PollTimeout::NONE));
    sources.iter().map(|source| source.any().unwrap_or(true)).collect()
}
