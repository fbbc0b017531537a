//! Locks that ignore poisoning. A panic in the application's code is caught where that code runs,
//! and after a panic in a commit the store drops what it holds in memory, so no half-changed data
//! is used.

use std::sync::{
    Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError,
};

use crate::error::{Error, Result};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if somebody else holds the lock.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

pub(crate) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn try_read<T>(lock: &RwLock<T>) -> Option<RwLockReadGuard<'_, T>> {
    match lock.try_read() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

pub(crate) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// The process that made something. The child of a `fork` inherits open files and their locks, but
/// none of the threads, so it must neither use nor close what its parent made.
#[derive(Debug, Clone)]
pub(crate) struct Owner(forkguard::Guard);

impl Owner {
    pub fn this_process() -> Self {
        Self(forkguard::new())
    }

    pub fn is_this_process(&self) -> bool {
        // A guard reports each fork once, so a copy is asked.
        !self.0.clone().detected_fork()
    }

    pub fn check(&self) -> Result<()> {
        if self.is_this_process() { Ok(()) } else { Err(Error::Forked) }
    }
}
