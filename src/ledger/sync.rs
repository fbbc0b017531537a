//! The ledger's handle: sending.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Ledger;
use super::run::{Run, Setback};
use super::terms::{Stop, SyncOptions, Synced};
use super::transport::{Kind, Transport};
use crate::error::Result;

impl<P: Serialize + DeserializeOwned + Sync, S: Serialize + DeserializeOwned> Ledger<P, S> {
    /// Sends the queued work of the scope that the transport's credential stands for, until none
    /// is left or `options` say to stop. If the server is in a new epoch, every receipt is
    /// rechecked first. A crash at any point loses nothing.
    ///
    /// # Errors
    ///
    /// Only the store's. The transport's end in [`Synced::stopped`].
    pub fn sync(
        &self,
        transport: &mut (impl Transport<P> + ?Sized),
        options: &SyncOptions,
    ) -> Result<Synced> {
        let clock = self.store.raw().clock_source()?;
        let started = clock.elapsed();
        let left = || options.deadline.saturating_sub(clock.elapsed().saturating_sub(started));
        let mut run = Run::new(self, transport, &left, options.batch_operations.max(1));
        let mut failures = 0;
        let stopped = loop {
            let before = run.progress();
            run.synced.retry_after = None;
            let (error, may_split) = match run.attempt() {
                Ok(()) => break None,
                Err(Setback::Store(error)) => return Err(error),
                Err(Setback::Deadline) => break Some(Stop::Deadline),
                Err(Setback::Transport(error)) => (error, false),
                Err(Setback::Batch(error)) => (error, true),
            };
            failures = if run.progress() > before { 1 } else { failures + 1 };
            run.synced.retry_after = error.retry_after;
            let wait = options.backoff.wait(failures, error.retry_after);
            match error.kind {
                Kind::Unauthorized => break Some(Stop::Unauthorized(error)),
                Kind::Refused if may_split && failures < options.attempts => {}
                Kind::Refused | Kind::TooLarge => break Some(Stop::Refused(error)),
                _ if failures >= options.attempts => break Some(Stop::OutOfAttempts(error)),
                _ if wait >= left() => break Some(Stop::Deadline),
                Kind::Unanswered | Kind::NotTaken => run.transport.wait(wait),
            }
        };
        Ok(Synced { stopped, ..run.synced })
    }
}
