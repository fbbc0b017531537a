//! The stored form of the log's entries: a receipt, the intent within it, and the placeholder that
//! a repair leaves for a lost receipt. The order of fields and cases here is the stored format.

use std::fmt::Debug;

use bincode::de::BorrowDecoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};

use crate::clock::{StoreTime, Timestamp};
use crate::codec::Encoded;
use crate::error::Result;
use crate::model::Rules;
use crate::model::{
    Epoch, Fingerprint, Intent, Issue, OperationId, Outcome, Outline, Receipt, Rejection, Review,
    Revision, Verdict,
};
use crate::state::{IdHash, Seq};
use crate::storage::{LARGE, Record, SMALL, TableId, frame};

/// The first byte of a [`LostReceipt`]'s body. A receipt starts with the length of its scope, and
/// bincode starts no number with this byte.
const LOST_TAG: u8 = 0xff;

/// A receipt that borrows from its stored bytes, so that a scan allocates nothing.
#[derive(Encode, BorrowDecode)]
pub(crate) struct ReceiptRef<'a> {
    pub intent: IntentRef<'a>,
    pub(super) epoch: [u8; 8],
    pub(super) store_revision: u64,
    pub(super) recorded_at: i64,
    /// The store's time less `recorded_at`, wrapping: usually close to zero, and so one byte.
    pub(super) store_time_offset: i64,
    pub(super) result_version: u32,
    pub(super) outcome: StoredOutcome<'a>,
    pub(super) detail: StoredDetail<'a>,
}

#[derive(Encode, BorrowDecode)]
pub(super) enum StoredOutcome<'a> {
    Accepted { result: &'a [u8] },
    Rejected { rule: &'a str, help: &'a [u8] },
    NeedsReview { base: &'a [u8], between: &'a [u8], resolutions: Resolutions<'a> },
}

/// A list whose count is one byte, so that no stored length can ask for much memory.
pub(super) struct Resolutions<'a>(Vec<&'a str>);

impl Encode for Resolutions<'_> {
    fn encode<E: Encoder>(&self, to: &mut E) -> Result<(), EncodeError> {
        (self.0.len() as u8).encode(to)?;
        self.0.iter().try_for_each(|name| name.encode(to))
    }
}

impl<'de: 'a, 'a, C> BorrowDecode<'de, C> for Resolutions<'a> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(
        from: &mut D,
    ) -> Result<Self, DecodeError> {
        let count = u8::borrow_decode(from)?;
        (0..count).map(|_| <&str>::borrow_decode(from)).collect::<Result<_, _>>().map(Self)
    }
}

/// What a receipt keeps of the operation's detail and of its payload's outline.
#[derive(Encode, BorrowDecode)]
pub(super) enum StoredDetail<'a> {
    /// It was recorded with neither, and has not been made compact.
    None,
    Kept(&'a [u8]),
    /// A sweep has dropped whatever it had.
    Compact,
    Outlined {
        detail: Option<&'a [u8]>,
        outline: &'a [u8],
    },
}

impl<'a> ReceiptRef<'a> {
    pub fn decode(seq: Seq, value: &'a [u8]) -> Result<Self> {
        frame::open_decoded::<_, LARGE>(TableId::Log, &seq.key(), value)
    }

    /// Appends its framed value. The checksum covers `seq`, so the value is sound only there.
    pub fn append_to(&self, out: &mut Vec<u8>, seq: Seq) {
        frame::append_encoded(out, TableId::Log, &seq.key(), self);
    }

    pub fn verdict(&self) -> Verdict {
        match self.outcome {
            StoredOutcome::Accepted { .. } => Verdict::Accepted,
            StoredOutcome::Rejected { .. } => Verdict::Rejected,
            StoredOutcome::NeedsReview { .. } => Verdict::NeedsReview,
        }
    }

    pub fn store_revision(&self) -> Revision {
        Revision::new(self.store_revision)
    }

