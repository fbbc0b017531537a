//! Bytes that may never change. Each is spelled out here from `docs/format.md`, so the test
//! also holds the code to that page.

use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet};
use std::time::Duration;

use counterfoil::unstable::{self, RawRecord, decode_receipt, encode_receipt};
use counterfoil::{Error, JsonText, Lease, Limits, Operation, RawBytes, Table};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::support::{PRESENT, Shop, adjustment, assert_matches, id, numbered};

#[test]
fn fingerprints() {
    let new = |payload| Operation::<()>::new(id("a"), "take", JsonText(payload));
    let vectors: [(Operation<'_, ()>, &[u8], &str); 3] = [
        (
            new(r#"{"item":"bolt","count":20,"lot":[null,true,false,-0.250]}"#),
            b"\x01s\0\0\0\x04take\0\0\0\x01nn{s\0\0\0\x03lot[ntf#-25e-2;]s\0\0\0\x04items\0\0\0\x04bolts\0\0\0\x05count#2e1;}",
            "45b23373503b532eb5677b8f8042c9286b49aad579656c93e4d67c07436416cb",
        ),
        (
            new("0").payload_version(258).resolves("r").corrects("c"),
            b"\x01s\0\0\0\x04take\0\0\x01\x02s\0\0\0\x01rs\0\0\0\x01c#0e0;",
            "85d0c7bfbbac76cd5e7f4fa3f164f35a44d9638d93c4332068861cce4b155643",
        ),
        (
            Operation::new(id("a"), "take", (RawBytes([0, 255]), Some(None::<u8>))),
            b"\x01s\0\0\0\x04take\0\0\0\x01nn[b\0\0\0\x02\0\xff?n]",
            "5b53a93f1b6afeb833ce890d41b27015cd4f0d3cc8681ca3d9fcf14fee8dee65",
        ),
    ];
    for (operation, canonical, digest) in vectors {
        assert_eq!(hex::encode(Sha256::digest(canonical)), digest);
        assert_eq!(operation.fingerprint(&Limits::default()).unwrap().to_string(), digest);
    }
}

/// Every receipt below has these after its fingerprint's links: the epoch, revision 1, the time
/// recorded, the store's time beside it, and the result's version.
const MIDDLE: &str = "0000000000000009 01 fd00a0b83046030000 00 01";

#[test]
fn receipts() {
    let shop = Shop::with(|options| unstable::with_seed(options, 9));
    let stated = Operation::new(id("b").issued_at(PRESENT), "adjust", -20).corrects("a");
    let vectors = [
        (
            shop.execute(adjustment("a", 12).detail("hi"), 12),
            "0161 03 0661646a757374",
            "00 00",
            "00 010c 01 03626869",
            "9801ecee",
        ),
        (
            shop.execute(stated, -20),
            "0162 04fd00a0b83046030000 0661646a757374",
            "00 010161",
            "01 12696e73756666696369656e742d73746f636b 010c 00",
            "37dd0ad2",
        ),
        (
            shop.review("c"),
            "0163 03 05636f756e74",
            "00 00",
            "02 0100 0a6974776f2073616c6573 02 077265636f756e74 046b656570 01 0665736576656e",
            "912e849c",
        ),
    ];
    for ((reply, key_issue_kind, links, outcome_detail, crc), position) in
        vectors.into_iter().zip(0..)
    {
        let receipt = reply.unwrap().receipt().clone();
        let fingerprint = receipt.fingerprint();
        let spelled = format!(
            "01 0473686f70 {key_issue_kind} 01 {fingerprint} {links} {MIDDLE} {outcome_detail} {crc}"
        );
        let spelled = spelled.replace(' ', "");
        assert_eq!(hex::encode(encode_receipt(position, &receipt)), spelled);
        assert_eq!(decode_receipt(position, &hex::decode(&spelled).unwrap()).unwrap(), receipt);

        // Older formats have the same bytes, but for the rules of the fingerprint.
        let mut older = hex::decode(&spelled[..spelled.len() - 8]).unwrap();
        older[8] -= 3;
        let older = unstable::with_checksum("log", &position.to_be_bytes(), &older).unwrap();
        assert_eq!(encode_receipt(position, &decode_receipt(position, &older).unwrap()), older);
    }
}

#[test]
fn a_receipt_is_checked_against_its_bytes_and_its_place() {
    let shop = Shop::new();
    let bytes = encode_receipt(5, shop.review("a").unwrap().receipt());
    assert_matches!(decode_receipt(6, &bytes), Err(Error::Damaged(_)));
    for at in 0..bytes.len() {
        assert_matches!(decode_receipt(5, &bytes[..at]), Err(Error::Damaged(_)));
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << bit;
            assert_matches!(decode_receipt(5, &flipped), Err(Error::Damaged(_)));
        }
    }

    let body = &bytes[..bytes.len() - 4];
    let resealed = |body: &[u8]| {
        decode_receipt(5, &unstable::with_checksum("log", &5_u64.to_be_bytes(), body).unwrap())
    };
    assert_matches!(resealed(body), Ok(_));
    assert_matches!(resealed(&[body, &[0]].concat()), Err(Error::Damaged(why)) if why.ends_with("is malformed"));
    assert_matches!(resealed(&[&[2], &body[1..]].concat()), Err(Error::Damaged(why)) if why.ends_with("encoding version"));
}

#[test]
fn a_generated_key_ends_in_its_check() {
    let key =
        uuid::Uuid::parse_str(&Shop::new().store.generate_key().unwrap()).unwrap().into_bytes();
    assert_eq!(hex::encode(&key[..6]), "01a3185c5000");
    assert_eq!(key[13..], twox_hash::XxHash3_64::oneshot(&key[..13]).to_be_bytes()[..3]);
}

#[test]
fn fingerprints_under_the_current_rules() {
    #[derive(Serialize)]
    struct Patch {
        absent: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cleared: Option<Option<u8>>,
        #[serde(serialize_with = "null")]
        written: (),
    }
    fn null<S: Serializer>((): &(), to: S) -> Result<S::Ok, S::Error> {
        to.serialize_none()
    }
    fn new(payload: impl Serialize + Send + Sync + 'static) -> Operation<'static, ()> {
        Operation::new(id("a"), "take", payload)
    }

    let sorted = "nn[#1e1;#2e0;#3e0;]";
    let vectors = [
        (new(HashSet::from([2, 10, 3])), sorted),
        (new(BinaryHeap::from([2, 10, 3])), sorted),
        (new(BTreeSet::from([2, 10, 3])), "nn[#2e0;#3e0;#1e1;]"),
        (new(HashMap::from([("k", HashSet::from([2, 10]))])), "nn{s\0\0\0\x01k[#1e1;#2e0;]}"),
        (new(HashMap::from([("k", None::<u8>)])), "nn{s\0\0\0\x01kn}"),
        (
            new(Patch { absent: None, cleared: Some(None), written: () }),
            "nn{s\0\0\0\x07cleared?ns\0\0\0\x07writtenn}",
        ),
        (
            new(())
                .resolves("{AB000000-0000-4000-8000-0000000000AB}")
                .corrects("urn:uuid:CD000000-0000-4000-8000-0000000000cd"),
            "s\0\0\0\x24ab000000-0000-4000-8000-0000000000ab\
             s\0\0\0\x24cd000000-0000-4000-8000-0000000000cdn",
        ),
        (
            new(()).corrects("AB0000000000400080000000000000AB"),
            "ns\0\0\0\x24ab000000-0000-4000-8000-0000000000abn",
        ),
    ];
    for (operation, links_and_payload) in vectors {
        let digest = Sha256::digest(format!("\x01s\0\0\0\x04take\0\0\0\x01{links_and_payload}"));
        let fingerprint = operation.fingerprint(&Limits::default()).unwrap();
        assert_eq!(fingerprint.to_string(), hex::encode(digest), "{links_and_payload:?}");
    }
}

/// The wall clock and the store's time in every record below.
const NOW: &str = "fd00a0b83046030000";
/// The fingerprint of `adjust` with the payload 1.
const ADJUST_1: &str = "5c61cb3f6e1dcb28d2dba4fe263807b0885403d959ad8232c5e2c70e0f7c94d6";

/// The record of the table with this number and name that has this key and body, both in hex.
fn spelled((number, table): (u8, &'static str), key: &str, body: &str) -> RawRecord {
    let [key, body] = [key, body].map(|text| hex::decode(text.replace(' ', "")).unwrap());
    let crc = crc32fast::hash(&[&[number], &key[..], &[1], &body].concat());
    RawRecord { table, key, value: [&[1], &body[..], &crc.to_le_bytes()].concat() }
}

#[test]
fn records() {
    const CARDS: Table<u32, u8> = Table::new("cards");
    let mut shop = Shop::with(|options| unstable::with_seed(options, 9));
    shop.emit("a", &[("lane", "hi")]);
    shop.add_each(numbered("k", 7));
    shop.reopen();
    drop(shop.store.begin(adjustment("b", 1), Lease::new(Duration::ZERO)).unwrap());
    shop.store.replace_table(CARDS, |rows| Ok(rows.put(2, &7)?)).unwrap();
    shop.store.close().unwrap();
    let stored = unstable::records(&shop.volume).unwrap();
    shop.reopen();

    let store_id = "09000000000000000000000000000000";
    let effect_id = "f879dfec2fc482418bb2ffdb26f725bd";
    let named = format!("{store_id} 0473686f70 0161 00000000 {ADJUST_1} 6c616e65").replace(' ', "");
    let hash = Sha256::digest(hex::decode(named).unwrap());
    let uuid = uuid::Builder::from_custom_bytes(*hash.first_chunk().unwrap()).into_uuid();
    assert_eq!(hex::encode(uuid), effect_id);

    let (meta, segments, routes) =
        ((0, "counterfoil"), (2, "directories"), (15, "counterfoil.routes"));
    let header =
        spelled(meta, &hex::encode("header"), &format!("00000003 {store_id} {:032x} 08", 9));
    let claim = format!(
        "0473686f70 0162 03 0661646a757374 01 {ADJUST_1} 00 00 01 00 0000000000000009 01 {NOW} 00 {NOW} 00"
    );
    // Each of the eight runs has one entry, whose slot is twice its position and one.
    let entries = "01 000000000000 ffffffffffff \
        48 01 59c44b49d2177117bcc6bf 09  7f 01 2a39a4bdba0f59ae937502 0f \
        8b 01 2990c6dfb6310c37d23148 07  8f 01 5c8bf66e85f17cea95af76 03 \
        9c 01 af3e1ccc09eccd8ceb9541 05  9d 01 9acb6ca07b239fd0a778df 0d \
        cf 01 83d3a1a62c6cfb523df6ff 01  e9 01 abe3797d945f43d4cb8a9b 0b"
        .replace(' ', "");
    let vectors = [
        spelled((14, "counterfoil.meta"), &hex::encode("\0header"), &hex::encode(&header.value)),
        header,
        // The table is on its second side since revision 9, and its first is empty.
        spelled(meta, &hex::encode("table:cards"), "01 03753332 01  01 09 00"),
        spelled((6, "rows"), "6361726473 01 00 00000002", "00 0107"),
        spelled(
            (7, "outbox"),
            "6c616e6500 0000000000000000 00000000",
            &format!("0473686f70 0161 {NOW} 026869 00 00 {effect_id}"),
        ),
        spelled((5, "pins"), "02 0000000000000000 00000000", "046c616e65"),
        spelled((8, "claims"), "30887ca3d8492abaf9753704", &claim),
        spelled((10, "counterfoil.claims"), "30887ca3d8492abaf9753704", &claim),
        spelled(segments, "0000000000000000 00 0000", "00 08 08 08 00 01 4859c44b49d2177117bcc6bf"),
        spelled(segments, "0000000000000000 02 0000", &entries),
        spelled(segments, "0000000000000000 03 0001", &format!("{entries:0<8132}")),
        // One level with run 0, whose one member is segment 0. Nothing is being merged.
        spelled(routes, "00", "01  00 05 01 00 08 0100 08  00 00  01 01 00"),
        spelled(
            routes,
            "000000000000 0000000000",
            "ffffffff 08000000 1c 03 106d24 5c22cec293e6a8fc8c215336f68b5c2f0e9f5736dbb26623747af09b37be9a",
        ),
    ];
    for RawRecord { table, key, value } in vectors {
        let found = stored.iter().find(|it| it.table == table && it.key == key);
        assert_eq!(
            found.map(|it| hex::encode(&it.value)),
            Some(hex::encode(value)),
            "{table} {key:x?}"
        );
    }
}

#[test]
fn changes_at_each_stage() {
    let mut shop = Shop::new();
    shop.store.close().unwrap();
    let digest = "07".repeat(16);
    for (number, outcome, stage) in
        [(1, "00", "00"), (2, "01 026f6b", "01 020103"), (3, "01 026f6b", "02")]
    {
        let body = format!(
            "{number:02x} {NOW} 01 fbe803 03616e6e 057377656570 {outcome} {digest} {NOW} 05 {stage}"
        );
        let record = spelled((16, "counterfoil.changes"), &format!("{number:016x}"), &body);
        unstable::put_record(&shop.volume, record).unwrap();
    }
    shop.reopen();
    let changes = shop.store.changes().unwrap().into_iter().map(|it| {
        assert_eq!(
            (it.asked_at, it.user_id, &it.user_name[..], &it.request[..]),
            (PRESENT, Some(1000), "ann", "sweep")
        );
        (it.number, it.outcome)
    });
    let done = || Some("ok".to_owned());
    assert_eq!(Vec::from_iter(changes), [(3, done()), (2, done()), (1, None)]);
}
