//! Decodes blocks of receipts that have a right checksum. What decodes must pack and come back.

use counterfoil::unstable::{pack_blocks, unpack_block, with_checksum};

use crate::sample::SAMPLE;

const KEY_BYTES: usize = 18;

pub fn check(input: &[u8]) {
    let Some((key, value)) = input.split_at_checked(KEY_BYTES) else { return };
    let Some(records) = unpack_block(key, &with_checksum("log", key, value).unwrap()) else {
        return;
    };
    let borrowed: Vec<_> =
        records.iter().map(|(position, value)| (*position, &value[..])).collect();
    if !borrowed.is_sorted_by(|a, b| a.0 < b.0) {
        return;
    }
    let blocks = pack_blocks(&borrowed);
    let again = blocks.iter().flat_map(|(key, value)| unpack_block(key, value).unwrap());
    assert!(again.map(|it| it.0).eq(records.iter().map(|it| it.0)));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let receipts = SAMPLE.records.iter().filter(|record| record.table == "log");
    let position = |key: &[u8]| u64::from_be_bytes(key.try_into().unwrap());
    let records: Vec<_> = receipts.map(|it| (position(&it.key), &it.value[..])).collect();
    let blocks = [1, 3, records.len()].into_iter().flat_map(|count| pack_blocks(&records[..count]));
    blocks.map(|(key, value)| [&key, &value[..value.len() - 4]].concat()).collect()
}
