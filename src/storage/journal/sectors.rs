//! The bytes of the ring, which are laid out so that losing any one block loses no record.
//!
//! Each sector of 512 bytes has its own **seal**, whether it is used or not. A power cut leaves every
//! sector either old or new, and so sealed. A sector that fails its seal is therefore damaged.
//!
//! A record that fits in seven sectors takes one block, whose eighth sector is their parity. The
//! next record repeats it. A larger record is followed by a whole block of parity.

use std::collections::BTreeMap;
use std::io::Write as _;
use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::position::Position;
use super::record::{Contents, Record, SlotState, Trace};
use crate::storage::volume::{BLOCK_BYTES, SECTOR_BYTES};

pub(super) const SECTORS_PER_BLOCK: usize = BLOCK_BYTES / SECTOR_BYTES;
const SEAL_BYTES: usize = 8;
/// The seal, a [`Label`] and the block's place in the record.
const HEAD_BYTES: usize = 24;
const BODY_BYTES: usize = SECTOR_BYTES - HEAD_BYTES;

/// The bodies of a record's sectors, joined, are its **payload**. That starts with the checksum and
/// the length of the record, and then of the repeated one. Their bytes follow in the same order.
const PAYLOAD_HEAD_BYTES: usize = 24;
/// Stands for the length of a repeated record if there is none.
const NOT_REPEATED: u32 = u32::MAX;

/// Identifies one write of a record, and is in each of its sectors. Unused sectors belong to a
/// record 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    number: u64,
    /// A hash of the payload's head, which keeps a dropped commit apart from its replacement.
    tag: u32,
    blocks: u16,
}

impl Label {
    /// The sectors of data, and those of parity that follow them. Parity sector `n` is the XOR of
    /// the data sectors whose place leaves the remainder `n`.
    fn sectors(self) -> (usize, usize) {
        let parity = if self.blocks == 1 { 1 } else { SECTORS_PER_BLOCK };
        ((usize::from(self.blocks) * SECTORS_PER_BLOCK).saturating_sub(parity), parity)
    }
}

/// The blocks that a record of this length takes, with the one that it repeats.
pub(super) fn blocks_for(length: usize, repeated: Option<&[u8]>) -> u32 {
    let payload = PAYLOAD_HEAD_BYTES + length + repeated.map_or(0, <[u8]>::len);
    match payload.div_ceil(BODY_BYTES) {
        ..SECTORS_PER_BLOCK => 1,
        sectors => u32::try_from(sectors.div_ceil(SECTORS_PER_BLOCK) + 1).unwrap_or(u32::MAX),
    }
}

/// Makes the record of these encoded edits.
pub(super) fn record(at: Position, edits: &[u8], repeated: Option<Arc<[u8]>>) -> Record {
    let (bytes, blocks) = (at.apply_key(edits), blocks_for(edits.len(), repeated.as_deref()));
    Record { at, checksum: at.checksum_of(&bytes), bytes, blocks, repeated }
}

/// Encodes the blocks of a record. It must take at most half of a ring, so that their number fits
/// its label.
pub(super) fn encode(record: &Record, salt: u64) -> Vec<u8> {
    let repeated = record.repeated.as_deref();
    let head = [
        &record.checksum.to_le_bytes()[..],
        &(record.bytes.len() as u32).to_le_bytes(),
        &record.at.checksum.to_le_bytes(),
        &repeated.map_or(NOT_REPEATED, |bytes| bytes.len() as u32).to_le_bytes(),
    ]
    .concat();
    let label = Label {
        number: record.number(),
        tag: XxHash3_64::oneshot(&head) as u32,
        blocks: record.blocks as u16,
    };
    encode_payload(label, [&head, &record.bytes, repeated.unwrap_or_default()], salt)
}

/// A block that holds no record.
pub(super) fn unused_block(salt: u64) -> Vec<u8> {
    encode_payload(Label { blocks: 1, ..Label::default() }, [&[]; 3], salt)
}

fn encode_payload(label: Label, mut payload: [&[u8]; 3], salt: u64) -> Vec<u8> {
    let mut bytes = vec![0; usize::from(label.blocks) * BLOCK_BYTES];
    let sectors = bytes.as_chunks_mut::<SECTOR_BYTES>().0;
    let (data, parity) = sectors.split_at_mut(label.sectors().0);
    for (place, sector) in data.iter_mut().enumerate() {
        let mut room = &mut sector[HEAD_BYTES..];
        for part in &mut payload {
            // A write to a slice takes what fits, and cannot fail.
            *part = &part[room.write(part).unwrap_or(0)..];
        }
        xor_into(&mut parity[place % parity.len()][HEAD_BYTES..], &sector[HEAD_BYTES..]);
    }
    debug_assert!(payload.iter().all(|part| part.is_empty()), "the payload fits its blocks");
    for (place, sector) in sectors.iter_mut().enumerate() {
        sector[8..16].copy_from_slice(&label.number.to_le_bytes());
        sector[16..20].copy_from_slice(&label.tag.to_le_bytes());
        sector[20..22].copy_from_slice(&label.blocks.to_le_bytes());
        sector[22..24].copy_from_slice(&((place / SECTORS_PER_BLOCK) as u16).to_le_bytes());
        let seal = seal(sector, salt, place);
        sector[..SEAL_BYTES].copy_from_slice(&seal);
    }
    bytes
}

