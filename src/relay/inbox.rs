//! What the store, the carriers and the relay's owner tell the dispatcher.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::schedule::MAX_READY;
use super::sink::Failure;
use crate::records::outbox::effect::Effect;
use crate::sync::lock;

/// How a carrier's stretch of a lane ended.
pub(super) struct Report {
    pub carrier: usize,
    pub lane: String,
    pub delivered: Vec<Effect>,
    pub failed: Option<(Effect, Failure)>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub lanes: BTreeSet<String>,
    pub has_overflowed: bool,
    pub reports: Vec<Report>,
    has_news: bool,
}

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    posted: Condvar,
    stopping: AtomicBool,
}

impl Inbox {
    pub fn wake(&self, lanes: Vec<String>) {
        self.post(|mail| {
            mail.has_overflowed |= mail.lanes.len() >= MAX_READY;
            if !mail.has_overflowed {
                mail.lanes.extend(lanes);
            }
        });
    }

    pub fn report(&self, report: Report) {
        self.post(|mail| mail.reports.push(report));
    }

    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.post(|_| {});
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Waits for news, but no longer than `timeout`.
    pub fn collect(&self, timeout: Duration) -> Mail {
        let waited = self.posted.wait_timeout_while(lock(&self.mail), timeout, |it| !it.has_news);
        take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) {
        let mut mail = lock(&self.mail);
        write(&mut mail);
        mail.has_news = true;
        self.posted.notify_one();
    }
}
