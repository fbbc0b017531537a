//! The body of a response that passes through the layer.

use std::fmt;
use std::io::BufRead;
use std::mem::replace;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};

use crate::error::{BoxError, Error};
use crate::sync::lock;

type Boxed = UnsyncBoxBody<Bytes, BoxError>;
type Read = Result<Frame<Bytes>, BoxError>;

/// A response's body: the service's own, or a stored one.
pub struct ResponseBody(Boxed);

impl ResponseBody {
    pub(super) fn new(
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self(body.map_err(Into::into).boxed_unsync())
    }

    pub(super) fn whole(bytes: Bytes) -> Self {
        Self::new(Full::new(bytes))
    }

    /// Reads `source` as the body is sent, so that its size takes no memory.
    pub(super) fn read_from(mut source: impl BufRead + Send + 'static) -> Self {
        Self::new(StreamBody::new(stream::iter(std::iter::from_fn(move || {
            let data = source
                .fill_buf()
                .map(Bytes::copy_from_slice)
                .inspect(|data| source.consume(data.len()));
            data.map(|data| (!data.is_empty()).then(|| Frame::data(data))).transpose()
        }))))
    }
}

impl From<Vec<u8>> for ResponseBody {
    fn from(bytes: Vec<u8>) -> Self {
        Self::whole(bytes.into())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Read>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}

/// What the reader has for the caller.
#[derive(Default)]
struct Shared {
    /// The body so far. The caller is sent what it has not had yet, so slow callers queue nothing.
    copy: Vec<u8>,
    /// How much of that the caller may have.
    released: usize,
    rest: Option<Boxed>,
    is_over: bool,
    caller: Option<Waker>,
}

/// Keeps a copy of a body while its caller gets it, just as it comes.
pub(super) struct Reader {
    /// `None` once it has ended.
    source: Option<Boxed>,
    max_bytes: usize,
    shared: Arc<Mutex<Shared>>,
    /// The frame that could not be copied.
    other: Option<Read>,
}

impl Reader {
    /// Also gives the body for the caller.
    pub fn new(body: ResponseBody, max_bytes: usize) -> (Self, ResponseBody) {
        let shared = Arc::<Mutex<Shared>>::default();
        let relayed = Relayed { shared: shared.clone(), sent: 0, rest: None };
        (Self { source: Some(body.0), max_bytes, shared, other: None }, ResponseBody::new(relayed))
    }

    /// Returns the whole body, unless it is too large, fails or has trailers. It can be cancelled and called again.
    pub async fn read(&mut self) -> Option<Bytes> {
        while let Some(source) = &mut self.source {
            let Some(frame) = source.frame().await else { break };
            let room = self.max_bytes - lock(&self.shared).copy.len();
            let Some(data) =
                frame.as_ref().ok().and_then(Frame::data_ref).filter(|it| it.len() <= room)
            else {
                self.other = Some(frame);
                return None;
            };
            lock(&self.shared).copy.extend_from_slice(data);
            // A caller that knows the length would take the last frame for the end.
            if source.is_end_stream() {
                break;
            }
            self.release(None);
            // A body that is always ready would otherwise outrun the timeout.
            tokio::task::coop::consume_budget().await;
        }
        self.source = None;
        Some(Bytes::copy_from_slice(&lock(&self.shared).copy))
    }

    /// Lets the caller have the rest.
    pub fn hand_over(mut self) {
        let rest = stream::iter(self.source.take()).flat_map(BodyStream::new);
        let rest = stream::iter(self.other.take()).chain(rest);
        self.release(Some(StreamBody::new(rest).boxed_unsync()));
    }

    fn release(&self, rest: Option<Boxed>) {
        let mut shared = lock(&self.shared);
        (shared.released, shared.rest) = (shared.copy.len(), rest);
        shared.caller.take().into_iter().for_each(Waker::wake);
    }
}

/// Unless it has handed over, the caller's body breaks off.
impl Drop for Reader {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared);
        shared.is_over = true;
        shared.caller.take().into_iter().for_each(Waker::wake);
    }
}

struct Relayed {
    shared: Arc<Mutex<Shared>>,
    sent: usize,
    rest: Option<Boxed>,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Read>> {
        let Self { shared, sent, rest } = self.get_mut();
        let rest = match rest {
            Some(rest) => rest,
            None => {
                let mut shared = lock(shared);
                if *sent < shared.released {
                    let data = &shared.copy[replace(sent, shared.released)..shared.released];
                    return Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(data)))));
                }
                match shared.rest.take() {
                    Some(handed) => {
                        shared.copy = Vec::new();
                        rest.insert(handed)
                    }
                    None if shared.is_over => {
                        return Poll::Ready(Some(Err(Error::Unsettled.into())));
                    }
                    None => {
                        shared.caller = Some(context.waker().clone());
                        return Poll::Pending;
                    }
                }
            }
        };
        Pin::new(rest).poll_frame(context)
    }
}
