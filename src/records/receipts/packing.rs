//! Packs receipts into the rows of a block, and unpacks them. A row stores only how its receipt
//! differs from the one before.

use std::ops::RangeInclusive;

use bincode::{BorrowDecode, config};
use uuid::Uuid;

use super::record::{IntentRef, ReceiptRef, StoredIssue};
use crate::clock::Timestamp;
use crate::model::MAX_NAME_BYTES;
use crate::model::{Issue, Receipt, Rules, key};
use crate::state::Seq;
use crate::storage::frame::{ONE_BYTE_NUMBERS, encode_onto};
use crate::storage::{LARGE, Numbered, PackedRows, Packer, Records};

/// The functions through which storage packs the log, without knowing a receipt's bytes.
pub(crate) const PACKER: Packer = Packer { pack, unpack, is_compact };

// A row starts with these flags, and has the fields that they call for in the same order.
const HAS_GAP: u8 = 1;
/// The row holds a stored value unchanged, because it is no sound receipt: it is damaged or lost.
const IS_RAW: u8 = 1 << 1;
const NEW_SCOPE: u8 = 1 << 2;
const NEW_KIND: u8 = 1 << 3;
const NEW_EPOCH: u8 = 1 << 4;
const HAS_LINKS: u8 = 1 << 5;
const HAS_ISSUE: u8 = 1 << 6;
const KEY_IS_UUID: u8 = 1 << 7;

/// What a row is compared with.
#[derive(Default)]
struct Previous<'a> {
    scope: &'a str,
    /// With the versions of the payload and of the result.
    kind: (&'a str, u32, u32),
    epoch: [u8; 8],
    /// The revision, the time recorded and the store's time less that.
    numbers: [i64; 3],
    rules: Rules,
}

/// The key as a UUID, if it is hyphenated and in lower case. Only that form comes back exactly from
/// the 16 bytes.
fn as_uuid(key: &str) -> Option<Uuid> {
    key::has_canonical_shape(key).then(|| Uuid::try_parse(key).ok()).flatten()
}

/// Moves an issue time by `by`. It wraps, so the opposite shift restores any value.
fn shifted(stored: StoredIssue, by: i64) -> StoredIssue {
    let shift = |time: Timestamp| Timestamp::from_unix_millis(time.unix_millis().wrapping_add(by));
    let issue = match stored.issue {
        Issue::Unknown => Issue::Unknown,
        Issue::Stated(time) => Issue::Stated(shift(time)),
        Issue::Dated(time) => Issue::Dated(shift(time)),
    };
    StoredIssue { issue, ..stored }
}

fn is_compact((position, value): Numbered<'_>) -> bool {
    ReceiptRef::decode(Seq(position), value).is_ok_and(|receipt| receipt.is_compact())
}

