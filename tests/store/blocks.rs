//! The blocks in which redb keeps receipts.

use counterfoil::unstable::{self, MemoryVolume, encode_receipt, pack_blocks, unpack_block};
use counterfoil::{Ages, DatedKeys, Error, Operation, Outcome, Receipt};
use fastrand::Rng;

use crate::support::{DAY, PRESENT, Shop, adjustment, dated_key, id, numbered};

fn packed(receipts: &[(u64, Receipt)]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let records: Vec<_> = receipts.iter().map(|(at, it)| (*at, encode_receipt(*at, it))).collect();
    let blocks = pack_blocks(&Vec::from_iter(records.iter().map(|(at, value)| (*at, &value[..]))));
    let unpacked = blocks.iter().flat_map(|(key, value)| unpack_block(key, value).unwrap());
    assert!(unpacked.eq(records));
    blocks
}

/// Spelled out from `docs/format.md`.
#[test]
fn golden_bytes() {
    let shop = Shop::with(|options| unstable::with_seed(options, 9));
    shop.store.update_policy(|it| it.with_dated_keys(DatedKeys::On)).unwrap();
    let first = shop.execute(adjustment("a", 12).detail("hi"), 12).unwrap().receipt().clone();
    let second = adjustment(&dated_key(PRESENT, 7), 1).corrects("a");
    let second = shop.execute(second, 1).unwrap().receipt().clone();
    let rows = [
        format!(
            "5c 0473686f70 0661646a757374 01 01 0000000000000009 02 fd00a0b83046030000 00 2b 03 0161 {} 00 010c 01 03626869",
            first.fingerprint()
        ),
        format!(
            "e1 02 02 00 00 3a 00 010161 0500 01a3185c500070008000000000000007 {} 00 010d 00",
            second.fingerprint()
        ),
    ];
    let rows = hex::decode(rows.concat().replace(' ', "")).unwrap();
    let key = hex::decode("0000000000000008 0000000000000005 0002".replace(' ', "")).unwrap();
    let records = 16 + encode_receipt(5, &first).len() + encode_receipt(8, &second).len();
    let head = [rows.len(), records, 0, 0].map(|number| (number as u32).to_le_bytes());
    let block = |method: u8, stored: &[u8]| {
        let body = [&[1, method], head.as_flattened(), stored].concat();
        unstable::with_checksum("log", &key, &body).unwrap()
    };
    let expected = vec![(5, encode_receipt(5, &first)), (8, encode_receipt(8, &second))];
    // In LZ4, a run of literals and nothing else.
    let literals = [&[0xf0, rows.len() as u8 - 15], &rows[..]].concat();
    for value in [block(0, &rows), block(1, &literals)] {
        assert_eq!(unpack_block(&key, &value).as_ref(), Some(&expected));
    }
    assert_eq!(packed(&[(5, first), (8, second)]), [(key.clone(), block(0, &rows))]);
}

#[test]
fn receipts_of_every_shape_and_size_come_back_and_fill_their_pages() {
    let (shop, random) = (Shop::new(), &mut Rng::with_seed(1));
    for (count, result_bytes) in [(900, 0), (300, 700), (150, 4096), (3, 100_000)] {
        let mut position = 0;
        let mut receipt = |serial: u64| {
            let uuid = dated_key(PRESENT, random.u64(..1 << 48));
            let keys = [
                uuid.to_uppercase(),
                format!("{result_bytes}-{serial}"),
                uuid.replace('-', ""),
                uuid,
            ];
            let id = id(&random.choice(keys).unwrap());
            let id = if random.bool() { id.issued_at(PRESENT) } else { id };
            let operation = Operation::new(id, *random.choice(&["a", "b"]).unwrap(), serial);
            let mut result = vec![0; result_bytes];
            random.fill(&mut result);
            let result = Outcome::rejected("rule", counterfoil::RawBytes(result));
            position += 1 + random.u64(..9) / 8 * 1000;
            (
                position,
                shop.store.execute::<()>(operation, |_| Ok(result?)).unwrap().receipt().clone(),
            )
        };
        let blocks = packed(&Vec::from_iter((0..count).map(&mut receipt)));
        let sizes = blocks.iter().map(|(key, value)| key.len() + value.len() + 12);
        for size in sizes.rev().skip(1).filter(|_| result_bytes < 64 << 10) {
            assert!(
                size * 100 >= size.next_power_of_two().max(4096) * 85,
                "{result_bytes}: {size}"
            );
        }
    }
}

#[test]
fn a_damaged_block_fails_only_its_own_ids_and_sweeps_pass_it() {
    let mut shop = Shop::new();
    shop.add_each(numbered("key", 1000));
    let marked = shop.adjust("key-500", 1).unwrap().receipt().fingerprint();
    shop.reopen();
    shop.store.close().unwrap();
    let mut bytes = shop.volume.bytes();
    let fingerprint = hex::decode(marked.to_string()).unwrap();
    // Every block has this once, and the pages follow the journal.
    let places = (72 << 10..bytes.len() - 32).filter(|&at| bytes[at..at + 32] == fingerprint);
    let place = Vec::from_iter(places)[1];
    bytes[place] ^= 3;

    let store = unstable::open_on(&shop.options, MemoryVolume::holding(bytes)).unwrap();
    let damaged = || {
        let retry = |key: String| store.execute(adjustment(&key, 1), |_| panic!("ran twice"));
        numbered("key", 1000).map(retry).filter(|it| matches!(it, Err(Error::Damaged(_)))).count()
    };
    let lost = damaged();
    assert!((1..=256).contains(&lost), "{lost}");
    assert!(!store.verify().unwrap().is_sound());
    shop.clock.advance(31 * DAY);
    let report = store.sweep(Ages::ByStoreTime).unwrap();
    assert_eq!((report.tombstoned, damaged()), (1000, 0));
}
