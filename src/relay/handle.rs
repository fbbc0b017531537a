//! Starts and stops a relay.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, thread};

use futures_util::future::{Either, join_all, select};

use super::dispatcher::{Dispatcher, Settings};
use super::sink::{AsyncBatchSink, AsyncSink, BatchSink, Failure, Sink};
use super::worker::{Blocking, Courier, Inbox, Job, OneByOne, Together, deliver_jobs};
use crate::api::Store;
use crate::error::{Error, Result};
use crate::model::Backoff;
use crate::raw;
use crate::records::outbox::effect::Effect;
use crate::sync::Owner;

const MAX_CONCURRENCY: usize = 1024;
const MAX_BATCH_EFFECTS: usize = 4096;
/// How many effects of a lane are read at a time for a sink that takes them one by one.
const READ_EFFECTS: usize = 64;

/// Delivers a store's [effects](crate::Transaction::emit) at least once, in commit order within
/// each lane. It wakes when a commit adds one. A store has one relay at a time.
///
/// ```
/// use counterfoil::{Effect, Operation, OperationId, Outcome, Relay, Store};
///
/// let store = Store::open_in_memory()?;
/// let (sender, received) = std::sync::mpsc::channel();
/// let relay = Relay::new(&store).spawn(move |effect: &Effect| {
///     sender.send(effect.body().to_vec()).map_err(counterfoil::Failure::unreachable)
/// })?;
///
/// store.execute(Operation::new(OperationId::new("meter-7", "a")?, "top-up", 500), |tx| {
///     tx.emit("meter-7", "topped up")?;
///     Ok(Outcome::Accepted(()))
/// })?;
/// assert_eq!(received.recv().unwrap(), b"topped up");
/// relay.stop()?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Relay {
    pub(super) store: raw::Store,
    settings: Settings,
}

impl Relay {
    /// A relay for this store, which it keeps open while it runs.
    pub fn new(store: &Store) -> Self {
        let settings = Settings {
            concurrency: 8,
            batch_effects: 1,
            lane_effects: 1,
            mixes_lanes: false,
            backoff: Backoff::default(),
            on_failure: None,
            max_attempts: None,
            max_age: None,
        };
        Self { store: store.raw().clone(), settings }
    }

    /// Sets how many calls of the sink run at once, from 1 to 1,024. Default: 8.
    pub fn concurrency(self, lanes: usize) -> Self {
        Self {
            settings: Settings { concurrency: lanes.clamp(1, MAX_CONCURRENCY), ..self.settings },
            ..self
        }
    }

    /// Sets how many effects of one lane a [batch](Self::spawn_batches) may have. Default: 1.
    ///
    /// More than one is for a receiver that goes through a request in order, and takes nothing more of a
    /// lane once it has failed one of its effects. One that takes all of a request or none will do.
    pub fn effects_per_lane(self, effects: usize) -> Self {
        Self { settings: Settings { lane_effects: effects.max(1), ..self.settings }, ..self }
    }

