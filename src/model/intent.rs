//! What an operation asks for, and how two intents under one id can differ.

use std::fmt;
use std::str::FromStr;

use super::id::{Issue, OperationId};
use super::key;
use crate::codec::{Encoded, hex};
use crate::error::{Error, Result};

/// An id, and all that is kept of the intent that it names. An operation, its claim and its
/// receipt each hold one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Intent {
    pub id: OperationId,
    pub issue: Issue,
    pub kind: String,
    pub payload_version: u32,
    pub fingerprint: Fingerprint,
    pub rules: Rules,
    pub resolves: Option<String>,
    pub corrects: Option<String>,
    /// Present only if refusals are explained. Retention drops it together with the detail.
    pub outline: Option<Outline>,
}

impl Intent {
    /// The scope and the canonical key of the review that it resolves.
    pub fn review(&self) -> Option<(String, String)> {
        let review = self.resolves.as_ref()?;
        Some((self.id.scope().to_owned(), key::canonical(review).into_owned()))
    }

    /// The size of its outline and of the detail that goes with it.
    pub fn bytes_with_detail(&self, detail: Option<&Encoded>) -> usize {
        self.outline.as_ref().map_or(0, |outline| outline.0.len())
            + detail.map_or(0, |detail| detail.as_bytes().len())
    }
}

/// The rules by which a payload was put into the canonical form for its fingerprint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Rules {
    /// Those of formats 1 and 2, which kept the order of a hashed collection, and took any field
    /// that is written as `None` for absent.
    #[default]
    Original,
    Current,
}

/// The SHA-256 of an intent: its kind, payload version, links and payload. It displays as hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(crate) [u8; 32]);

impl Fingerprint {
    /// The digest.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Reads 64 hex digits.
impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = hex::decode(text).and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Error::invalid("fingerprint", "it is not 64 hex digits"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}

/// The names of a payload's fields, each with a short hash of its value, as they are stored.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Outline(pub Box<[u8]>);

/// Leaves out the names, which may be private.
impl fmt::Debug for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Outline({} bytes)", self.0.len())
    }
}

/// One way in which an operation differs from the one that its id was first used for. It never
/// holds a value.
///
/// It displays as `kind`, `payload_version`, `resolves`, `corrects`, `payload` or the field's path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Difference {
    /// The kind.
    Kind,
    /// The version of the payload.
    PayloadVersion,
    /// The review that it [resolves](crate::Operation::resolves).
    Resolves,
    /// The operation that it [corrects](crate::Operation::corrects).
    Corrects,
    /// The payload as a whole: it has no fields, or the store has kept no outline of them. After some
    /// fields, it says that more differ: at most 16 are named.
    Payload,
    /// A field that has another value, or that only one of the two has. Its path is written as
    /// `delta`, `lines[2].price` or `tags["a b"]`, with controls escaped. A field of the payload
    /// itself that has one of the names above is written as `["kind"]`.
    Field(String),
}

impl Difference {
    /// Whether a path of this text would read as another sort of difference.
    pub(crate) fn is_own_name(text: &str) -> bool {
        let own = [Self::Kind, Self::PayloadVersion, Self::Resolves, Self::Corrects, Self::Payload];
        own.iter().any(|difference| difference.as_str() == text)
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Kind => "kind",
            Self::PayloadVersion => "payload_version",
            Self::Resolves => "resolves",
            Self::Corrects => "corrects",
            Self::Payload => "payload",
            Self::Field(path) => path,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
