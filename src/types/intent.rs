//! What an operation asks for.

use std::fmt;
use std::str::FromStr;

use super::encoded::Encoded;
use super::error::{Error, Result};
use super::hex;
use super::id::{Issue, OperationId};
use super::outline::Outline;

/// An id, and all that is kept of the intent that it names. An operation, its claim and its
/// receipt each hold one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Intent {
    pub id: OperationId,
    pub issue: Issue,
    pub kind: String,
    pub payload_version: u32,
    pub fingerprint: Fingerprint,
    pub resolves: Option<String>,
    pub corrects: Option<String>,
    /// It is kept for as long as the detail is.
    pub outline: Option<Outline>,
}

impl Intent {
    /// The size of its outline and of the detail that goes with it.
    pub fn bytes_with_detail(&self, detail: Option<&Encoded>) -> usize {
        self.outline.as_ref().map_or(0, |it| it.0.len())
            + detail.map_or(0, |it| it.as_bytes().len())
    }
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
