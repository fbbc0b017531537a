//! The workers that pass effects to the sink, and the inbox through which they report to the
//! dispatcher.

use std::collections::BTreeSet;
use std::mem::take;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::{FutureExt, StreamExt};

use super::schedule::MAX_READY;
use super::sink::{AsyncSink, Failure, Sink};
use crate::error::panic_message;
use crate::records::outbox::effect::Effect;
use crate::sync::lock;

/// A worker ends its batch early after this long, so that deliveries to a slow receiver are
/// confirmed promptly and other lanes get a turn. The rest of the batch is read again later.
const BATCH_TIME: Duration = Duration::from_millis(50);

/// The dispatcher's handle on one worker. Calling it sends the worker a batch.
pub(super) type Worker = Box<dyn Fn(Batch) + Send>;

/// Consecutive effects of one lane. A batch sends its report when it is dropped, so the dispatcher
/// gets one even if the worker's future is cancelled.
pub(super) struct Batch {
    pub inbox: Arc<Inbox>,
    pub effects: std::vec::IntoIter<Effect>,
    /// `None` only once `drop` has taken it.
    pub report: Option<Report>,
}

impl Batch {
    /// Delivers the effects one at a time. It stops at the first failure, to keep the lane in
    /// order.
    pub async fn deliver(mut self, sink: &impl AsyncSink) {
        let Self { inbox, effects, report: Some(report) } = &mut self else { return };
        let started = Instant::now();
        for effect in effects.take_while(|_| !inbox.is_stopping()) {
            // The async block also catches a sink that panics before it has returned its future.
            let sent = AssertUnwindSafe(async { sink.deliver(&effect).await }).catch_unwind().await;
            let sent = sent.unwrap_or_else(|panic| {
                Err(Failure::later(format_args!("the sink panicked: {}", panic_message(&*panic))))
            });
            match sent {
                Ok(()) => report.delivered.push(effect),
                Err(failure) => return report.failed = Some((effect, failure)),
            }
            if started.elapsed() >= BATCH_TIME {
                return;
            }
        }
    }

    pub fn deliver_blocking(self, sink: &impl Sink) {
        // A blocking sink never returns `Pending`, so one poll runs the whole batch.
        let _never_pending = self.deliver(&Blocking(sink)).now_or_never();
    }
}

/// The loop of an async worker. It ends when the dispatcher drops the sender.
pub(super) async fn deliver_batches(mut batches: UnboundedReceiver<Batch>, sink: &impl AsyncSink) {
    while let Some(batch) = batches.next().await {
        batch.deliver(sink).await;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.report.take().into_iter().for_each(|report| self.inbox.report(report));
    }
}

/// Adapts a blocking sink, so that both kinds of sink share one delivery loop.
struct Blocking<'a, S>(&'a S);

impl<S: Sink> AsyncSink for Blocking<'_, S> {
    async fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        self.0.deliver(effect)
    }
}

/// How a worker's batch ended.
pub(super) struct Report {
    pub worker: usize,
    pub lane: String,
    pub delivered: Vec<Effect>,
    pub failed: Option<(Effect, Failure)>,
}

/// Everything that was posted since the dispatcher last collected its inbox.
#[derive(Default)]
pub(super) struct Events {
    /// The lanes that commits have changed.
    pub lanes: BTreeSet<String>,
    /// Some lanes were left out to bound memory, so the dispatcher must scan for them.
    pub has_overflowed: bool,
    pub reports: Vec<Report>,
    has_news: bool,
}

/// The dispatcher sleeps on this. The store, the workers and the relay's owner post to it.
#[derive(Default)]
pub(super) struct Inbox {
    events: Mutex<Events>,
    posted: Condvar,
    stopping: AtomicBool,
}

impl Inbox {
    /// Notes the lanes that a commit has changed. It runs inside that commit, so it must be quick.
    pub fn wake(&self, lanes: Vec<String>) {
        self.post(|events| {
            events.has_overflowed |= events.lanes.len() >= MAX_READY;
            if !events.has_overflowed {
                events.lanes.extend(lanes);
            }
        });
    }

    pub fn report(&self, report: Report) {
        self.post(|events| events.reports.push(report));
    }

    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        // An empty post wakes the dispatcher, which then sees the flag.
        self.post(|_| {});
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Takes all that was posted. If there is nothing, it waits for up to `timeout`.
    pub fn collect(&self, timeout: Duration) -> Events {
        let waited = self.posted.wait_timeout_while(lock(&self.events), timeout, |it| !it.has_news);
        take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn post(&self, write: impl FnOnce(&mut Events)) {
        let mut events = lock(&self.events);
        write(&mut events);
        events.has_news = true;
        self.posted.notify_one();
    }
}