/// Packs records until the rows exceed `limit` bytes, including the row that goes over.
fn pack(records: &[Numbered<'_>], limit: usize) -> PackedRows {
    let (mut rows, mut previous) = (PackedRows::default(), Previous::default());
    let mut next = records.first().map_or(0, |first| first.0);
    for &(position, value) in records {
        let out = &mut rows.bytes;
        let (start, mut flags) = (out.len(), 0);
        // Reserve the byte of flags, which is known only once the row is written.
        out.push(0);
        if position != next {
            flags |= HAS_GAP;
            encode_onto(out, &(position - next));
        }
        next = position.saturating_add(1);
        let receipt = ReceiptRef::decode(Seq(position), value);
        let is_compact = receipt.as_ref().is_ok_and(ReceiptRef::is_compact);
        match receipt {
            // `unpack` refuses a longer scope or kind, so such a receipt is stored raw.
            Ok(receipt)
                if receipt.intent.scope.len().max(receipt.intent.kind.len()) <= MAX_NAME_BYTES =>
            {
                flags |= pack_receipt(&receipt, &mut previous, out);
            }
            _ => {
                flags |= IS_RAW;
                encode_onto(out, &value);
            }
        }
        out[start] = flags;
        rows.end_row(value, is_compact);
        if rows.bytes.len() > limit {
            break;
        }
    }
    rows
}

/// Writes a receipt's row after its flags, and returns the flags for what it has written.
fn pack_receipt<'a>(
    receipt: &ReceiptRef<'a>,
    previous: &mut Previous<'a>,
    out: &mut Vec<u8>,
) -> u8 {
    let (intent, mut flags) = (&receipt.intent, 0);
    macro_rules! write_if {
        ($flag:ident, $is_needed:expr, $field:expr) => {
            if $is_needed {
                flags |= $flag;
                encode_onto(out, &$field);
            }
        };
    }
    let current = Previous {
        scope: intent.scope,
        kind: (intent.kind, intent.payload_version, receipt.result_version),
        epoch: receipt.epoch,
        numbers: [
            receipt.store_revision.cast_signed(),
            receipt.recorded_at,
            receipt.store_time_offset,
        ],
        rules: intent.issue.rules,
    };
    let (links, uuid) = ((intent.resolves, intent.corrects), as_uuid(intent.key));
    write_if!(NEW_SCOPE, current.scope != previous.scope, current.scope);
    write_if!(NEW_KIND, current.kind != previous.kind, current.kind);
    write_if!(NEW_EPOCH, current.epoch != previous.epoch, current.epoch);
    let steps = [0, 1, 2].map(|at| current.numbers[at].wrapping_sub(previous.numbers[at]));
    encode_onto(out, &steps);

    // Later rows depend only on the rules in the rest, so it has a length by which a search can skip
    // it. One byte is reserved for that length, and widened below if it does not suffice.
    let start = out.len();
    out.push(0);
    write_if!(HAS_LINKS, links != (None, None), links);
    // An issue time is usually near the time recorded, so their difference is short.
    let issue = shifted(intent.issue, receipt.recorded_at.wrapping_neg());
    write_if!(
        HAS_ISSUE,
        issue != StoredIssue { issue: Issue::Unknown, rules: previous.rules },
        issue
    );
    write_if!(KEY_IS_UUID, uuid.is_some(), uuid.unwrap_or_default().into_bytes());
    if uuid.is_none() {
        encode_onto(out, &intent.key);
    }
    out.extend(intent.fingerprint);
    encode_onto(out, &(&receipt.outcome, &receipt.detail));
    let long = out.len() - start - 1;
    match u8::try_from(long) {
        Ok(short @ ..ONE_BYTE_NUMBERS) => out[start] = short,
        _ => {
            let mut length = Vec::new();
            encode_onto(&mut length, &long);
            out.splice(start..=start, length);
        }
    }
    *previous = current;
    flags
}

/// Decodes one field from the front of `rows`, and advances past it.
fn take<'a, T: BorrowDecode<'a, ()>>(rows: &mut &'a [u8]) -> Option<T> {
    let limited = config::standard().with_limit::<LARGE>();
    let (field, read) = bincode::borrow_decode_from_slice(rows, limited).ok()?;
    *rows = &rows[read..];
    Some(field)
}

/// As [`take`], but quicker for the small numbers that most rows have.
#[inline]
fn take_number(rows: &mut &[u8]) -> Option<u64> {
    if *rows.first()? < ONE_BYTE_NUMBERS {
        return rows.split_off_first().map(|&small| small.into());
    }
    take(rows)
}

/// Undoes bincode's zigzag encoding, which maps 0, -1, 1, -2 to 0, 1, 2, 3.
fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1 ^ (zigzag & 1).wrapping_neg()).cast_signed()
}