    /// Sets the waits between attempts. They pass in real time, whatever the store's clock.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { settings: Settings { backoff, ..self.settings }, ..self }
    }

    /// Parks an effect once it has failed this often. A receiver that is [unreachable](Failure::unreachable) parks
    /// nothing, but one that answers errors for long enough parks everything. Default: no limit.
    pub fn park_after_attempts(self, attempts: u32) -> Self {
        Self { settings: Settings { max_attempts: Some(attempts), ..self.settings }, ..self }
    }

    /// As [`park_after_attempts`](Self::park_after_attempts), for an effect that fails when it is older than this, by
    /// the store's time.
    pub fn park_after(self, age: Duration) -> Self {
        Self { settings: Settings { max_age: Some(age), ..self.settings }, ..self }
    }

    /// Calls `tell` on the relay's thread after each attempt that fails, such as to log it. The effect says whether it
    /// is now [parked](Effect::parked).
    pub fn on_failure(self, tell: impl Fn(&Effect, &Failure) + Send + Sync + 'static) -> Self {
        Self { settings: Settings { on_failure: Some(Arc::new(tell)), ..self.settings }, ..self }
    }

    /// Starts delivering on threads of its own.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the store has a relay running; [`Error::ReadOnly`]; [`Error::Io`].
    pub fn spawn(self, sink: impl Sink) -> Result<RunningRelay> {
        self.one_by_one().spawn_with(OneByOne(Blocking(sink)))
    }

    /// As [`spawn`](Self::spawn), for a receiver that takes up to `size` effects in one request.
    ///
    /// A batch has what is waiting, and is never held back to fill it. It has 4,096 effects at most, and
    /// ends with the one that brings its bodies to 256 KiB.
    ///
    /// ```
    /// use counterfoil::{Effect, Relay, Store};
    ///
    /// # let store = Store::open_in_memory()?;
    /// let relay = Relay::new(&store).spawn_batches(500, |effects: &[Effect]| {
    ///     // Send them in one request, and answer for each.
    ///     Ok(vec![Ok(()); effects.len()])
    /// })?;
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`spawn`](Self::spawn).
    pub fn spawn_batches(self, size: usize, sink: impl BatchSink) -> Result<RunningRelay> {
        self.together(size).spawn_with(Together(Blocking(sink)))
    }

    fn one_by_one(mut self) -> Self {
        (self.settings.batch_effects, self.settings.lane_effects) = (READ_EFFECTS, READ_EFFECTS);
        self
    }

    fn together(mut self, size: usize) -> Self {
        self.settings.batch_effects = size.clamp(1, MAX_BATCH_EFFECTS);
        self.settings.mixes_lanes = true;
        self
    }

    fn spawn_with(self, courier: impl Courier + Send + 'static) -> Result<RunningRelay> {
        let concurrency = self.settings.concurrency;
        self.start(move |dispatcher| {
            // The workers borrow the sink. They end when their senders are dropped, after the
            // dispatcher returns, and the scope waits for them.
            thread::scope(|scope| {
                let (courier, mut workers) = (&courier, vec![None; concurrency]);
                let start_worker = || {
                    let (sender, jobs) = mpsc::channel();
                    let deliver = move || jobs.iter().for_each(|job| courier.deliver_now(job));
                    named_thread().spawn_scoped(scope, deliver).ok().map(|_| sender)
                };
                dispatcher.run(|job| {
                    let worker = &mut workers[job.batch.worker];
                    *worker = worker.take().or_else(start_worker);
                    match worker {
                        Some(sender) => drop(sender.send(job)),
                        // The system has no thread to spare.
                        None => courier.deliver_now(job),
                    }
                })
            })
        })
    }

    /// Runs the dispatcher on a thread of its own.
    pub(super) fn start(
        self,
        run: impl FnOnce(Dispatcher) -> Result<()> + Send + 'static,
    ) -> Result<RunningRelay> {
        // Subscribe on the caller's thread, so that a second relay is refused by this call.
        let dispatcher = Dispatcher::new(self.store, self.settings)?;
        let inbox = dispatcher.inbox.clone();
        let thread = named_thread().spawn(move || run(dispatcher))?;
        let owner = Owner::this_process();
        Ok(RunningRelay {
            stop: StopOnDrop(inbox, owner.clone()),
            thread: JoinOnDrop(Some(thread), owner),
        })
    }

    /// Delivers on the caller's runtime until `shutdown` is ready, and then waits for the effects
    /// that are on their way and confirms them. The store is used only from a thread of the
    /// relay's own. If this is dropped instead, those effects are delivered again next time.
    ///
    /// # Errors
    ///
    /// As [`spawn`](Self::spawn) and [`RunningRelay::stop`].
    pub async fn run(self, sink: impl AsyncSink, shutdown: impl Future<Output = ()>) -> Result<()> {
        self.one_by_one().run_with(OneByOne(sink), shutdown).await
    }

    /// As [`run`](Self::run), with the batches of [`spawn_batches`](Self::spawn_batches).
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    pub async fn run_batches(
        self,
        size: usize,
        sink: impl AsyncBatchSink,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        self.together(size).run_with(Together(sink), shutdown).await
    }

    async fn run_with(
        self,
        courier: impl Courier,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let dispatcher = Dispatcher::new(self.store, self.settings.clone())?;
        // Dropping this future stops the dispatcher's thread too.
        let stop = StopOnDrop(dispatcher.inbox.clone(), Owner::this_process());
        let (workers, working): (Vec<_>, Vec<_>) = (0..self.settings.concurrency)
            .map(|_| {
                let (sender, jobs) = futures_channel::mpsc::unbounded();
                (sender, deliver_jobs(jobs, &courier))
            })
            .unzip();
        let (report, ended) = futures_channel::oneshot::channel();
        // The dispatcher blocks on commits, so it stays off the caller's runtime.
        let send = move |job: Job| drop(workers[job.batch.worker].unbounded_send(job));
        named_thread().spawn(move || report.send(dispatcher.run(send)))?;

        // The workers end when the dispatcher does. After a shutdown they must still be polled,
        // since the dispatcher waits for their reports.
        if let Either::Right(((), working)) = select(join_all(working), pin!(shutdown)).await {
            drop(stop);
            working.await;
        }
        ended.await.unwrap_or_else(|_| Err(thread_panicked()))
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay")
            .field("concurrency", &self.settings.concurrency)
            .field("backoff", &self.settings.backoff)
            .finish_non_exhaustive()
    }
}

