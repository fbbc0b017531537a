//! What readers of one open file have met, for the writer to deal with.

use std::fmt::Debug;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Default)]
pub(crate) struct Alarms {
    /// A page or a record is damaged, and no repair has dealt with it.
    pub damage: Alarm,
    /// The disk has failed a call. redb refuses every later one.
    pub failure: Alarm,
}

#[derive(Debug, Default)]
pub(crate) struct Alarm(AtomicBool);

impl Alarm {
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }
}
