//! The lines of receipts, links and tombstones.

use serde::{Deserialize, Serialize};

use crate::clock::{StoreTime, Timestamp};
use crate::codec::Encoded;
use crate::error::Result;
use crate::model::Rules;
use crate::model::{
    Epoch, Fingerprint, Intent, Issue, OperationId, Outcome, Outline, Receipt, Rejection, Review,
    Revision,
};
use crate::records::lines::{Base64, Hex};

/// A tombstone as a line of an export. Only the hash of its id is known.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TombstoneLine {
    pub hash: Hex<12>,
    pub dated: Option<Dated>,
}

/// The issue time of a dated tombstone, and a store's time by which it had been recorded.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub(crate) struct Dated {
    pub issued_at: i64,
    pub recorded_by: StoreTime,
}

/// A link as a line of an export. It follows the line of its target, and `position` and `key` are
/// those of the later operation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LinkLine {
    pub position: u64,
    pub key: String,
    pub resolves: bool,
    pub corrects: bool,
}

/// A receipt as a line of an export. `open_review` stands for the pin of an unresolved review.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReceiptLine {
    pub position: u64,
    #[serde(flatten)]
    intent: IntentLine<true>,
    /// The client's spelling of a linked key, where `intent` has its target's instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    resolves_as_sent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrects_as_sent: Option<String>,
    epoch: Hex<8>,
    store_revision: u64,
    recorded_at: i64,
    store_time: StoreTime,
    result_version: u32,
    outcome: OutcomeLine,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<Base64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    compact: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_review: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OutcomeLine {
    Accepted { result: Base64 },
    Rejected { rule: String, help: Base64 },
    NeedsReview { base: Base64, between: Base64, resolutions: Vec<String> },
}

/// The keys under which the receipts that another one links to are recorded. A client may have
/// spelled a UUID otherwise in the link, and older releases import a link only if the two are equal.
#[derive(Default)]
pub(super) struct TargetKeys {
    pub resolves: Option<String>,
    pub corrects: Option<String>,
}

impl ReceiptLine {
    pub(super) fn new(
        position: u64,
        mut receipt: Receipt,
        open_review: bool,
        targets: TargetKeys,
    ) -> Self {
        let respell = |sent: &mut Option<String>, target: Option<String>| {
            target.filter(|key| sent.as_ref() != Some(key)).and_then(|key| sent.replace(key))
        };
        Self {
            position,
            resolves_as_sent: respell(&mut receipt.intent.resolves, targets.resolves),
            corrects_as_sent: respell(&mut receipt.intent.corrects, targets.corrects),
            intent: receipt.intent.into(),
            epoch: Hex(receipt.epoch.0),
            store_revision: receipt.store_revision.get(),
            recorded_at: receipt.recorded_at.unix_millis(),
            store_time: receipt.store_time,
            result_version: receipt.result_version,
            outcome: match receipt.outcome {
                Outcome::Accepted(result) => {
                    OutcomeLine::Accepted { result: Base64(result.0.into_vec()) }
                }
                Outcome::Rejected(Rejection { rule, help }) => {
                    OutcomeLine::Rejected { rule, help: Base64(help.0.into_vec()) }
                }
                Outcome::NeedsReview(Review { base, between, resolutions }) => {
                    OutcomeLine::NeedsReview {
                        base: Base64(base.0.into_vec()),
                        between: Base64(between.0.into_vec()),
                        resolutions,
                    }
                }
            },
            detail: receipt.detail.map(|detail| Base64(detail.0.into_vec())),
            compact: receipt.compact,
            open_review,
        }
    }

    pub fn into_receipt(mut self) -> Result<Receipt> {
        self.intent.resolves = self.resolves_as_sent.or(self.intent.resolves);
        self.intent.corrects = self.corrects_as_sent.or(self.intent.corrects);
        Ok(Receipt {
            intent: self.intent.into_intent()?,
            epoch: Epoch(self.epoch.0),
            store_revision: Revision::new(self.store_revision),
            recorded_at: Timestamp::from_unix_millis(self.recorded_at),
            store_time: self.store_time,
            result_version: self.result_version,
            outcome: match self.outcome {
                OutcomeLine::Accepted { result } => Outcome::Accepted(Encoded(result.0.into())),
                OutcomeLine::Rejected { rule, help } => {
                    Outcome::Rejected(Rejection { rule, help: Encoded(help.0.into()) })
                }
                OutcomeLine::NeedsReview { base, between, resolutions } => {
                    Outcome::NeedsReview(Review {
                        base: Encoded(base.0.into()),
                        between: Encoded(between.0.into()),
                        resolutions,
                    })
                }
            },
            detail: self.detail.map(|detail| Encoded(detail.0.into())),
            compact: self.compact,
        })
    }
}

/// The intent within the line of a receipt or a claim. A `TERSE` one leaves out the members that
/// are null or false.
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
    /// Whether the fingerprint was made by the current rules. Older releases left it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    current_rules: bool,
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
            current_rules: intent.rules == Rules::Current,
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
            rules: if self.current_rules { Rules::Current } else { Rules::Original },
            resolves: self.resolves,
            corrects: self.corrects,
            outline: self.outline.map(|outline| Outline(outline.0.into())),
        })
    }

    fn leaves_out<T: Default + PartialEq>(value: &T) -> bool {
        TERSE && *value == T::default()
    }
}
