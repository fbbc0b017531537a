//! What a handler decides.

use std::fmt;

use serde::Serialize;

use super::id::check_name;
use crate::codec::Encoded;
use crate::error::Result;
use crate::limits;
use crate::limits::MAX_BYTES;

/// A handler's decision. All three are stored and replayed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome<T> {
    /// The operation happens, with this result. Its writes commit and it takes the next revision.
    Accepted(T),
    /// The operation breaks a rule. Its writes are dropped.
    Rejected(Rejection),
    /// A person has to decide. Its writes are dropped, and its receipt is kept until another
    /// operation [resolves](crate::Operation::resolves) it.
    NeedsReview(Review),
}

impl<T> Outcome<T> {
    /// A rejection under `rule`, with whatever would `help` the sender to correct it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if the rule is blank or longer than 255 bytes,
    /// or the help cannot be encoded.
    pub fn rejected(rule: &str, help: impl Serialize) -> Result<Self> {
        Rejection::new(rule, Encoded::new("the help", &help, MAX_BYTES)?).map(Self::Rejected)
    }

    /// A request for review: the `base` that the operation assumed, what came `between` that
    /// and now, and the `resolutions` that a person may choose from.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if a resolution is blank or longer than 255
    /// bytes, or a value cannot be encoded.
    pub fn needs_review(
        base: impl Serialize,
        between: impl Serialize,
        resolutions: &[&str],
    ) -> Result<Self> {
        let base = Encoded::new("the base", &base, MAX_BYTES)?;
        let between = Encoded::new("what came between", &between, MAX_BYTES)?;
        Review::new(base, between, resolutions).map(Self::NeedsReview)
    }

    /// Which of the three this is.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Accepted(_) => Verdict::Accepted,
            Self::Rejected(_) => Verdict::Rejected,
            Self::NeedsReview(_) => Verdict::NeedsReview,
        }
    }

    /// The result, if the operation was accepted.
    #[must_use]
    pub fn accepted(&self) -> Option<&T> {
        match self {
            Self::Accepted(result) => Some(result),
            Self::Rejected(_) | Self::NeedsReview(_) => None,
        }
    }

    /// The result by value, if the operation was accepted.
    #[must_use]
    pub fn into_accepted(self) -> Option<T> {
        if let Self::Accepted(result) = self { Some(result) } else { None }
    }

    pub(crate) fn try_map<U>(&self, map: impl FnOnce(&T) -> Result<U>) -> Result<Outcome<U>> {
        Ok(match self {
            Self::Accepted(result) => Outcome::Accepted(map(result)?),
            Self::Rejected(rejection) => Outcome::Rejected(rejection.clone()),
            Self::NeedsReview(review) => Outcome::NeedsReview(review.clone()),
        })
    }
}

impl Outcome<Encoded> {
    /// The size that counts against the limit on results.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Accepted(result) => result.0.len(),
            Self::Rejected(rejection) => rejection.help.0.len(),
            Self::NeedsReview(review) => review.base.0.len() + review.between.0.len(),
        }
    }
}

/// An [`Outcome`] without its contents.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
pub enum Verdict {
    /// See [`Outcome::Accepted`].
    Accepted,
    /// See [`Outcome::Rejected`].
    Rejected,
    /// See [`Outcome::NeedsReview`].
    NeedsReview,
}

impl Verdict {
    pub(crate) const ALL: [Self; 3] = [Self::Accepted, Self::Rejected, Self::NeedsReview];
}

/// Writes `accepted`, `rejected` or `needs-review`.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
            Self::NeedsReview => "needs-review",
        })
    }
}

/// Why an operation was rejected.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub(crate) rule: String,
    pub(crate) help: Encoded,
}

impl Rejection {
    /// The store's own rule for an operation that resolves something other than an open review.
    /// The help is the key that it named.
    pub const NO_OPEN_REVIEW: &str = "no-open-review";
    /// The store's own rule for an operation that corrects one that was never seen.
    /// The help is the key that it named.
    pub const NOTHING_TO_CORRECT: &str = "nothing-to-correct";
    /// The store's own rule for a claim whose outcome was
    /// [never found out](crate::Settlement::Expired). Only a listing of receipts shows it: to every
    /// other call the id is expired.
    pub const EXPIRED: &str = "counterfoil.expired";

    /// As [`Outcome::rejected`], with help that is encoded already.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if the rule is blank or longer than 255 bytes.
    pub fn new(rule: &str, help: Encoded) -> Result<Self> {
        check_name("rule", rule).map(|()| Self { rule: rule.to_owned(), help })
    }

    /// The rule that was broken.
    #[must_use]
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// What would help to correct the operation.
    #[must_use]
    pub fn help(&self) -> &Encoded {
        &self.help
    }
}

/// What a person needs to review an operation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Review {
    pub(crate) base: Encoded,
    pub(crate) between: Encoded,
    pub(crate) resolutions: Vec<String>,
}

impl Review {
    /// As [`Outcome::needs_review`], with values that are encoded already.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if a resolution is blank or longer than 255 bytes;
    /// [`Error::TooLarge`](crate::Error::TooLarge) for more than 255 of them.
    pub fn new(base: Encoded, between: Encoded, resolutions: &[&str]) -> Result<Self> {
        limits::check("a review", resolutions.len(), 255, "resolutions")?;
        resolutions.iter().try_for_each(|name| check_name("resolution", name))?;
        Ok(Self {
            base,
            between,
            resolutions: resolutions.iter().map(|&name| name.to_owned()).collect(),
        })
    }

    /// The state that the operation assumed.
    #[must_use]
    pub fn base(&self) -> &Encoded {
        &self.base
    }

    /// What came between that state and the operation.
    #[must_use]
    pub fn between(&self) -> &Encoded {
        &self.between
    }

    /// The resolutions that are allowed.
    #[must_use]
    pub fn resolutions(&self) -> &[String] {
        &self.resolutions
    }
}
