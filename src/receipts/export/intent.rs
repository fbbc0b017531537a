//! The members of an intent, with which the lines of a receipt and of a claim both begin.

use serde::{Deserialize, Serialize};

use crate::kind::bytes::{Base64, Hex};
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;
use crate::types::id::{Issue, OperationId};
use crate::types::intent::{Fingerprint, Intent};
use crate::types::outline::Outline;

/// A `TERSE` line leaves out the members that are null or false.
#[derive(Serialize, Deserialize)]
pub(crate) struct IntentLine<const TERSE: bool> {
    scope: String,
    key: String,
    #[serde(skip_serializing_if = "Self::leaves_out")]
    issued_at: Option<i64>,
    #[serde(default, skip_serializing_if = "Self::leaves_out")]
    dated: bool,
    kind: String,
    payload_version: u32,
    fingerprint: Hex<32>,
    #[serde(skip_serializing_if = "Self::leaves_out")]
    resolves: Option<String>,
    #[serde(skip_serializing_if = "Self::leaves_out")]
    corrects: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outline: Option<Base64>,
}

impl<const TERSE: bool> From<Intent> for IntentLine<TERSE> {
    fn from(intent: Intent) -> Self {
        Self {
            scope: intent.id.scope().to_owned(),
            key: intent.id.key().to_owned(),
            issued_at: intent.issue.time().map(Timestamp::unix_millis),
            dated: matches!(intent.issue, Issue::Dated(_)),
            kind: intent.kind,
            payload_version: intent.payload_version,
            fingerprint: Hex(intent.fingerprint.0),
            resolves: intent.resolves,
            corrects: intent.corrects,
            outline: intent.outline.map(|outline| Base64(outline.0.into_vec())),
        }
    }
}

impl<const TERSE: bool> IntentLine<TERSE> {
    pub fn into_intent(self) -> Result<Intent> {
        let issued_at = self.issued_at.map(Timestamp::from_unix_millis);
        Ok(Intent {
            id: OperationId::new(self.scope, self.key)?,
            issue: issued_at
                .map_or(Issue::Unknown, if self.dated { Issue::Dated } else { Issue::Stated }),
            kind: self.kind,
            payload_version: self.payload_version,
            fingerprint: Fingerprint(self.fingerprint.0),
            resolves: self.resolves,
            corrects: self.corrects,
            outline: self.outline.map(|it| Outline(it.0.into())),
        })
    }

    fn leaves_out<T: Default + PartialEq>(value: &T) -> bool {
        TERSE && *value == T::default()
    }
}
