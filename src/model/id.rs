//! The identity of an operation.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::key;
use crate::clock::Timestamp;
use crate::error::{Error, Result};

pub(crate) const MAX_NAME_BYTES: usize = 255;

/// Names one intent: a scope and a key, each 1 to 255 bytes and not blank.
///
/// The **scope** is the authenticated tenant, account or device. Never use a credential, which may
/// be rotated between attempts, or anything read from the request's body. The **key** is chosen
/// once for an intent and sent again with every retry. A UUID is the same key in either letter
/// case, with or without its hyphens, in braces or as a URN. Any other key is compared exactly.
///
/// Two ids are equal if their scopes and keys are the same; a stated issue time does not count.
#[derive(Clone)]
pub struct OperationId {
    /// The scope, then the key, in one allocation.
    text: Box<str>,
    scope_bytes: usize,
    issued_at: Option<Timestamp>,
    /// The key that an older release made of the same request, if that is no spelling of this one.
    pub(crate) former_key: Option<Box<str>>,
}

impl OperationId {
    /// The id of `key` within `scope`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if either is blank or longer than 255 bytes.
    pub fn new(scope: impl AsRef<str>, key: impl AsRef<str>) -> Result<Self> {
        let (scope, key) = (scope.as_ref(), key.as_ref());
        check_name("scope", scope)?;
        check_name("key", key)?;
        Ok(Self {
            text: [scope, key].concat().into(),
            scope_bytes: scope.len(),
            issued_at: None,
            former_key: None,
        })
    }

    /// States when the intent was made, so that work older than the retention window is
    /// [expired](Error::Expired) instead of run. It is no part of the intent, and a dated key's
    /// own time overrides it.
    #[must_use]
    pub fn issued_at(mut self, time: Timestamp) -> Self {
        self.issued_at = Some(time);
        self
    }

    /// The time that was given to [`issued_at`](Self::issued_at).
    #[must_use]
    pub fn stated_issue_time(&self) -> Option<Timestamp> {
        self.issued_at
    }

    /// The scope.
    #[must_use]
    pub fn scope(&self) -> &str {
        &self.text[..self.scope_bytes]
    }

    /// The key, as it was spelled. In a new receipt, a UUID is hyphenated and in lower case.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.text[self.scope_bytes..]
    }

    /// The id's issue time. A generated key's date always counts, and that of another UUIDv7 only
    /// if the store `reads_dates`.
    pub(crate) fn issue(&self, reads_dates: bool) -> Issue {
        let dated = key::date_in(self.key(), reads_dates);
        dated.map(Issue::Dated).or(self.issued_at.map(Issue::Stated)).unwrap_or(Issue::Unknown)
    }

    /// Replaces the key with another spelling of it.
    pub(crate) fn respell(&mut self, key: &str) {
        self.text = [self.scope(), key].concat().into();
    }
}

impl PartialEq for OperationId {
    fn eq(&self, other: &Self) -> bool {
        self.scope() == other.scope() && key::same(self.key(), other.key())
    }
}

impl Eq for OperationId {}

impl Hash for OperationId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scope(), key::canonical(self.key())).hash(state);
    }
}

impl fmt::Debug for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperationId").field(&self.scope()).field(&self.key()).finish()
    }
}

/// What is known of when an intent was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Issue {
    Unknown,
    /// The caller gave the time beside an opaque key. A retry may change it or leave it out.
    Stated(Timestamp),
    /// The time is inside the key, where no retry can change it.
    Dated(Timestamp),
}

impl Issue {
    pub fn time(self) -> Option<Timestamp> {
        match self {
            Self::Unknown => None,
            Self::Stated(time) | Self::Dated(time) => Some(time),
        }
    }
}

/// The rule for scopes, keys, kinds and rules.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES {
        let reason = format!("it is {} bytes long, and the limit is {MAX_NAME_BYTES}", name.len());
        Err(Error::invalid(what, reason))
    } else if name.chars().all(char::is_whitespace) {
        Err(Error::invalid(what, "it is blank"))
    } else {
        Ok(())
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}