    pub fn recorded_at(&self) -> Timestamp {
        Timestamp::from_unix_millis(self.recorded_at)
    }

    pub fn store_time(&self) -> StoreTime {
        StoreTime(self.recorded_at.wrapping_add(self.store_time_offset))
    }

    pub fn is_compact(&self) -> bool {
        matches!(self.detail, StoredDetail::Compact)
    }

    pub fn detail(&self) -> Option<&'a [u8]> {
        match self.detail {
            StoredDetail::Kept(detail) => Some(detail),
            StoredDetail::Outlined { detail, .. } => detail,
            StoredDetail::None | StoredDetail::Compact => None,
        }
    }

    pub fn outline(&self) -> Option<&'a [u8]> {
        match self.detail {
            StoredDetail::Outlined { outline, .. } => Some(outline),
            StoredDetail::None | StoredDetail::Kept(_) | StoredDetail::Compact => None,
        }
    }

    /// What making it compact frees.
    pub fn detail_bytes(&self) -> usize {
        self.detail().into_iter().chain(self.outline()).map(<[u8]>::len).sum()
    }

    pub fn into_compact(self) -> Self {
        Self { detail: StoredDetail::Compact, ..self }
    }

    /// Copies it into an owned receipt. `seq` is for the message if its id is not valid.
    pub fn to_receipt(&self, seq: Seq) -> Result<Receipt> {
        let encoded = |bytes: &[u8]| Encoded(bytes.into());
        Ok(Receipt {
            intent: self
                .intent
                .to_intent(self.outline())
                .ok_or_else(|| frame::malformed(TableId::Log, &seq.key()))?,
            epoch: Epoch(self.epoch),
            store_revision: self.store_revision(),
            recorded_at: self.recorded_at(),
            store_time: self.store_time(),
            result_version: self.result_version,
            outcome: match &self.outcome {
                StoredOutcome::Accepted { result } => Outcome::Accepted(encoded(result)),
                StoredOutcome::Rejected { rule, help } => {
                    Outcome::Rejected(Rejection { rule: (*rule).to_owned(), help: encoded(help) })
                }
                StoredOutcome::NeedsReview { base, between, resolutions } => {
                    Outcome::NeedsReview(Review {
                        base: encoded(base),
                        between: encoded(between),
                        resolutions: resolutions.0.iter().map(|&name| name.to_owned()).collect(),
                    })
                }
            },
            detail: self.detail().map(encoded),
            compact: self.is_compact(),
        })
    }
}

impl<'a> From<&'a Receipt> for ReceiptRef<'a> {
    fn from(receipt: &'a Receipt) -> Self {
        let recorded_at = receipt.recorded_at.unix_millis();
        Self {
            intent: (&receipt.intent).into(),
            epoch: receipt.epoch.0,
            store_revision: receipt.store_revision.get(),
            recorded_at,
            store_time_offset: receipt.store_time.0.wrapping_sub(recorded_at),
            result_version: receipt.result_version,
            outcome: match &receipt.outcome {
                Outcome::Accepted(result) => StoredOutcome::Accepted { result: &result.0 },
                Outcome::Rejected(Rejection { rule, help }) => {
                    StoredOutcome::Rejected { rule, help: &help.0 }
                }
                Outcome::NeedsReview(review) => StoredOutcome::NeedsReview {
                    base: &review.base.0,
                    between: &review.between.0,
                    resolutions: Resolutions(
                        review.resolutions.iter().map(String::as_str).collect(),
                    ),
                },
            },
            detail: match (receipt.detail.as_ref().map(Encoded::as_bytes), &receipt.intent.outline)
            {
                (detail, Some(outline)) => StoredDetail::Outlined { detail, outline: &outline.0 },
                (Some(detail), None) => StoredDetail::Kept(detail),
                (None, None) if receipt.compact => StoredDetail::Compact,
                (None, None) => StoredDetail::None,
            },
        }
    }
}

