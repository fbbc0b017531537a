//! The future of an asynchronous call.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;

use crate::types::error::{Error, Result};

/// The answer to an asynchronous call, on any runtime.
///
/// The work was handed to the store when the call was made, and goes on if this is dropped: a
/// retry then gets its receipt. Polling never blocks.
#[must_use = "the operation runs anyway, but its answer is lost"]
pub struct Pending<T>(oneshot::Receiver<Parcel<T>>);

pub(super) struct Sender<T>(oneshot::Sender<Parcel<T>>);

/// An answer on its way, which calls `undo` if nobody takes it.
struct Parcel<T> {
    answer: Option<Result<T>>,
    undo: Option<Box<dyn FnOnce(T) + Send>>,
}

impl<T> Drop for Parcel<T> {
    fn drop(&mut self) {
        if let (Some(Ok(answer)), Some(undo)) = (self.answer.take(), self.undo.take()) {
            undo(answer);
        }
    }
}

impl<T> Sender<T> {
    pub fn send(self, answer: Result<T>) {
        let _caller_has_gone = self.0.send(Parcel { answer: Some(answer), undo: None });
    }

    /// Calls `undo` if the future is dropped, before or after this, without yielding the answer.
    pub fn send_or_undo(self, answer: Result<T>, undo: impl FnOnce(T) + Send + 'static) {
        let _undone = self.0.send(Parcel { answer: Some(answer), undo: Some(Box::new(undo)) });
    }
}

impl<T> Pending<T> {
    /// Calls `submit` with the sender of the answer. If that fails, its error is the answer.
    pub(super) fn new(submit: impl FnOnce(Sender<T>) -> Result<()>) -> Self {
        let (sender, receiver) = oneshot::channel();
        let Err(error) = submit(Sender(sender)) else { return Self(receiver) };
        let (sender, receiver) = oneshot::channel();
        Sender(sender).send(Err(error));
        Self(receiver)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        // The sender is lost only if the application's code panics outside any handler.
        let lost = || Err(Error::Panicked("the answer was lost; retry under the same id".into()));
        let sent = Pin::new(&mut self.0).poll(context);
        sent.map(|sent| sent.ok().and_then(|mut parcel| parcel.answer.take()).unwrap_or_else(lost))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}
