//! Bytes that may never change. Each is spelled out here from `docs/format.md`, so the test
//! also holds the code to that page.

use counterfoil::unstable::{self, decode_receipt, encode_receipt};
use counterfoil::{Error, JsonText, Limits, Operation, RawBytes};
use sha2::{Digest, Sha256};

use crate::support::{Shop, adjustment, assert_matches, id};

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
    let stated =
        Operation::new(id("b").issued_at(crate::support::PRESENT), "adjust", -20).corrects("a");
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
