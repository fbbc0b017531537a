//! Work that runs beside the commits.

use std::sync::{Arc, Mutex};
use std::thread;
use std::thread::JoinHandle;

use crate::sync::lock;

/// Where a [`Task`] runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runner {
    /// On a thread of its own.
    Thread,
    /// On the thread that asks for its result. Other work still comes between its start and its
    /// end, but nothing depends on timing, so a simulation repeats exactly.
    Deferred,
}

/// Work whose result is collected later. Dropping a task waits for its thread, so that whatever the
/// work holds, such as a snapshot, is released by then.
pub(crate) struct Task<T> {
    work: Arc<Mutex<Option<Work<T>>>>,
    thread: Option<JoinHandle<Option<T>>>,
}

type Work<T> = Box<dyn FnOnce() -> T + Send>;

impl<T: Send + 'static> Task<T> {
    /// The work is deferred if the system has no thread to spare.
    pub fn start(runner: Runner, work: impl FnOnce() -> T + Send + 'static) -> Self {
        // A failed spawn drops its closure, so the work is shared with the thread and not moved
        // into it. That leaves it here for `finish` to run.
        let work = Arc::new(Mutex::new(Some(Box::new(work) as Work<T>)));
        let spawn = || {
            let work = work.clone();
            thread::Builder::new().name("counterfoil-task".into()).spawn(move || run(&work)).ok()
        };
        Self { thread: (runner == Runner::Thread).then(spawn).flatten(), work }
    }

    /// Whether [`finish`](Self::finish) would wait for another thread.
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Returns the result, or goes on with the task's panic.
    pub fn finish(mut self) -> T {
        let done = match self.thread.take().map(JoinHandle::join) {
            Some(joined) => joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => run(&self.work),
        };
        done.unwrap_or_else(|| unreachable!("a task runs once"))
    }
}

fn run<T>(work: &Mutex<Option<Work<T>>>) -> Option<T> {
    lock(work).take().map(|work| work())
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let _unwanted = self.thread.take().map(JoinHandle::join);
    }
}
