//! The store's own thread. It runs asynchronous operations, and sweeps while the store is idle.

use std::mem::take;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use super::writer_lock::WriterLock;
use crate::commit::shared::Shared;
use crate::engine::Engine;
use crate::sync::lock;
use crate::types::error::{Error, Result, catch_panic};
use crate::types::limits;

/// How often an idle store looks for work that has fallen due.
const TICK: Duration = Duration::from_secs(1);
/// Beside callers, the thread rests this many times as long as its last step took.
const REST_PER_STEP: u32 = 16;

/// Runs under the writer lock, and returns what is to be done once that is released.
pub(crate) type Job = Box<dyn FnOnce(&mut Engine) -> Completion + Send>;
pub(crate) type Completion = Box<dyn FnOnce(&Shared)>;

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    /// The operations in `jobs` and in the jobs that are running.
    operations: usize,
    closed: bool,
    asleep: bool,
    thread_id: Option<ThreadId>,
}

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub lock: WriterLock,
    sweeps: bool,
    inbox: Mutex<Inbox>,
    woken: Condvar,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Worker {
    /// The thread starts now if it `sweeps`, and otherwise with the first job.
    pub fn new(engine: Engine, sweeps: bool) -> Result<Arc<Self>> {
        let shared = engine.writer.shared.clone();
        let (inbox, woken, thread) = Default::default();
        let worker =
            Arc::new(Self { shared, lock: WriterLock::new(engine), sweeps, inbox, woken, thread });
        if sweeps {
            worker.start(&mut lock(&worker.inbox))?;
        }
        Ok(worker)
    }

    pub fn submit(self: &Arc<Self>, operations: usize, job: Job) -> Result<()> {
        let limit = self.shared.limits.queued_operations;
        limits::check("a batch", operations, limit, "operations that may wait")?;
        // Declared after `job`, so that a refused job is dropped with the lock released.
        let mut inbox = lock(&self.inbox);
        if inbox.closed {
            return Err(Error::Closed);
        }
        if inbox.operations + operations > limit {
            return Err(Error::Overloaded);
        }
        self.start(&mut inbox)?;
        inbox.operations += operations;
        inbox.jobs.push(job);
        if take(&mut inbox.asleep) {
            self.woken.notify_one();
        }
        Ok(())
    }

    /// Takes no more jobs, and waits for those that were accepted. The last handle can be dropped
    /// on the thread itself, which cannot wait: then this returns false, and the file closes when
    /// the thread ends.
    pub fn stop(&self) -> bool {
        let mut inbox = lock(&self.inbox);
        inbox.closed = true;
        self.woken.notify_one();
        if inbox.thread_id == Some(thread::current().id()) {
            return false;
        }
        drop(inbox);
        // Held while waiting, so that a second caller waits too.
        let mut thread = lock(&self.thread);
        let _contained = thread.take().map(JoinHandle::join);
        true
    }

    pub fn close(&self) -> Result<()> {
        self.lock.acquire()?.close()
    }

    fn start(self: &Arc<Self>, inbox: &mut Inbox) -> Result<()> {
        if inbox.thread_id.is_none() {
            let worker = self.clone();
            let thread =
                thread::Builder::new().name("counterfoil".into()).spawn(move || worker.run())?;
            inbox.thread_id = Some(thread.thread().id());
            *lock(&self.thread) = Some(thread);
        }
        Ok(())
    }

    fn run(&self) {
        let mut next_sweep = Instant::now() + TICK;
        let mut commits = 0;
        while let Some((jobs, operations)) = self.wait(next_sweep) {
            if !jobs.is_empty() {
                self.run_jobs(jobs, operations);
            }
            let started = Instant::now();
            if self.sweeps && started >= next_sweep {
                let more = self.lock.acquire().is_ok_and(|mut engine| engine.upkeep_when_idle());
                let before = std::mem::replace(&mut commits, self.shared.counters().commits);
                let busy = commits != before || self.lock.is_contended();
                let rest = if busy { started.elapsed() * REST_PER_STEP } else { Duration::ZERO };
                next_sweep = Instant::now() + if more { rest.min(TICK) } else { TICK };
            }
        }
    }

    /// Returns the jobs, of which there may be none at `deadline`, or `None` once closed.
    fn wait(&self, deadline: Instant) -> Option<(Vec<Job>, usize)> {
        let mut inbox = lock(&self.inbox);
        if inbox.jobs.is_empty() && !inbox.closed {
            let timeout = if self.sweeps {
                deadline.saturating_duration_since(Instant::now())
            } else {
                Duration::MAX
            };
            inbox.asleep = true;
            inbox =
                self.woken.wait_timeout(inbox, timeout).unwrap_or_else(PoisonError::into_inner).0;
            inbox.asleep = false;
        }
        (!inbox.closed || !inbox.jobs.is_empty()).then(|| (take(&mut inbox.jobs), inbox.operations))
    }

    fn run_jobs(&self, jobs: Vec<Job>, operations: usize) {
        // Dropping a handler or waking a task runs the application's code, which may panic.
        let completions: Vec<_> = match self.lock.acquire() {
            Ok(mut engine) => {
                jobs.into_iter().flat_map(|job| catch_panic(|| Ok(job(&mut engine)))).collect()
            }
            Err(_) => Vec::new(),
        };
        lock(&self.inbox).operations -= operations;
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
