//! The store's own threads. They run asynchronous operations, and do its upkeep.
//!
//! There is one at first. A second starts when calls arrive while that one is busy, so that one can
//! run handlers while the other syncs.

use std::mem::{replace, take};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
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
const TICK: Duration = Duration::from_secs(60);
/// How soon it looks again while it has work left, or is recovering.
const SOON: Duration = Duration::from_secs(1);
/// While callers are active, the thread pauses after a step of upkeep for this many times as long
/// as the step took.
const REST_PER_STEP: u32 = 16;

/// One group can sync while the next gathers, so a third thread would only wait.
const MAX_THREADS: usize = 2;

/// Runs under the writer lock, and returns what is to be done once that is released.
pub(crate) type Job = Box<dyn FnOnce(&mut Engine) -> Completion + Send>;
/// Waits for the job's commit and sends its answer.
pub(crate) type Completion = Box<dyn FnOnce(&Shared)>;

/// Where requests from other processes arrive. The first thread sleeps here, so that they need no
/// thread of their own until there is one.
pub(crate) trait Door: Send + Sync {
    /// Waits until `timeout`, a [wake-up](Self::wake) or a request, which it starts to serve.
    fn sleep(self: Arc<Self>, timeout: Duration);

    /// Ends the sleep, or else the next one.
    fn wake(&self);

    /// Takes no more requests.
    fn close(&self);
}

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

/// The asynchronous calls that wait, and the state of the threads that run them.
#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    /// The load of `jobs`.
    queued: Load,
    /// The load of the jobs that are running.
    running: Load,
    /// The threads that are running jobs or syncing their group.
    busy: usize,
    /// A thread is waiting for the writer lock in order to take `jobs`, so no other need try.
    is_claimed: bool,
    /// Commits have made upkeep due, which the first thread is to do.
    has_upkeep: bool,
    /// The first thread is to look at its deadlines again.
    has_news: bool,
    /// The threads that wait on the condition variable, and whether the first is at the door instead.
    asleep: usize,
    is_at_door: bool,
    thread_ids: Vec<ThreadId>,
}

/// What the first thread does besides jobs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Idling {
    Nothing,
    /// It gives the last commit its second copy.
    Repeats,
    /// It also does all other upkeep.
    Sweeps,
}

