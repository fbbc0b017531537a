//! The store's own threads. They run asynchronous operations, and sweep while the store is idle.
//!
//! There is one at first. A second starts when calls arrive while that one is busy, so that one can
//! run handlers while the other syncs.

use std::mem::take;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::thread::{JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use super::commit::shared::Shared;
use super::core::Engine;
use super::lock::WriterLock;
use crate::error::{Error, Result, catch_panic};
use crate::limits;
use crate::limits::Limits;
use crate::sync::lock;

/// How often an idle store looks for work that has fallen due.
const TICK: Duration = Duration::from_secs(1);
/// Beside callers, the thread rests this many times as long as its last step took.
const REST_PER_STEP: u32 = 16;

const MAX_THREADS: usize = 2;

/// Runs under the writer lock, and returns what is to be done once that is released.
pub(crate) type Job = Box<dyn FnOnce(&mut Engine) -> Completion + Send>;
pub(crate) type Completion = Box<dyn FnOnce(&Shared)>;

/// What jobs count for against the limits on the queue.
#[derive(Default, Clone, Copy)]
pub(crate) struct Load {
    pub operations: usize,
    pub bytes: usize,
}

impl Load {
    pub fn one(bytes: usize) -> Self {
        Self { operations: 1, bytes }
    }

    fn plus(self, other: Self) -> Self {
        Self { operations: self.operations + other.operations, bytes: self.bytes + other.bytes }
    }

    fn less(self, other: Self) -> Self {
        Self { operations: self.operations - other.operations, bytes: self.bytes - other.bytes }
    }
}

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    /// That of `jobs`.
    queued: Load,
    /// That of the jobs that are running.
    running: Load,
    /// The threads that are running jobs, or waiting for their commit.
    busy: usize,
    /// A thread is on its way to take `jobs`.
    is_claimed: bool,

    asleep: usize,
    thread_ids: Vec<ThreadId>,
}

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub lock: WriterLock,
    sweeps: bool,
    inbox: Mutex<Inbox>,
    woken: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Worker {
    /// The thread starts now if it `sweeps`, and otherwise with the first job.
    pub fn new(engine: Engine, sweeps: bool) -> Result<Arc<Self>> {
        let shared = engine.writer.shared.clone();
        let (inbox, woken, threads) = Default::default();
        let worker =
            Arc::new(Self { shared, lock: WriterLock::new(engine), sweeps, inbox, woken, threads });
        if sweeps {
            worker.start(&mut lock(&worker.inbox))?;
        }
        Ok(worker)
    }

    pub fn submit(self: &Arc<Self>, load: Load, job: Job) -> Result<()> {
        let Limits { queued_operations, queued_bytes, .. } = self.shared.limits;
        limits::check("a batch", load.operations, queued_operations, "operations that may wait")?;
        // Declared after `job`, so that a refused job is dropped with the lock released.
        let mut inbox = lock(&self.inbox);
        if self.shared.condition.is_closing() {
            return Err(Error::Closed);
        }
        let total = inbox.queued.plus(inbox.running).plus(load);
        let is_too_heavy = total.bytes > queued_bytes.max(load.bytes);
        if load.operations > 0 && (total.operations > queued_operations || is_too_heavy) {
            return Err(Error::Overloaded);
        }
        if inbox.thread_ids.is_empty() {
            self.start(&mut inbox)?;
        } else if inbox.busy > 0 && inbox.thread_ids.len() < MAX_THREADS {
            let _one_will_do = self.start(&mut inbox);
        }
        if inbox.jobs.is_empty() && inbox.asleep > 0 {
            self.woken.notify_one();
        }
        inbox.queued = inbox.queued.plus(load);
        inbox.jobs.push(job);
        Ok(())
    }

    /// Takes no more jobs, and waits for those that were accepted. The last handle can be dropped
    /// on one of the threads, which cannot wait: then this returns false, and the file closes when
    /// they end.
    pub fn stop(&self) -> bool {
        let inbox = lock(&self.inbox);
        // Under the lock of the inbox, so that no thread goes to sleep between its look at the condition and this call.
        self.shared.condition.begin_closing();
        self.woken.notify_all();
        if inbox.thread_ids.contains(&thread::current().id()) {
            return false;
        }
        drop(inbox);
        // Held while waiting, so that a second caller waits too.
        let mut threads = lock(&self.threads);
        threads.drain(..).for_each(|thread| drop(thread.join()));
        true
    }

    pub fn queued_operations(&self) -> usize {
        let inbox = lock(&self.inbox);
        inbox.queued.plus(inbox.running).operations
    }

    pub fn close(&self) -> Result<()> {
        self.lock.acquire()?.close()
    }

    fn start(self: &Arc<Self>, inbox: &mut Inbox) -> Result<()> {
        let (worker, sweeps) = (self.clone(), self.sweeps && inbox.thread_ids.is_empty());
        let thread =
            thread::Builder::new().name("counterfoil".into()).spawn(move || worker.run(sweeps))?;
        inbox.thread_ids.push(thread.thread().id());
        lock(&self.threads).push(thread);
        Ok(())
    }

    fn run(&self, sweeps: bool) {
        let mut next_sweep = sweeps.then(|| Instant::now() + TICK);
        let mut commits = 0;
        while let Some(has_jobs) = self.wait(next_sweep) {
            if has_jobs {
                self.run_jobs();
            }
            let started = Instant::now();
            if next_sweep.is_some_and(|due| started >= due) {
                let more = self.lock.acquire().is_ok_and(|mut engine| engine.upkeep_when_idle());
                let before = std::mem::replace(&mut commits, self.shared.counters().commits);
                let busy = commits != before || self.lock.is_contended();
                let rest = if busy { started.elapsed() * REST_PER_STEP } else { Duration::ZERO };
                next_sweep = Some(Instant::now() + if more { rest.min(TICK) } else { TICK });
            }
        }
    }

    /// Says whether there are jobs for this thread, which there may not be at `deadline`. Returns
    /// `None` once the store is closed and there are no more.
    fn wait(&self, deadline: Option<Instant>) -> Option<bool> {
        let has_jobs = |inbox: &Inbox| !inbox.jobs.is_empty() && !inbox.is_claimed;
        let mut inbox = lock(&self.inbox);
        if !has_jobs(&inbox) && !self.shared.condition.is_closing() {
            let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
            inbox.asleep += 1;
            let woken = self.woken.wait_timeout(inbox, deadline.map_or(Duration::MAX, left));
            inbox = woken.unwrap_or_else(PoisonError::into_inner).0;
            inbox.asleep -= 1;
        }
        let has_jobs = has_jobs(&inbox);
        inbox.is_claimed |= has_jobs;
        (has_jobs || !self.shared.condition.is_closing()).then_some(has_jobs)
    }

    fn run_jobs(&self) {
        let engine = self.lock.acquire();
        // They are taken under the writer lock, so that they run in the order of their calls.
        let mut inbox = lock(&self.inbox);
        let (jobs, load) = (take(&mut inbox.jobs), take(&mut inbox.queued));
        (inbox.running, inbox.is_claimed) = (inbox.running.plus(load), false);
        inbox.busy += 1;
        drop(inbox);
        // Dropping a handler or waking a task runs the application's code, which may panic.
        let completions: Vec<_> = match engine {
            Ok(mut engine) => {
                jobs.into_iter().flat_map(|job| catch_panic(|| Ok(job(&mut engine)))).collect()
            }
            Err(_) => Vec::new(),
        };
        let mut inbox = lock(&self.inbox);
        (inbox.running, inbox.busy) = (inbox.running.less(load), inbox.busy - 1);
        drop(inbox);
        for complete in completions {
            let _contained = catch_panic(|| {
                complete(&self.shared);
                Ok(())
            });
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _nobody_to_tell = self.close();
    }
}