/// What a row holds.
enum Row<'r, 'a> {
    Receipt(&'r ReceiptRef<'a>),
    Raw(&'a [u8]),
}

/// Appends the `wanted` rows to `out` as single records, each with a fresh frame. `first` is the
/// block's first position. Gives `None` if the rows are malformed.
fn unpack(rows: &[u8], first: u64, wanted: RangeInclusive<u64>, out: &mut Records) -> Option<()> {
    each_row(rows, first, wanted, |seq, row| match row {
        Row::Receipt(receipt) => out.push_with(&seq.key(), |out| receipt.append_to(out, seq)),
        Row::Raw(value) => out.push(&seq.key(), value),
    })
}

/// The sound receipt at `seq`, if the block has one.
pub(super) fn find(rows: &[u8], first: u64, seq: Seq) -> Option<Box<Receipt>> {
    let mut found = None;
    each_row(rows, first, seq.0..=seq.0, |_, row| {
        if let Row::Receipt(receipt) = row {
            found = receipt.to_receipt(seq).ok().map(Box::new);
        }
    })?;
    found
}

fn each_row(
    mut rows: &[u8],
    first: u64,
    wanted: RangeInclusive<u64>,
    mut visit: impl FnMut(Seq, Row<'_, '_>),
) -> Option<()> {
    let (rows, mut previous, mut next) = (&mut rows, Previous::default(), first);
    // A block has at most 256 rows. Rows share their scope and kind, so without this bound and
    // those on the names, a small malformed block could unpack to a vast size.
    for _ in 0..=u8::MAX {
        // A search passes over many rows, of which most differ in three small numbers alone.
        while next < *wanted.start()
            && let &[flags, revision, time, offset, length, ref rest @ ..] = *rows
            && flags & !KEY_IS_UUID == 0
            && revision.max(time).max(offset).max(length) < ONE_BYTE_NUMBERS
        {
            for (number, step) in previous.numbers.iter_mut().zip([revision, time, offset]) {
                *number = number.wrapping_add(signed(step.into()));
            }
            (*rows, next) = (rest.get(length.into()..)?, next + 1);
        }
        let Some(&flags) = rows.split_off_first() else { break };
        let has = |flag: u8| flags & flag != 0;
        let position = next.checked_add(if has(HAS_GAP) { take(rows)? } else { 0 })?;
        if position > *wanted.end() {
            return Some(());
        }
        next = position.saturating_add(1);
        let (seq, is_wanted) = (Seq(position), position >= *wanted.start());
        if has(IS_RAW) {
            let value: &[u8] = take(rows)?;
            is_wanted.then(|| visit(seq, Row::Raw(value)));
            continue;
        }
        // These fields are read even from a row that is not wanted, since later rows build on them.
        if has(NEW_SCOPE) {
            previous.scope = take(rows).filter(|scope: &&str| scope.len() <= MAX_NAME_BYTES)?;
        }
        if has(NEW_KIND) {
            previous.kind =
                take(rows).filter(|kind: &(&str, _, _)| kind.0.len() <= MAX_NAME_BYTES)?;
        }
        if has(NEW_EPOCH) {
            previous.epoch = take(rows)?;
        }
        for number in &mut previous.numbers {
            *number = number.wrapping_add(signed(take_number(rows)?));
        }
        let length = usize::try_from(take_number(rows)?).ok()?;
        let rest = &mut rows.split_off(..length)?;
        if !is_wanted && !has(HAS_ISSUE) {
            continue;
        }

        let (resolves, corrects) = if has(HAS_LINKS) { take(rest)? } else { (None, None) };
        let unknown = StoredIssue { issue: Issue::Unknown, rules: previous.rules };
        let issue = if has(HAS_ISSUE) { take(rest)? } else { unknown };
        previous.rules = issue.rules;
        if !is_wanted {
            continue;
        }
        let uuid =
            if has(KEY_IS_UUID) { Some(rest.split_off(..16)?.try_into().ok()?) } else { None };
        let key = if uuid.is_some() { "" } else { take(rest)? };
        let fingerprint = rest.split_off(..32)?.try_into().ok()?;
        let (outcome, detail) = take(rest).filter(|_| rest.is_empty())?;
        let text = &mut Uuid::encode_buffer();
        let Previous {
            scope, kind: (kind, payload_version, result_version), epoch, numbers, ..
        } = previous;
        let [revision, recorded_at, store_time_offset] = numbers;
        let receipt = ReceiptRef {
            intent: IntentRef {
                scope,
                key: uuid
                    .map_or(key, |bytes| Uuid::from_bytes(bytes).hyphenated().encode_lower(text)),
                issue: shifted(issue, recorded_at),
                kind,
                payload_version,
                fingerprint,
                resolves,
                corrects,
            },
            epoch,
            store_revision: revision.cast_unsigned(),
            recorded_at,
            store_time_offset,
            result_version,
            outcome,
            detail,
        };
        visit(seq, Row::Receipt(&receipt));
    }
    rows.is_empty().then_some(())
}
