//! Group commit across threads.
//!
//! Callers take turns at the writer, and each runs its own handler on its own thread. Whoever
//! finds nobody waiting behind it commits for everyone. So a lone caller commits at once, a group
//! is whatever arrived during the previous sync, and there is no timer.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, ThreadId};

use crate::engine::writer::Writer;
use crate::sync::lock;
use crate::types::error::{Error, Result};

const TRIES_BEFORE_SLEEPING: usize = 16;

pub(crate) struct Turns {
    writer: Mutex<Writer>,
    /// Threads that will take a turn. Each takes over the duty to commit.
    waiting: AtomicUsize,
    holder: Mutex<Option<ThreadId>>,
    /// Is there during a commit, and opens when that ends. A mutex would wake its waiters one by
    /// one, each only after the last has run; this wakes them all at once.
    gate: Mutex<Option<Arc<OnceLock<()>>>>,
}

impl Turns {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer: Mutex::new(writer),
            waiting: AtomicUsize::new(0),
            holder: Mutex::new(None),
            gate: Mutex::new(None),
        }
    }

    /// Fails if this thread is in a turn already, which means that a handler is calling back.
    pub fn check_outside(&self) -> Result<()> {
        let holder = *lock(&self.holder);
        if holder.is_some_and(|it| it == thread::current().id()) {
            Err(Error::Reentrant)
        } else {
            Ok(())
        }
    }

    pub fn take(&self) -> Result<Turn<'_>> {
        self.check_outside()?;
        self.waiting.fetch_add(1, SeqCst);
        let writer = self.lock_writer();
        self.waiting.fetch_sub(1, SeqCst);
        *lock(&self.holder) = Some(thread::current().id());
        Ok(Turn { turns: self, writer, gate: None })
    }

    fn lock_writer(&self) -> MutexGuard<'_, Writer> {
        // Most turns take less time than falling asleep does.
        for _ in 0..TRIES_BEFORE_SLEEPING {
            if let Ok(writer) = self.writer.try_lock() {
                return writer;
            }
            let gate = lock(&self.gate).clone();
            gate.map_or_else(thread::yield_now, |gate| *gate.wait());
        }
        lock(&self.writer)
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
        self.waiting.load(SeqCst) > 0
    }
}

pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    writer: MutexGuard<'a, Writer>,
    /// Comes after `writer`, so that the gate opens on a lock that is free.
    gate: Option<Gate<'a>>,
}

struct Gate<'a>(&'a Turns, Arc<OnceLock<()>>);

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        lock(&self.0.gate).take_if(|current| Arc::ptr_eq(current, &self.1));
        self.1.get_or_init(|| ());
    }
}

/// In `drop`, so that nothing, not even a panic, can leave a group with nobody to commit it.
impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !(self.turns.is_contended() && self.writer.hand_on()) {
            self.gate =
                Some(Gate(self.turns, lock(&self.turns.gate).insert(Arc::default()).clone()));
            self.writer.commit();
        }
        self.writer.upkeep_after_commit();
        *lock(&self.turns.holder) = None;
    }
}

impl Deref for Turn<'_> {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.writer
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }
}
