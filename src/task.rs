//! Work that runs beside the commits.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::thread::JoinHandle;

use crate::sync::lock;

/// Where a [`Task`] runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    /// On another thread.
    Thread,
    /// On the thread that asks for its result. Other work still comes between its start and its
    /// end, but nothing depends on timing, so a simulation repeats exactly.
    Deferred,
}

type Work<T> = Box<dyn FnOnce() -> T + Send>;
pub(crate) type Waiter = Work<()>;
type Outcome<T> = OnceLock<Mutex<Option<thread::Result<T>>>>;

/// Runs tasks in turn on one thread, which starts with the first of them and sleeps between them.
///
/// glibc gives each new thread the next of its arenas, and an arena keeps much of what is freed in it.
/// So a thread for each task would leave a task's worth of memory in every one.
pub(crate) struct Helper {
    pub runner: Runner,
    thread: Option<(Sender<Work<()>>, JoinHandle<()>)>,
}

impl Helper {
    pub fn new(runner: Runner) -> Self {
        Self { runner, thread: None }
    }

    /// The work is deferred if the system has no thread to spare.
    pub fn start<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        if self.runner == Runner::Thread && self.thread.is_none() {
            let (sender, queue) = channel::<Work<()>>();
            let serve = move || queue.into_iter().for_each(|work| work());
            let spawned = thread::Builder::new().name("counterfoil-task".into()).spawn(serve);
            self.thread = spawned.ok().map(|thread| (sender, thread));
        }
        let Some((sender, _)) = &self.thread else { return Task::deferred(work) };
        let outcome = Arc::<Outcome<T>>::default();
        let task = Task { work: None, outcome: Some(outcome.clone()) };
        let run = move || _ = outcome.set(Mutex::new(Some(catch_unwind(AssertUnwindSafe(work)))));
        // The thread outlives its sender, but if it had not, the work would be done here.
        sender.send(Box::new(run)).unwrap_or_else(|unsent| unsent.0());
        task
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _no_task_lets_a_panic_out = thread.join();
        }
    }
}

/// Work whose result is collected later. Dropping a task waits for it, so that whatever the work
/// holds, such as a snapshot, is released by then.
pub(crate) struct Task<T> {
    work: Option<Work<T>>,
    outcome: Option<Arc<Outcome<T>>>,
}

impl<T: Send + 'static> Task<T> {
    /// A task that runs when its result is asked for.
    pub fn deferred(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self { work: Some(Box::new(work)), outcome: None }
    }

    /// Whether [`finish`](Self::finish) would wait for another thread.
    pub fn is_running(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.get().is_none())
    }

    /// Something that waits until the task no longer [runs](Self::is_running), on any thread.
    pub fn waiter(&self) -> Waiter {
        let outcome = self.outcome.clone();
        Box::new(move || outcome.iter().for_each(|outcome| _ = outcome.wait()))
    }

    /// Returns the result, or goes on with the task's panic.
    pub fn finish(mut self) -> T {
        match (self.work.take(), self.wait()) {
            (Some(work), _) => work(),
            (_, Some(done)) => done.unwrap_or_else(|panic| resume_unwind(panic)),
            (None, None) => unreachable!("a task is finished once"),
        }
    }
}

impl<T> Task<T> {
    fn wait(&mut self) -> Option<thread::Result<T>> {
        lock(self.outcome.take()?.wait()).take()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let _unwanted = self.wait();
    }
}
