//! The body of a response that passes through the layer, and the header that marks a replay.

use std::fmt;
use std::io::BufRead;
use std::mem::replace;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};

use crate::error::{BoxError, Error};
use crate::sync::lock;

type Boxed = UnsyncBoxBody<Bytes, BoxError>;
type Read = Result<Frame<Bytes>, BoxError>;

/// The response header that marks a replay.
pub const IDEMPOTENT_REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// Adds `Idempotent-Replayed: true` if the answer [is a replay](crate::Reply::is_replay).
pub fn mark_replay(headers: &mut HeaderMap, is_replay: bool) {
    if is_replay {
        headers.insert(IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"));
    }
}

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

    /// Reads `source` piece by piece as the body is sent, so that it is never held in memory whole.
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

/// The state that a [`BodyRecorder`] shares with its [`CallerBody`].
#[derive(Default)]
struct Shared {
    /// The body so far. The caller reads from this copy, so a slow caller needs no queue of its
    /// own.
    copy: Vec<u8>,
    /// How much of `copy` may be sent to the caller.
    released: usize,
    /// What follows `copy`. It is set once the receipt is durable.
    rest: Option<Boxed>,
    /// Whether the recorder has been dropped.
    is_over: bool,
    caller: Option<Waker>,
}

/// Copies a response body for its receipt, while passing it on to the caller as it arrives.
pub(super) struct BodyRecorder {
    /// `None` once it has ended.
    source: Option<Boxed>,
    /// The length that the response declares.
    length: Option<u64>,
    max_bytes: usize,
    shared: Arc<Mutex<Shared>>,
    /// The frame at which copying stopped: an error, trailers, or data past `max_bytes`.
    other: Option<Read>,
}

impl BodyRecorder {
    /// Returns the recorder, and the body to give to the caller.
    pub fn new(body: ResponseBody, length: Option<u64>, max_bytes: usize) -> (Self, ResponseBody) {
        let shared = Arc::<Mutex<Shared>>::default();
        let for_caller = CallerBody { shared: shared.clone(), sent: 0, rest: None };
        (
            Self { source: Some(body.0), length, max_bytes, shared, other: None },
            ResponseBody::new(for_caller),
        )
    }

    /// Returns the whole body, unless it is too large, fails or has trailers. It can be cancelled and called again.
    pub async fn read(&mut self) -> Option<Bytes> {
        while let Some(source) = &mut self.source {
            let Some(frame) = source.frame().await else { break };
            let room = self.max_bytes - lock(&self.shared).copy.len();
            let Some(data) =
                frame.as_ref().ok().and_then(Frame::data_ref).filter(|data| data.len() <= room)
            else {
                self.other = Some(frame);
                return None;
            };
            lock(&self.shared).copy.extend_from_slice(data);
            if source.is_end_stream() {
                break;
            }
            // Hold back the last frame until the receipt is durable. A caller that knows the length
            // would take that frame for the end of the response.
            if !self.has_declared_length() {
                self.release(None);
            }
            // Yield now and then. A body that is always ready would otherwise keep the timeout
            // around this call from firing.
            tokio::task::coop::consume_budget().await;
        }
        self.source = None;
        Some(Bytes::copy_from_slice(&lock(&self.shared).copy))
    }

    /// The body, if all that the response declares has been copied, though its source has not ended.
    pub fn declared_body(&self) -> Option<Bytes> {
        self.has_declared_length().then(|| Bytes::copy_from_slice(&lock(&self.shared).copy))
    }

    fn has_declared_length(&self) -> bool {
        self.length.is_some_and(|length| lock(&self.shared).copy.len() as u64 >= length)
    }

    /// Lets the caller have the rest of the body and its end. Call it once the receipt is durable.
    pub fn hand_over(mut self) {
        let rest = stream::iter(self.source.take()).flat_map(BodyStream::new);
        let rest = stream::iter(self.other.take()).chain(rest);
        self.release(Some(StreamBody::new(rest).boxed_unsync()));
    }

    /// Lets the caller have all that has been copied so far, followed by `rest`.
    fn release(&self, rest: Option<Boxed>) {
        let mut shared = lock(&self.shared);
        (shared.released, shared.rest) = (shared.copy.len(), rest);
        shared.caller.take().into_iter().for_each(Waker::wake);
    }
}

/// If the recorder is dropped before `hand_over`, the caller's body ends in an error.
impl Drop for BodyRecorder {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared);
        shared.is_over = true;
        shared.caller.take().into_iter().for_each(Waker::wake);
    }
}

/// The body that the first caller gets: what the recorder has released, and then the rest.
struct CallerBody {
    shared: Arc<Mutex<Shared>>,
    sent: usize,
    rest: Option<Boxed>,
}

impl Body for CallerBody {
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
                // Look for the rest before checking `is_over`, since `hand_over` drops the recorder
                // too.
                match shared.rest.take() {
                    Some(handed) => {
                        // All of the copy has been sent, so free it while the rest streams.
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