/// A relay on its own threads. Dropping it stops it, as [`stop`](Self::stop) does.
#[must_use = "dropping it stops the relay"]
pub struct RunningRelay {
    // Fields drop in order, so the thread is told to stop before it is joined.
    stop: StopOnDrop,
    thread: JoinOnDrop,
}

impl RunningRelay {
    /// Whether it has ended by itself. [`stop`](Self::stop) then says why.
    #[must_use]
    pub fn has_ended(&self) -> bool {
        self.thread.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the effects that are on their way, confirms them, and ends the threads.
    ///
    /// # Errors
    ///
    /// The store's, if it was closed or has halted, which ends a relay. Whatever was
    /// not confirmed is still in the outbox.
    pub fn stop(self) -> Result<()> {
        let Self { stop, mut thread } = self;
        drop(stop);
        thread.join()
    }

    #[cfg(unix)]
    pub(super) fn ask_to_stop(&self) {
        self.stop.0.stop();
    }

    #[cfg(unix)]
    pub(super) fn stop_without_waiting(mut self) {
        self.thread.0 = None;
    }
}

impl fmt::Debug for RunningRelay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningRelay").field("has_ended", &self.has_ended()).finish()
    }
}

/// Tells the dispatcher to stop when it is dropped.
struct StopOnDrop(Arc<Inbox>, Owner);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if self.1.is_this_process() {
            self.0.stop();
        }
    }
}

/// Joins the relay's thread when it is dropped.
struct JoinOnDrop(Option<JoinHandle<Result<()>>>, Owner);

impl JoinOnDrop {
    fn join(&mut self) -> Result<()> {
        // The thread is not in this process, and would be waited for in vain.
        if !self.1.is_this_process() {
            std::mem::forget(self.0.take());
            return Err(Error::Forked);
        }
        self.0
            .take()
            .map_or(Ok(()), |thread| thread.join().unwrap_or_else(|_| Err(thread_panicked())))
    }
}

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _nobody_to_tell = self.join();
    }
}

fn named_thread() -> thread::Builder {
    thread::Builder::new().name("counterfoil-relay".into())
}

/// The error for a relay thread that ended without a result, which means that it panicked.
fn thread_panicked() -> Error {
    Error::Panicked("the relay's thread ended".into())
}
