//! The traits that deliver effects, and the failures that they report.

use std::fmt::Display;
use std::time::Duration;

use crate::records::outbox::effect::Effect;

/// Sends effects, blocking its thread. A closure will do.
///
/// It is called for several lanes at once, and may be given an effect again after it succeeded.
/// It must give up after a time of its own, since the relay waits for it.
pub trait Sink: Send + Sync + 'static {
    /// Succeeds only once the receiver has taken the effect for good.
    ///
    /// # Errors
    ///
    /// A [`Failure`], whose kind says what the relay is to do. A panic counts as
    /// [`Failure::later`].
    fn deliver(&self, effect: &Effect) -> Result<(), Failure>;
}

impl<F: Fn(&Effect) -> Result<(), Failure> + Send + Sync + 'static> Sink for F {
    fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        self(effect)
    }
}

impl Sink for Box<dyn Sink> {
    fn deliver(&self, effect: &Effect) -> Result<(), Failure> {
        (**self).deliver(effect)
    }
}

/// As [`Sink`], on any async runtime. A closure from an [`Effect`] to a future will do.
pub trait AsyncSink: Sync {
    /// As [`Sink::deliver`].
    fn deliver(&self, effect: &Effect) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<F: Fn(Effect) -> D + Sync, D: Future<Output = Result<(), Failure>> + Send> AsyncSink for F {
    fn deliver(&self, effect: &Effect) -> impl Future<Output = Result<(), Failure>> + Send {
        self(effect.clone())
    }
}

/// What became of a batch: one answer for each of its effects, in their order, or one failure for all.
pub type BatchOutcome = Result<Vec<Result<(), Failure>>, Failure>;

/// Sends many effects in one request, blocking its thread. A closure will do.
///
/// A batch has [one effect of each lane](crate::Relay::effects_per_lane), so no answer can put a lane
/// out of order. The rules of a [`Sink`] hold here too.
pub trait BatchSink: Send + Sync + 'static {
    /// Says of each effect whether the receiver has taken it for good.
    ///
    /// # Errors
    ///
    /// A [`Failure`] of the whole request. Unless the receiver is [unreachable](Failure::unreachable),
    /// the relay then halves the batch until the effect that is at fault is alone, and parks no other. A
    /// panic, or another number of answers than of effects, counts as [`Failure::later`].
    fn deliver(&self, effects: &[Effect]) -> BatchOutcome;
}

impl<F: Fn(&[Effect]) -> BatchOutcome + Send + Sync + 'static> BatchSink for F {
    fn deliver(&self, effects: &[Effect]) -> BatchOutcome {
        self(effects)
    }
}

/// As [`BatchSink`], on any async runtime. A closure from the effects to a future will do.
pub trait AsyncBatchSink: Sync {
    /// As [`BatchSink::deliver`].
    fn deliver(&self, effects: &[Effect]) -> impl Future<Output = BatchOutcome> + Send;
}

impl<F: Fn(Vec<Effect>) -> D + Sync, D: Future<Output = BatchOutcome> + Send> AsyncBatchSink for F {
    fn deliver(&self, effects: &[Effect]) -> impl Future<Output = BatchOutcome> + Send {
        self(effects.to_vec())
    }
}

/// Why an effect was not delivered, or may not have been. It displays as its reason, escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", reason.escape_debug())]
pub struct Failure {
    pub(super) kind: FailureKind,
    pub(super) reason: String,
    pub(super) retry_after: Option<Duration>,
    /// Set only by [`Failure::ambiguous_refusal`].
    pub(super) may_be_refusal: bool,
}

/// What a relay does about a [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// Every lane waits, and one effect at a time is tried for as long as it takes.
    Unreachable,
    /// This lane waits, and is tried again for as long as it takes.
    Later,
    /// The effect is parked, and its lane waits for a person.
    Refused,
    /// The effect may be at fault, or the receiver. This lane waits, and others are tried. If they fail too, the
    /// relay slows to a trickle until one gets through.
    Ambiguous,
}

impl Failure {
    /// The receiver takes nothing at present: it is down, overloaded or does not know us.
    pub fn unreachable(reason: impl Display) -> Self {
        Self::new(FailureKind::Unreachable, reason)
    }

    /// This effect may get through later, or its answer was lost.
    pub fn later(reason: impl Display) -> Self {
        Self::new(FailureKind::Later, reason)
    }

    /// The receiver will not take this effect.
    pub fn refused(reason: impl Display) -> Self {
        Self::new(FailureKind::Refused, reason)
    }

    /// This may be an outage, or may happen to this effect alone, as with a 502. It is tried for as long as it takes.
    pub fn ambiguous(reason: impl Display) -> Self {
        Self::new(FailureKind::Ambiguous, reason)
    }

    /// This may be an outage, or a refusal of this effect, as with a 403. The effect is parked once it has failed eight
    /// times while other lanes delivered, with no sign that the receiver fails any for a while only.
    pub fn ambiguous_refusal(reason: impl Display) -> Self {
        Self { may_be_refusal: true, ..Self::ambiguous(reason) }
    }

    /// Waits at least this long, up to an hour, before the next attempt.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// What the relay does about it.
    #[must_use]
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The wait that the receiver asked for.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    fn new(kind: FailureKind, reason: impl Display) -> Self {
        Self { kind, reason: reason.to_string(), retry_after: None, may_be_refusal: false }
    }
}
