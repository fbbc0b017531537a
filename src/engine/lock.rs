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

const TRIES_BEFORE_SLEEPING: usize = 16;

pub(crate) struct WriterLock {
    engine: Mutex<Engine>,
    /// Threads waiting for the lock. While there is one, the holder leaves the commit to it.
    waiting: AtomicUsize,
    inside: Mutex<Inside>,
    /// The last group that got a leader.
    led: Mutex<Option<Ticket>>,
    /// Set during a commit, and opened when that ends. A mutex would wake its waiters one by
    /// one, each only after the last has run; this wakes them all at once.
    gate: Mutex<Option<Arc<OnceLock<()>>>>,
}

/// The threads that would wait for themselves if they called the store.
#[derive(Clone, Copy, Default)]
struct Inside {
    holder: Option<ThreadId>,
    syncer: Option<ThreadId>,
}

impl WriterLock {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine: Mutex::new(engine),
            waiting: AtomicUsize::new(0),
            inside: Mutex::default(),
            led: Mutex::new(None),
            gate: Mutex::new(None),
        }
    }

    /// Fails if this thread holds the lock or is syncing, so that a handler or a subscriber is calling back.
    pub fn check_outside(&self) -> Result<()> {
        let Inside { holder, syncer } = *lock(&self.inside);
        if [holder, syncer].into_iter().flatten().any(|it| it == thread::current().id()) {
            Err(Error::Reentrant)
        } else {
            Ok(())
        }
    }

    pub fn acquire(&self) -> Result<WriterGuard<'_>> {
        self.check_outside()?;
        self.waiting.fetch_add(1, SeqCst);
        let engine = self.lock_writer();
        self.waiting.fetch_sub(1, SeqCst);
        let mut guard = self.guard(engine);
        guard.recover_if_due();
        Ok(guard)
    }

    fn guard<'a>(&'a self, engine: MutexGuard<'a, Engine>) -> WriterGuard<'a> {
        lock(&self.inside).holder = Some(thread::current().id());
        WriterGuard { lock: self, engine, gate: None, closed: None, leading: None }
    }

    fn lock_writer(&self) -> MutexGuard<'_, Engine> {
        // The lock is usually held for less time than falling asleep takes.
        for _ in 0..TRIES_BEFORE_SLEEPING {
            if let Ok(engine) = self.engine.try_lock() {
                return engine;
            }
            let gate = lock(&self.gate).clone();
            gate.map_or_else(thread::yield_now, |gate| *gate.wait());
        }
        lock(&self.engine)
    }

    /// Lets waiting callers go first. A mutex is not fair to them when a loop takes it again at once.
    pub fn give_way(&self) {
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

pub(crate) struct WriterGuard<'a> {
    lock: &'a WriterLock,
    engine: MutexGuard<'a, Engine>,
    /// Comes after `engine`, so that the gate opens on a lock that is free.
    gate: Option<Gate<'a>>,
    /// These two do their work as they are dropped, when the lock is free.
    closed: Option<SyncDuty<'a>>,
    leading: Option<Leading<'a>>,
}

struct SyncDuty<'a>(&'a WriterLock, Option<ClosedGroup>);

impl Drop for SyncDuty<'_> {
    fn drop(&mut self) {
        let this = thread::current().id();
        lock(&self.0.inside).syncer = Some(this);
        self.1 = None;
        lock(&self.0.inside).syncer.take_if(|syncer| *syncer == this);
    }
}

struct Leading<'a> {
    lock: &'a WriterLock,
    syncing: Ticket,
    group: Ticket,
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.syncing.wait();
        // It does not count as waiting, so no later group is ever left to it.
        let engine = self.lock.lock_writer();
        if engine.writer.pending().is_some_and(|pending| Arc::ptr_eq(pending, &self.group)) {
            drop(self.lock.guard(engine));
        }
    }
}

struct Gate<'a>(&'a WriterLock, Arc<OnceLock<()>>);

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        lock(&self.0.gate).take_if(|current| Arc::ptr_eq(current, &self.1));
        self.1.get_or_init(|| ());
    }
}

/// In `drop`, so that nothing, not even a panic, can leave a group with nobody to commit it.
impl Drop for WriterGuard<'_> {
    fn drop(&mut self) {
        let Engine { writer, scheduler, .. } = &mut *self.engine;
        let mut shut_gate = || {
            let gate = lock(&self.lock.gate).insert(Arc::default()).clone();
            self.gate = Some(Gate(self.lock, gate));
        };
        let may_wait = writer.hand_on();
        match (writer.pending(), writer.syncing()) {
            (None, _) => {}
            _ if may_wait && self.lock.is_contended() => {}
            (Some(group), Some(syncing)) if may_wait => {
                let led = lock(&self.lock.led).replace(group.clone());
                if led.is_none_or(|led| !Arc::ptr_eq(&led, group)) {
                    let (syncing, group) = (syncing.clone(), group.clone());
                    self.leading = Some(Leading { lock: self.lock, syncing, group });
                }
            }
            (Some(_), _) => {
                shut_gate();
                self.closed = Some(SyncDuty(self.lock, writer.close_group()));
            }
        }
        if scheduler.is_due(writer) {
            self.closed = None;
            scheduler.after_commits(writer);
        }
        lock(&self.lock.inside).holder = None;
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
