//! What each line of an export holds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bytes::{Base64, Hex};
use super::open_work::{ClaimLine, EffectLine};
use crate::time::timekeeping::Timekeeping;
use crate::time::timestamp::{StoreTime, Timestamp};
use crate::types::encoded::Encoded;
use crate::types::error::{Error, Result};
use crate::types::id::{Issue, OperationId};
use crate::types::outcome::{Outcome, Rejection, Review, Verdict};
use crate::types::policy::{DatedKeys, Keep, Policy};
use crate::types::receipt::{Epoch, Fingerprint, Receipt, Revision};

pub(super) const VERSION: u32 = 1;

/// In the order in which they must come; a receipt's links follow it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Line {
    CounterfoilExport { version: u32 },
    Store(Box<StoreLine>),
    Tombstone { hash: Hex<12>, dated: Option<Dated> },
    Receipt(Box<ReceiptLine>),
    Link { position: u64, key: String, resolves: bool, corrects: bool },
    Row { table: String, key: Base64, revision: u64, value: Base64 },
    Effect(Box<EffectLine>),
    Claim(Box<ClaimLine>),
    End {},
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoreLine {
    pub id: Hex<16>,
    pub salt: Hex<16>,
    pub revision: u64,
    pub next_position: u64,
    pub tokens: u64,
    pub policy: PolicyLine,
    pub horizon: Vec<(i64, i64)>,
    pub forgot_opaque_until: Option<i64>,
    pub clock: Timekeeping,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(super) struct Dated {
    pub issued_at: i64,
    pub recorded_by: StoreTime,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PolicyLine {
    /// The first has neither a kind nor an outcome.
    rules: Vec<Rule>,
    dated_keys: String,
    late_retries_run_again: bool,
    archive_required: bool,
    disk_budget: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Rule {
    kind: Option<String>,
    outcome: Option<String>,
    full: Option<u64>,
    window: Option<u64>,
}

const DATED_KEYS: [(DatedKeys, &str); 3] =
    [(DatedKeys::Off, "off"), (DatedKeys::On, "on"), (DatedKeys::Required, "required")];

impl From<&Policy> for PolicyLine {
    fn from(policy: &Policy) -> Self {
        let millis = |age: Duration| u64::try_from(age.as_millis()).ok();
        let rules = [(None, None, policy.keep())].into_iter().chain(policy.rules());
        let rules = rules.map(|(kind, verdict, keep)| Rule {
            kind: kind.map(str::to_owned),
            outcome: verdict.map(|verdict| verdict.to_string()),
            full: millis(keep.full()),
            window: millis(keep.window()),
        });
        Self {
            rules: rules.collect(),
            dated_keys: DATED_KEYS[policy.dated_keys() as usize].1.to_owned(),
            late_retries_run_again: policy.late_retries_run_again(),
            archive_required: policy.archive_required(),
            disk_budget: policy.disk_budget(),
        }
    }
}

impl PolicyLine {
    pub fn into_policy(self) -> Result<Policy> {
        let unknown = |name: &str| Error::invalid("policy", format!("{name:?} is unknown"));
        let dated_keys = DATED_KEYS.iter().find(|(_, name)| *name == self.dated_keys);
        let mut policy = Policy::default()
            .with_dated_keys(dated_keys.ok_or_else(|| unknown(&self.dated_keys))?.0)
            .with_late_retries_running_again(self.late_retries_run_again)
            .with_archive_required(self.archive_required)
            .with_disk_budget(self.disk_budget);
        for Rule { kind, outcome, full, window } in self.rules {
            let verdict = |name: String| {
                Verdict::ALL
                    .into_iter()
                    .find(|it| it.to_string() == name)
                    .ok_or_else(|| unknown(&name))
            };
            let age = |millis: Option<u64>| millis.map_or(Duration::MAX, Duration::from_millis);
            policy = policy.with_rule(
                kind.as_deref(),
                outcome.map(verdict).transpose()?,
                Keep::new(age(full), age(window)),
            );
        }
        policy.validate().map(|()| policy)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReceiptLine {
    pub position: u64,
    scope: String,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    issued_at: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    dated: bool,
    kind: String,
    payload_version: u32,
    fingerprint: Hex<32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resolves: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrects: Option<String>,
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

impl ReceiptLine {
    pub fn new(position: u64, receipt: Receipt, open_review: bool) -> Self {
        Self {
            position,
            scope: receipt.id.scope().to_owned(),
            key: receipt.id.key().to_owned(),
            issued_at: receipt.issue.time().map(Timestamp::unix_millis),
            dated: matches!(receipt.issue, Issue::Dated(_)),
            kind: receipt.kind,
            payload_version: receipt.payload_version,
            fingerprint: Hex(receipt.fingerprint.0),
            resolves: receipt.resolves,
            corrects: receipt.corrects,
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

    pub fn into_receipt(self) -> Result<Receipt> {
        Ok(Receipt {
            id: OperationId::new(self.scope, self.key)?,
            issue: Issue::new(self.issued_at.map(Timestamp::from_unix_millis), self.dated),
            kind: self.kind,
            payload_version: self.payload_version,
            fingerprint: Fingerprint(self.fingerprint.0),
            resolves: self.resolves,
            corrects: self.corrects,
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