pub(crate) fn encode(seq: Seq, receipt: &Receipt) -> Vec<u8> {
    let mut value = Vec::with_capacity(256);
    ReceiptRef::from(receipt).append_to(&mut value, seq);
    value
}

pub(crate) fn decode(seq: Seq, value: &[u8]) -> Result<Receipt> {
    ReceiptRef::decode(seq, value)?.to_receipt(seq)
}

/// What was asked for, as both a receipt and a claim store it.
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
        self.issue.issue
    }

    /// Returns `None` if the id is not a valid one.
    pub fn to_intent(&self, outline: Option<&[u8]>) -> Option<Intent> {
        Some(Intent {
            id: OperationId::new(self.scope, self.key).ok()?,
            issue: self.issue(),
            kind: self.kind.to_owned(),
            payload_version: self.payload_version,
            fingerprint: Fingerprint(self.fingerprint),
            rules: self.issue.rules,
            resolves: self.resolves.map(str::to_owned),
            corrects: self.corrects.map(str::to_owned),
            outline: outline.map(|bytes| Outline(bytes.into())),
        })
    }
}

impl<'a> From<&'a Intent> for IntentRef<'a> {
    fn from(intent: &'a Intent) -> Self {
        Self {
            scope: intent.id.scope(),
            key: intent.id.key(),
            issue: StoredIssue { issue: intent.issue, rules: intent.rules },
            kind: &intent.kind,
            payload_version: intent.payload_version,
            fingerprint: intent.fingerprint.0,
            resolves: intent.resolves.as_deref(),
            corrects: intent.corrects.as_deref(),
        }
    }
}

/// An issue time, and the rules of the fingerprint. They share one number, which formats 1 and 2
/// kept below 3.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StoredIssue {
    pub issue: Issue,
    pub rules: Rules,
}

impl Encode for StoredIssue {
    fn encode<E: Encoder>(&self, to: &mut E) -> Result<(), EncodeError> {
        let case: u8 = match self.issue {
            Issue::Unknown => 0,
            Issue::Stated(_) => 1,
            Issue::Dated(_) => 2,
        };
        (case + 3 * self.rules as u8).encode(to)?;
        self.issue.time().map_or(Ok(()), |time| time.unix_millis().encode(to))
    }
}

impl<'de, C> BorrowDecode<'de, C> for StoredIssue {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(
        from: &mut D,
    ) -> Result<Self, DecodeError> {
        let number = u8::borrow_decode(from)?;
        let rules = [Rules::Original, Rules::Current].get(usize::from(number / 3)).copied();
        let rules = rules.ok_or(DecodeError::Other("unknown rules"))?;
        let mut time = || i64::borrow_decode(from).map(Timestamp::from_unix_millis);
        let issue = match number % 3 {
            0 => Issue::Unknown,
            1 => Issue::Stated(time()?),
            _ => Issue::Dated(time()?),
        };
        Ok(Self { issue, rules })
    }
}

/// Stands in the log for a receipt that damage has taken. It keeps the id from running again, and
/// ages into a tombstone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct LostReceipt {
    pub hash: IdHash,
    /// The receipt was recorded at this time or earlier, so ageing from here is never too soon.
    pub recorded_by: StoreTime,
    /// A salvage has settled the loss, so retries are expired instead of failing as damaged.
    pub is_expired: bool,
}

impl LostReceipt {
    pub fn encode(self, seq: Seq) -> Record {
        (seq.key().to_vec(), frame::seal_encoded(TableId::Log, &seq.key(), 24, &(LOST_TAG, self)))
    }

    /// Gives `None` for any other value, whether that is a receipt or is damaged.
    pub fn decode(seq: Seq, value: &[u8]) -> Option<Self> {
        // Byte 0 is the frame's version. Looking at the tag first spares a checksum for each
        // receipt.
        value.get(1).filter(|&&tag| tag == LOST_TAG)?;
        let (_, lost): (u8, Self) =
            frame::open_decoded::<_, SMALL>(TableId::Log, &seq.key(), value).ok()?;
        Some(lost)
    }
}
