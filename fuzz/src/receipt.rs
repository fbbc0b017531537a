//! Decodes receipts: raw bytes, and the same bytes with a right checksum.

use counterfoil::unstable::{decode_receipt, encode_receipt, with_checksum};
use counterfoil::{Error, ResultType};

use crate::sample::SAMPLE;

pub fn check(input: &[u8]) {
    for value in [input, &with_checksum("log", &[0; 8], input).unwrap()] {
        match decode_receipt(0, value) {
            Ok(receipt) => {
                let encoded = encode_receipt(1, &receipt);
                assert_eq!(decode_receipt(1, &encoded).unwrap(), receipt);
                assert!(matches!(decode_receipt(0, &encoded), Err(Error::Damaged(_))));
                let read = receipt.read(ResultType::<serde::de::IgnoredAny>::default());
                match read {
                    Err(Error::Newer(_)) => assert!(receipt.result_version() > 1),
                    read => assert!(matches!(read, Ok(_) | Err(Error::Unreadable(_)))),
                }
            }
            Err(error) => assert!(matches!(error, Error::Damaged(_))),
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let receipts = SAMPLE.records.iter().filter(|record| record.table == "log");
    receipts.map(|record| record.value[..record.value.len() - 4].to_vec()).collect()
}
