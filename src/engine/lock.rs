//! Group commit across threads.
//!
//! Callers take turns at the writer, and each runs its own handler on its own thread. Whoever
//! finds nobody waiting behind it commits for everyone. So a lone caller commits at once, a group
//! is whatever arrived during the previous sync, and there is no timer.
//!
//! The sync happens after the lock is released, so the next group gathers meanwhile.
//! Its first caller to find that sync still running becomes its **leader**, who waits for the sync
//! and then comes back to close the group.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::thread::ThreadId;

use super::commit::writer::{ClosedGroup, Ticket};
use super::core::Engine;
use crate::error::{Error, Result};
use crate::sync::lock;

/// How often a thread tries the lock before it blocks on it.
const TRIES_BEFORE_SLEEPING: usize = 16;

/// The mutex around the engine. Releasing it is what commits a group: see [`WriterGuard`].
pub(crate) struct WriterLock {
    engine: Mutex<Engine>,
    /// Threads waiting for the lock. While there is one, the holder leaves the commit to it.
    waiting: AtomicUsize,
    active: Mutex<ActiveThreads>,
    /// The last group that got a leader, so that no group gets two.
    led: Mutex<Option<Ticket>>,
    /// Present while the holder closes a group, and opened when it releases the lock. Waiters sleep
    /// on this, which wakes them all at once. The mutex would wake them one at a time.
    gate: Mutex<Option<Arc<OnceLock<()>>>>,
    delegate: Delegate,
}

/// Asks the store's own thread to do the upkeep that is due, and says whether it will. That keeps the
/// work off the callers, and its large buffers out of the allocator's arenas for their threads.
pub(crate) type Delegate = Box<dyn Fn() -> bool + Send + Sync>;

/// The threads that would deadlock if they called the store: the one that holds the lock, and the
/// one that is syncing a group.
#[derive(Clone, Copy, Default)]
struct ActiveThreads {
    holder: Option<ThreadId>,
    syncer: Option<ThreadId>,
}

impl WriterLock {
    pub fn new(engine: Engine, delegate: Delegate) -> Self {
        Self {
            delegate,
            engine: Mutex::new(engine),
            waiting: AtomicUsize::new(0),
            active: Mutex::default(),
            led: Mutex::new(None),
            gate: Mutex::new(None),
        }
    }

    /// Fails if this thread holds the lock or is syncing, which means that a handler or a tracing
    /// subscriber is calling back into the store.
    pub fn check_not_reentrant(&self) -> Result<()> {
        let ActiveThreads { holder, syncer } = *lock(&self.active);
        if [holder, syncer].into_iter().flatten().any(|id| id == thread::current().id()) {
            Err(Error::Reentrant)
        } else {
            Ok(())
        }
    }

    /// Takes the lock, and runs a recovery first if one is due.
    pub fn acquire(&self) -> Result<WriterGuard<'_>> {
        self.check_not_reentrant()?;
        // Being counted is a promise: the holder may leave its group uncommitted, because this
        // thread will take the lock and deal with the group when it drops its own guard.
        self.waiting.fetch_add(1, SeqCst);
        let engine = self.lock_writer();
        self.waiting.fetch_sub(1, SeqCst);
        let mut guard = self.guard(engine);
        guard.recover_if_due();
        Ok(guard)
    }

    fn guard<'a>(&'a self, engine: MutexGuard<'a, Engine>) -> WriterGuard<'a> {
        lock(&self.active).holder = Some(thread::current().id());
        WriterGuard { lock: self, engine, gate: None, closed: None, leading: None }
    }

    fn lock_writer(&self) -> MutexGuard<'_, Engine> {
        // The lock is usually held for less time than falling asleep takes.
        for _ in 0..TRIES_BEFORE_SLEEPING {
            if let Ok(engine) = self.engine.try_lock() {
                return engine;
            }
            // Closing a group can take long, so sleep at the gate if there is one.
            let gate = lock(&self.gate).clone();
            gate.map_or_else(thread::yield_now, |gate| *gate.wait());
        }
        lock(&self.engine)
    }

    /// Lets waiting callers go first. A mutex is not fair to them when a loop takes it again at once.
    pub fn give_way(&self) {
        // The bound keeps a steady stream of callers from starving the loop that gives way.
        for _ in 0..1000 {
            if !self.is_contended() {
                break;
            }
            thread::yield_now();
        }
    }

    pub fn is_contended(&self) -> bool {
        self.waiting() > 0
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(SeqCst)
    }
}

