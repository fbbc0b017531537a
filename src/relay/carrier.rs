//! Carries a stretch of one lane to the sink.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_channel::mpsc::UnboundedReceiver;
use futures_util::{FutureExt, StreamExt};

use super::inbox::{Inbox, Report};
use super::sink::{AsyncSink, Failure, Sink};
use crate::error::panic_message;
use crate::records::outbox::effect::Effect;

/// A slow receiver's deliveries are reported after this, and its lane is read afresh.
const STRETCH_TIME: Duration = Duration::from_millis(50);

/// Hands a stretch to one carrier.
pub(super) type Carrier = Box<dyn Fn(Stretch) + Send>;

/// Reports when it is dropped, so that the dispatcher never waits for a future that has gone.
pub(super) struct Stretch {
    pub inbox: Arc<Inbox>,
    pub effects: std::vec::IntoIter<Effect>,
    pub report: Option<Report>,
}

impl Stretch {
    pub async fn carry(mut self, sink: &impl AsyncSink) {
        let Self { inbox, effects, report: Some(report) } = &mut self else { return };
        let started = Instant::now();
        for effect in effects.take_while(|_| !inbox.is_stopping()) {
            let sent = AssertUnwindSafe(async { sink.deliver(&effect).await }).catch_unwind().await;
            let sent = sent.unwrap_or_else(|panic| {
                Err(Failure::later(format_args!("the sink panicked: {}", panic_message(&*panic))))
            });
            match sent {
                Ok(()) => report.delivered.push(effect),
                Err(failure) => return report.failed = Some((effect, failure)),
            }
            if started.elapsed() >= STRETCH_TIME {
                return;
            }
        }
    }

    pub fn carry_blocking(self, sink: &impl Sink) {
        let _never_pending = self.carry(&Blocking(sink)).now_or_never();
    }
}

pub(super) async fn carry_each(mut stretches: UnboundedReceiver<Stretch>, sink: &impl AsyncSink) {
    while let Some(stretch) = stretches.next().await {
        stretch.carry(sink).await;
    }
}

impl Drop for Stretch {
    fn drop(&mut self) {
        self.report.take().into_iter().for_each(|report| self.inbox.report(report));
    }
}

struct Blocking<'a, S>(&'a S);

impl<S: Sink> AsyncSink for Blocking<'_, S> {
    async fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        self.0.deliver(effect)
    }
}
