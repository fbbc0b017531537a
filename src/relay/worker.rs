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
use super::sink::{AsyncBatchSink, AsyncSink, BatchOutcome, BatchSink, Failure, Sink};
use crate::error::panic_message;
use crate::records::outbox::effect::Effect;
use crate::sync::lock;

/// A worker that sends one effect at a time ends its batch after this long, so that deliveries to a
/// slow receiver are confirmed promptly and other lanes get a turn. The rest is read again later.
const BATCH_TIME: Duration = Duration::from_millis(50);

/// What one worker is given at a time, and what becomes of it.
#[derive(Default)]
pub(super) struct Batch {
    pub worker: usize,
    /// The store's count of withdrawals before the effects were read.
    #[cfg_attr(not(unix), expect(dead_code, reason = "only the polled relay reads it"))]
    pub withdrawals: usize,
    /// The effects of each share in turn.
    pub effects: Vec<Effect>,
    pub shares: Vec<Share>,
    /// The failure of a request for all of the effects.
    pub failure: Option<Failure>,
}

/// One lane's part of a batch.
pub(super) struct Share {
    pub lane: Arc<str>,
    pub effects: usize,
    /// How many of them were delivered, from the first.
    pub delivered: usize,
    /// The failure of the one after those.
    pub failure: Option<Failure>,
}

/// A batch that is with a worker. It is reported when it is dropped, so the dispatcher hears of it
/// even if the worker's future is cancelled.
pub(super) struct Job {
    pub inbox: Arc<Inbox>,
    pub batch: Batch,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.inbox.report(take(&mut self.batch));
    }
}

/// A sink, with the way in which it is given a batch.
pub(super) trait Courier: Sync {
    fn deliver(&self, job: &mut Job) -> impl Future<Output = ()> + Send;

    /// For a [`Blocking`] sink, which never returns `Pending`, so that one poll runs the whole job.
    fn deliver_now(&self, mut job: Job) {
        let _never_pending = self.deliver(&mut job).now_or_never();
    }
}

/// Delivers the effects one at a time. It stops at a lane's first failure, to keep it in order.
pub(super) struct OneByOne<S>(pub S);

impl<S: AsyncSink> Courier for OneByOne<S> {
    async fn deliver(&self, Job { inbox, batch }: &mut Job) {
        let ([share], started) = (&mut batch.shares[..], Instant::now()) else {
            unreachable!("such a sink is given one lane at a time")
        };
        for effect in batch.effects.iter().take_while(|_| !inbox.is_stopping()) {
            share.failure = contain(async { self.0.deliver(effect).await }).await.err();
            share.delivered += usize::from(share.failure.is_none());
            if share.failure.is_some() || started.elapsed() >= BATCH_TIME {
                return;
            }
        }
    }
}

/// Delivers all of the effects in one call.
pub(super) struct Together<S>(pub S);

impl<S: AsyncBatchSink> Courier for Together<S> {
    async fn deliver(&self, Job { batch, .. }: &mut Job) {
        let count = batch.effects.len();
        let answers = match contain(async { self.0.deliver(&batch.effects).await }).await {
            Ok(answers) if answers.len() == count => answers,
            Ok(answers) => {
                let why = format!("the sink gave {} answers for {count} effects", answers.len());
                return batch.failure = Some(Failure::later(why));
            }
            Err(failure) => return batch.failure = Some(failure),
        };
        let mut rest = &answers[..];
        for share in &mut batch.shares {
            let own;
            (own, rest) = rest.split_at(share.effects);
            // What follows a failure in its lane is sent again, whatever its answer.
            share.delivered = own.iter().take_while(|answer| answer.is_ok()).count();
            share.failure = own.get(share.delivered).and_then(|answer| answer.clone().err());
        }
    }
}

/// Turns a sink's panic into a failure. The call must be inside `sending`, since a sink may panic before
/// it has returned its future.
async fn contain<T>(sending: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    AssertUnwindSafe(sending).catch_unwind().await.unwrap_or_else(|panic| {
        Err(Failure::later(format_args!("the sink panicked: {}", panic_message(&*panic))))
    })
}

/// The loop of an async worker. It ends when the dispatcher drops the sender.
pub(super) async fn deliver_jobs(mut jobs: UnboundedReceiver<Job>, courier: &impl Courier) {
    while let Some(mut job) = jobs.next().await {
        courier.deliver(&mut job).await;
    }
}

/// Adapts a blocking sink, so that it shares its delivery loop with the async one.
pub(super) struct Blocking<S>(pub S);

impl<S: Sink> AsyncSink for Blocking<S> {
    async fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        self.0.deliver(effect)
    }
}

impl<S: BatchSink> AsyncBatchSink for Blocking<S> {
    async fn deliver(&self, effects: &[Effect]) -> BatchOutcome {
        self.0.deliver(effects)
    }
}

/// Everything that was posted since the dispatcher last collected its inbox.
#[derive(Default)]
pub(super) struct Events {
    /// The lanes that commits have changed.
    pub lanes: BTreeSet<String>,
    /// Some lanes were left out to bound memory, so the dispatcher must scan for them.
    pub has_overflowed: bool,
    pub reports: Vec<Batch>,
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

    pub fn report(&self, batch: Batch) {
        self.post(|events| events.reports.push(batch));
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
