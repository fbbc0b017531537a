//! The future of an asynchronous call.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;

use crate::values::error::{Error, Result};

/// The answer to an asynchronous call, on any runtime.
///
/// The work was handed to the store when the call was made, and goes on if this is dropped: a
/// retry then gets its receipt. Polling never blocks.
#[must_use = "the operation runs anyway, but its answer is lost"]
pub struct Pending<T>(oneshot::Receiver<Result<T>>);

impl<T> Pending<T> {
    /// Calls `submit` with the sender of the answer. If that fails, its error is the answer.
    pub(super) fn new(submit: impl FnOnce(oneshot::Sender<Result<T>>) -> Result<()>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let Err(error) = submit(sender) else { return Self(receiver) };
        let (sender, receiver) = oneshot::channel();
        let _receiver_is_alive = sender.send(Err(error));
        Self(receiver)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // The sender is lost only if the application's code panics outside any handler.
        let lost = |_| Err(Error::Panicked("the answer was lost; retry under the same id".into()));
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or_else(lost))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}