/// The engine, locked. Dropping the guard decides who commits the pending group.
///
/// The order of the fields matters, since they are dropped in that order: the lock is released, the
/// gate opens, and only then does this thread sync a group or wait as its leader.
pub(crate) struct WriterGuard<'a> {
    lock: &'a WriterLock,
    engine: MutexGuard<'a, Engine>,
    /// Opens once the lock is free.
    gate: Option<Gate<'a>>,
    /// The group that this thread has closed, and syncs once the lock is free.
    closed: Option<SyncDuty<'a>>,
    /// The group that this thread comes back to close, once the sync before it has ended.
    leading: Option<LeaderDuty<'a>>,
}

/// Syncs a closed group when dropped, and marks this thread as the syncer meanwhile.
struct SyncDuty<'a>(&'a WriterLock, Option<ClosedGroup>);

impl SyncDuty<'_> {
    /// Syncs now instead of when the lock has been released.
    fn sync(self) {
        drop(self);
    }
}

impl Drop for SyncDuty<'_> {
    fn drop(&mut self) {
        let this = thread::current().id();
        lock(&self.0.active).syncer = Some(this);
        // Dropping the `ClosedGroup` is the sync. Next is `Committer::complete`.
        self.1 = None;
        // The next group's sync may have begun on another thread, whose mark must stay.
        lock(&self.0.active).syncer.take_if(|syncer| *syncer == this);
    }
}

/// When dropped, waits for the running sync, and then sees to it that `group` is committed.
struct LeaderDuty<'a> {
    lock: &'a WriterLock,
    syncing: Ticket,
    group: Ticket,
}

impl Drop for LeaderDuty<'_> {
    fn drop(&mut self) {
        self.syncing.wait();
        // The leader bypasses `acquire`, so it is not counted as waiting. If it were, a holder
        // could leave a later group to it, which the check below would then not commit.
        let engine = self.lock.lock_writer();
        // Another caller may have closed the group meanwhile. If not, dropping a guard deals with
        // it.
        if engine.writer.pending().is_some_and(|pending| Arc::ptr_eq(pending, &self.group)) {
            drop(self.lock.guard(engine));
        }
    }
}

/// Wakes the threads that sleep at the gate when it is dropped.
struct Gate<'a>(&'a WriterLock, Arc<OnceLock<()>>);

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        // The lock is free by now, so the next holder may have put up a gate of its own.
        lock(&self.0.gate).take_if(|current| Arc::ptr_eq(current, &self.1));
        self.1.get_or_init(|| ());
    }
}

/// This is done in `drop` so that not even a panic can leave a group with nobody to commit it.
impl Drop for WriterGuard<'_> {
    fn drop(&mut self) {
        let Engine { writer, scheduler, .. } = &mut *self.engine;
        let mut shut_gate = || {
            let gate = lock(&self.lock.gate).insert(Arc::default()).clone();
            self.gate = Some(Gate(self.lock, gate));
        };
        let may_wait = writer.may_pass_on();
        match (writer.pending(), writer.syncing()) {
            (None, _) => {}
            // Another thread is about to take the lock. It adds to the group, and decides in its
            // turn.
            _ if may_wait && self.lock.is_contended() => {}
            // The previous group is still syncing, so this one stays open to gather more. The first
            // thread to get here becomes its leader, and the others only wait for their answers.
            (Some(group), Some(syncing)) if may_wait => {
                let led = lock(&self.lock.led).replace(group.clone());
                if led.is_none_or(|led| !Arc::ptr_eq(&led, group)) {
                    let (syncing, group) = (syncing.clone(), group.clone());
                    self.leading = Some(LeaderDuty { lock: self.lock, syncing, group });
                }
            }
            // This thread commits. `Writer::close_group` stages the group under the lock, and the
            // `SyncDuty` syncs it after the lock is released.
            (Some(_), _) => {
                shut_gate();
                self.closed = Some(SyncDuty(self.lock, writer.close_group()));
            }
        }
        if scheduler.is_due(writer) && !(scheduler.may_wait(writer) && (self.lock.delegate)()) {
            // Upkeep plans from the durable state and would wait for the group's sync, which is
            // this thread's to do. So sync it here, with the lock still held.
            if let Some(duty) = self.closed.take() {
                duty.sync();
            }
            scheduler.after_commits(writer);
        }
        lock(&self.lock.active).holder = None;
    }
}

impl Deref for WriterGuard<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for WriterGuard<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}