/// The engine behind its lock, with the queue and the threads that serve it.
pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub lock: WriterLock,
    idling: Idling,
    queue: Mutex<Queue>,
    woken: Condvar,
    door: Option<Arc<dyn Door>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Worker {
    /// The thread starts now if it has anything to do while idle, and otherwise with the first job.
    pub fn new(engine: Engine, idling: Idling, door: Option<Arc<dyn Door>>) -> Result<Arc<Self>> {
        let shared = engine.writer.shared.clone();
        let (queue, woken, threads) = Default::default();
        let worker = Arc::new_cyclic(|worker: &Weak<Self>| {
            let (worker, sleeper) = (worker.clone(), worker.clone());
            let wake =
                move || sleeper.upgrade().iter().for_each(|it| it.wake_first(&mut lock(&it.queue)));
            shared.wake_thread.get_or_init(|| Box::new(wake));
            let delegate = move || {
                idling == Idling::Sweeps && worker.upgrade().is_some_and(|it| it.ask_for_upkeep())
            };
            Self {
                shared,
                lock: WriterLock::new(engine, Box::new(delegate)),
                idling,
                queue,
                woken,
                door,
                threads,
            }
        });
        if idling != Idling::Nothing {
            worker.start(&mut lock(&worker.queue))?;
        }
        Ok(worker)
    }

    fn ask_for_upkeep(&self) -> bool {
        let mut queue = lock(&self.queue);
        if !replace(&mut queue.has_upkeep, true) {
            self.wake_first(&mut queue);
        }
        !self.shared.condition.is_closing()
    }

    fn wake_first(&self, queue: &mut Queue) {
        queue.has_news = true;
        match &self.door {
            Some(door) if take(&mut queue.is_at_door) => door.wake(),
            Some(_) => {}
            None => self.woken.notify_all(),
        }
    }

    /// Queues a job, or fails at once if the store is closing or the queue is full.
    pub fn submit(self: &Arc<Self>, load: Load, job: Job) -> Result<()> {
        let Limits { queued_operations, queued_bytes, .. } = self.shared.limits;
        limits::check("a batch", load.operations, queued_operations, "operations that may wait")?;
        // Locals are dropped before parameters, so a refused job is dropped with this lock
        // released. That matters because dropping it runs the application's code.
        let mut queue = lock(&self.queue);
        if self.shared.condition.is_closing() {
            return Err(Error::Closed);
        }
        let total = queue.queued.plus(queue.running).plus(load);
        // A call that is over the byte limit by itself is let in when nothing else is queued, or it
        // could never run. A job with no operations acts on an open claim, and is never refused.
        let is_too_heavy = total.bytes > queued_bytes.max(load.bytes);
        if load.operations > 0 && (total.operations > queued_operations || is_too_heavy) {
            return Err(Error::Overloaded);
        }
        if queue.thread_ids.is_empty() {
            self.start(&mut queue)?;
        } else if queue.busy > 0 && queue.thread_ids.len() < MAX_THREADS {
            // The second thread only adds throughput, so a failure to start it is ignored.
            let _one_will_do = self.start(&mut queue);
        }
        // If there are jobs already, the call that queued the first has woken a thread.
        if queue.jobs.is_empty() && queue.asleep > 0 {
            self.woken.notify_one();
        } else if queue.jobs.is_empty() && queue.is_at_door {
            self.wake_first(&mut queue);
        }
        queue.queued = queue.queued.plus(load);
        queue.jobs.push(job);
        Ok(())
    }

    /// Takes no more jobs, and waits for those that were accepted. The last handle can be dropped
    /// on one of the threads, which cannot wait: then this returns false, and the file closes when
    /// they end.
    pub fn stop(&self) -> bool {
        self.door.iter().for_each(|door| door.close());
        let mut queue = lock(&self.queue);
        // The queue is locked, so no thread can go to sleep between its check of the condition and
        // this wake-up.
        self.shared.condition.begin_closing();
        self.woken.notify_all();
        self.wake_first(&mut queue);
        if queue.thread_ids.contains(&thread::current().id()) {
            return false;
        }
        drop(queue);
        // Held while waiting, so that a second caller waits too.
        let mut threads = lock(&self.threads);
        threads.drain(..).for_each(|thread| drop(thread.join()));
        true
    }

    pub fn queued_operations(&self) -> usize {
        let queue = lock(&self.queue);
        queue.queued.plus(queue.running).operations
    }

    pub fn close(&self) -> Result<()> {
        self.lock.acquire()?.close()
    }

    fn start(self: &Arc<Self>, queue: &mut Queue) -> Result<()> {
        // Only the first thread does upkeep.
        let idling = if queue.thread_ids.is_empty() { self.idling } else { Idling::Nothing };
        let worker = self.clone();
        let thread =
            thread::Builder::new().name("counterfoil".into()).spawn(move || worker.run(idling))?;
        queue.thread_ids.push(thread.thread().id());
        lock(&self.threads).push(thread);
        Ok(())
    }

    /// The loop of one of the store's threads.
    fn run(&self, idling: Idling) {
        let mut next_tick = (idling == Idling::Sweeps).then(|| Instant::now() + SOON);
        let (mut commits, mut pause_while_full) = (0, SOON);
        let repeat_due = || self.shared.repeat_due().filter(|_| idling != Idling::Nothing);
        while let Some(has_jobs) =
            self.wait(idling, next_tick.into_iter().chain(repeat_due()).min())
        {
            if has_jobs {
                self.run_jobs();
            }
            if idling == Idling::Sweeps && take(&mut lock(&self.queue).has_upkeep) {
                let _never_reentrant =
                    self.lock.acquire().map(|mut engine| engine.upkeep_after_commits());
            }
            let started = Instant::now();
            if repeat_due().is_some_and(|due| started >= due) {
                let _never_reentrant = self.lock.acquire().map(|mut engine| engine.repeat_last());
            }
            let Some(next_tick) = &mut next_tick else { continue };
            if started >= *next_tick {
                let (more, is_behind) = self.lock.acquire().map_or((false, false), |mut engine| {
                    (engine.upkeep_when_idle(), engine.scheduler.scrubber.is_behind())
                });
                let before = replace(&mut commits, self.shared.counters().commits);
                let busy = commits != before || self.lock.is_contended();
                let rest = if busy { started.elapsed() * REST_PER_STEP } else { Duration::ZERO };
                let pause = if is_behind { SOON } else { TICK };
                *next_tick = Instant::now() + if more { rest.min(SOON) } else { pause };
                pause_while_full = TICK.min(pause_while_full * 2);
            }
            if self.shared.condition.trouble().is_some() {
                *next_tick = (Instant::now() + SOON).min(*next_tick);
            }
            // Room that is made soon is noticed soon, and a store that stays full is as quiet as any.
            if self.shared.condition.is_full() {
                *next_tick = (Instant::now() + pause_while_full).min(*next_tick);
            } else {
                pause_while_full = SOON;
            }
        }
    }

    /// Says whether there are jobs for this thread, which there may not be at `deadline`. Returns
    /// `None` once the store is closed and there are no more.
    fn wait(&self, idling: Idling, deadline: Option<Instant>) -> Option<bool> {
        let has_jobs = |queue: &Queue| !queue.jobs.is_empty() && !queue.is_claimed;
        let mut queue = lock(&self.queue);
        let is_first = idling != Idling::Nothing;
        let has_news = |queue: &mut Queue| is_first && take(&mut queue.has_news);
        if !has_news(&mut queue) && !has_jobs(&queue) && !self.shared.condition.is_closing() {
            let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
            let timeout = deadline.map_or(Duration::MAX, left);
            if let Some(door) = self.door.clone().filter(|_| is_first) {
                queue.is_at_door = true;
                drop(queue);
                door.sleep(timeout);
                queue = lock(&self.queue);
                queue.is_at_door = false;
            } else {
                queue.asleep += 1;
                let woken = self.woken.wait_timeout(queue, timeout);
                queue = woken.unwrap_or_else(PoisonError::into_inner).0;
                queue.asleep -= 1;
            }
            has_news(&mut queue);
        }
        let has_jobs = has_jobs(&queue);
        queue.is_claimed |= has_jobs;
        (has_jobs || !self.shared.condition.is_closing()).then_some(has_jobs)
    }

    fn run_jobs(&self) {
        // This fails only for a thread that already holds the lock or is syncing, which this one is
        // not.
        let engine = self.lock.acquire();
        // The jobs are taken under the writer lock, so that with two threads they still run in the
        // order of their calls.
        let mut queue = lock(&self.queue);
        let (jobs, load) = (take(&mut queue.jobs), take(&mut queue.queued));
        (queue.running, queue.is_claimed) = (queue.running.plus(load), false);
        queue.busy += 1;
        drop(queue);
        // Dropping a handler or waking a task runs the application's code, which may panic.
        let completions: Vec<_> = match engine {
            Ok(mut engine) => {
                jobs.into_iter().flat_map(|job| catch_panic(|| Ok(job(&mut engine)))).collect()
            }
            Err(_) => Vec::new(),
        };
        // The guard was dropped above, which committed the group or left it to another thread. The
        // load is taken off before the answers go out, so that a caller who submits again on
        // getting its answer is not refused for its own finished work.
        let mut queue = lock(&self.queue);
        (queue.running, queue.busy) = (queue.running.less(load), queue.busy - 1);
        drop(queue);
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
        // This closes the file if the last handle was dropped on one of the store's own threads.
        // See `stop`.
        let _nobody_to_tell = self.close();
    }
}
