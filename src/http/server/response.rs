//! The body of a response that has passed through the layer.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

use crate::types::error::BoxError;

type Rest = UnsyncBoxBody<Bytes, BoxError>;

/// What the layer has read of a response's body, followed by what it has not.
pub struct ResponseBody {
    read: VecDeque<Result<Frame<Bytes>, BoxError>>,
    rest: Option<Rest>,
}

impl ResponseBody {
    pub(super) fn unread(
        body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    ) -> Self {
        Self { read: VecDeque::new(), rest: Some(body.map_err(Into::into).boxed_unsync()) }
    }

    /// Returns the whole body, unless it is too large or too slow, fails or has trailers. Either
    /// way it can still be sent, just as it came.
    pub(super) async fn read_ahead(
        &mut self,
        max_bytes: usize,
        timeout: Duration,
    ) -> Option<Vec<u8>> {
        let (mut bytes, mut other) = (Vec::new(), None);
        let rest = self.rest.as_mut()?;
        let read = async {
            while other.is_none() {
                let Some(frame) = rest.frame().await else { return true };
                match frame.as_ref().ok().and_then(Frame::data_ref) {
                    Some(data) if data.len() <= max_bytes - bytes.len() => {
                        bytes.extend_from_slice(data)
                    }
                    _ => other = Some(frame),
                }
                // A body that is always ready would otherwise outrun the timeout.
                tokio::task::coop::consume_budget().await;
            }
            false
        };
        let is_whole = tokio::time::timeout(timeout, read).await.unwrap_or(false);
        let whole = is_whole.then(|| bytes.clone());
        self.read = Self::from(bytes).read;
        self.read.extend(other);
        self.rest.take_if(|_| is_whole);
        whole
    }
}

impl From<Vec<u8>> for ResponseBody {
    fn from(bytes: Vec<u8>) -> Self {
        let frame = (!bytes.is_empty()).then(|| Ok(Frame::data(bytes.into())));
        Self { read: frame.into_iter().collect(), rest: None }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match (self.read.pop_front(), &mut self.rest) {
            (None, Some(rest)) => Pin::new(rest).poll_frame(context),
            (frame, _) => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let data = self.read.iter().filter_map(|frame| frame.as_ref().ok()?.data_ref());
        let read = data.map(|data| data.len() as u64).sum();
        match &self.rest {
            Some(rest) if self.read.is_empty() => rest.size_hint(),
            Some(_) => SizeHint::new(),
            None => SizeHint::with_exact(read),
        }
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