/// The seal covers a sector's place in its block, but not the block's place in the ring. So a block
/// that the disk has misplaced is still found.
fn seal(sector: &[u8; SECTOR_BYTES], salt: u64, place: usize) -> [u8; SEAL_BYTES] {
    let seed = salt ^ (place % SECTORS_PER_BLOCK) as u64;
    XxHash3_64::oneshot_with_seed(seed, &sector[SEAL_BYTES..]).to_le_bytes()
}

fn xor_into(out: &mut [u8], bytes: &[u8]) {
    out.iter_mut().zip(bytes).for_each(|(out, byte)| *out ^= byte);
}

/// The `N` bytes at `at`, which the caller knows to be there.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|offset| bytes[at + offset])
}

/// The bodies that are left of one write, by the places of their sectors.
type Bodies<'a> = BTreeMap<usize, &'a [u8]>;

/// Decodes what some blocks of the ring hold of the records whose numbers are above `after`.
pub(super) fn decode(blocks: &[u8], salt: u64, after: u64) -> Contents {
    let mut slots = vec![SlotState::default(); blocks.len() / BLOCK_BYTES];
    let mut writes = BTreeMap::<Label, Bodies<'_>>::new();
    for (at, sector) in blocks.as_chunks::<SECTOR_BYTES>().0.iter().enumerate() {
        let slot = &mut slots[at / SECTORS_PER_BLOCK];
        if sector[..SEAL_BYTES] != seal(sector, salt, at) {
            slot.damaged += 1;
            continue;
        }
        let label = Label {
            number: u64::from_le_bytes(field(sector, 8)),
            tag: u32::from_le_bytes(field(sector, 16)),
            blocks: u16::from_le_bytes(field(sector, 20)),
        };
        slot.highest = slot.highest.max(label.number);
        if label.number > after {
            let block = usize::from(u16::from_le_bytes(field(sector, 22)));
            let place = block * SECTORS_PER_BLOCK + at % SECTORS_PER_BLOCK;
            writes.entry(label).or_default().insert(place, &sector[HEAD_BYTES..]);
        }
    }
    let traces = writes.iter().map(|(&label, bodies)| trace(label, &payload(label, bodies)));
    Contents { traces: traces.collect(), slots }
}

/// Joins the bodies of a write, up to the first that is missing and that parity cannot restore.
fn payload(label: Label, bodies: &Bodies<'_>) -> Vec<u8> {
    let ((data, parity), mut payload) = (label.sectors(), Vec::new());
    let restore = |missing: usize| {
        let column = missing % parity;
        let mut body = bodies.get(&(data + column))?.to_vec();
        for place in (column..data).step_by(parity).filter(|&place| place != missing) {
            xor_into(&mut body, bodies.get(&place)?);
        }
        Some(body)
    };
    for place in 0..data {
        if let Some(body) = bodies.get(&place) {
            payload.extend_from_slice(body);
        } else if let Some(body) = restore(place) {
            payload.extend(body);
        } else {
            break;
        }
    }
    payload
}

fn trace(label: Label, payload: &[u8]) -> Trace {
    let mut trace = Trace { number: label.number, blocks: label.blocks.into(), ..Trace::default() };
    let Some((head, rest)) = payload.split_at_checked(PAYLOAD_HEAD_BYTES) else { return trace };
    let (length, repeated_length) =
        (u32::from_le_bytes(field(head, 8)), u32::from_le_bytes(field(head, 20)));
    let (bytes, rest) = rest.split_at(rest.len().min(length as usize));
    trace.bytes = bytes.to_vec();
    let repeated = rest.get(..repeated_length as usize);
    if bytes.len() < length as usize || (repeated.is_none() && repeated_length != NOT_REPEATED) {
        return trace;
    }
    trace.checksum = Some(u64::from_le_bytes(field(head, 0)));
    trace.repeated = repeated.map(|bytes| (u64::from_le_bytes(field(head, 12)), bytes.to_vec()));
    trace
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_survives_any_one_sector_and_a_large_one_any_one_block() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, blocks) in
            [(0, 1), (200, 1), (3092, 1), (3093, 2), (3580, 2), (3581, 3), (20_000, 7)]
        {
            let edits = Vec::from_iter((0..length).map(|_| random.u8(..)));
            let record = record(Position::default(), &edits, Some([7; 300].into()));
            assert_eq!(record.blocks, blocks);
            let sound = encode(&record, 9);
            for size in [SECTOR_BYTES, BLOCK_BYTES].into_iter().filter(|&size| size < sound.len()) {
                for start in (0..sound.len()).step_by(size) {
                    let mut bytes = sound.clone();
                    random.fill(&mut bytes[start..][..size]);
                    let found = decode(&bytes, 9, 0).traces.remove(0);
                    assert_eq!((found.checksum, &found.bytes), (Some(record.checksum), &edits));
                    assert_eq!(found.repeated, Some((0, vec![7; 300])));
                }
            }
        }
    }
}
