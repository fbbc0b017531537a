//! The stored form of an intent, with which a receipt and a claim both begin.

use bincode::{BorrowDecode, Encode};

use crate::time::timestamp::Timestamp;
use crate::types::id::{Issue, OperationId};
use crate::types::intent::{Fingerprint, Intent};
use crate::types::outline::Outline;

#[derive(Encode, BorrowDecode)]
pub(crate) struct IntentRef<'a> {
    pub scope: &'a str,
    pub key: &'a str,
    pub(super) issue: StoredIssue,
    pub kind: &'a str,
    pub(super) payload_version: u32,
    pub(super) fingerprint: [u8; 32],
    pub(super) resolves: Option<&'a str>,
    pub(super) corrects: Option<&'a str>,
}

impl IntentRef<'_> {
    pub fn issue(&self) -> Issue {
        self.issue.into()
    }

    /// Returns `None` if the id is not a valid one.
    pub fn to_intent(&self, outline: Option<&[u8]>) -> Option<Intent> {
        Some(Intent {
            id: OperationId::new(self.scope, self.key).ok()?,
            issue: self.issue(),
            kind: self.kind.to_owned(),
            payload_version: self.payload_version,
            fingerprint: Fingerprint(self.fingerprint),
            resolves: self.resolves.map(str::to_owned),
            corrects: self.corrects.map(str::to_owned),
            outline: outline.map(|it| Outline(it.into())),
        })
    }
}

impl<'a> From<&'a Intent> for IntentRef<'a> {
    fn from(intent: &'a Intent) -> Self {
        Self {
            scope: intent.id.scope(),
            key: intent.id.key(),
            issue: intent.issue.into(),
            kind: &intent.kind,
            payload_version: intent.payload_version,
            fingerprint: intent.fingerprint.0,
            resolves: intent.resolves.as_deref(),
            corrects: intent.corrects.as_deref(),
        }
    }
}

#[derive(Clone, Copy, Encode, BorrowDecode)]
pub(super) enum StoredIssue {
    Unknown,
    Stated(i64),
    Dated(i64),
}

impl From<Issue> for StoredIssue {
    fn from(issue: Issue) -> Self {
        match issue {
            Issue::Unknown => Self::Unknown,
            Issue::Stated(time) => Self::Stated(time.unix_millis()),
            Issue::Dated(time) => Self::Dated(time.unix_millis()),
        }
    }
}

impl From<StoredIssue> for Issue {
    fn from(issue: StoredIssue) -> Self {
        match issue {
            StoredIssue::Unknown => Self::Unknown,
            StoredIssue::Stated(time) => Self::Stated(Timestamp::from_unix_millis(time)),
            StoredIssue::Dated(time) => Self::Dated(Timestamp::from_unix_millis(time)),
        }
    }
}
