//! Tables as a tool reads them, without their types.

use counterfoil::{Error, Table, Timestamp};
use uuid::Uuid;

use crate::support::{Shop, assert_matches};

type Wide = (i16, Uuid, Timestamp, [u8; 2], Vec<u8>, u128);

fn keys(shop: &Shop, table: &str, prefix: &[&str]) -> Vec<String> {
    let snapshot = shop.store.snapshot().unwrap();
    let rows = snapshot.untyped_rows(table, prefix).unwrap().map(Result::unwrap);
    rows.map(|row| Vec::from_iter(row.key.iter().map(ToString::to_string)).join(" ")).collect()
}

#[test]
fn keys_are_read_and_narrowed_by_their_stored_form() {
    let (shop, uuid) = (Shop::new(), "00000000-0000-0000-0000-000000000007");
    let written = shop.store.write(|tx| {
        for key in [("a", "bolt"), ("a", "box\0"), ("a", "nut"), ("ab", "bolt")] {
            tx.put(Table::<(String, String), u8>::new("stock"), key, &7)?;
        }
        tx.put(Table::<u8, u8>::new("stocks"), 255, &1)?;
        let key = (
            -1,
            Uuid::from_u128(7),
            Timestamp::from_unix_millis(5),
            [255; 2],
            vec![0, 1],
            u128::MAX,
        );
        Ok(tx.put(Table::<Wide, u8>::new("wide"), key, &1)?)
    });
    written.unwrap();

    assert_eq!(keys(&shop, "stock", &["a"]).len(), 4);
    assert_eq!(keys(&shop, "stock", &["a", "bo"]), [r#""a" "bolt""#, r#""a" "box\0""#]);
    assert_eq!(keys(&shop, "stocks", &["255"]), ["255"]);
    assert_eq!([keys(&shop, "stock", &["b"]), keys(&shop, "stoc", &[])], [[""; 0]; 2]);
    let prefix = ["-1", uuid, "5", "0xffff", "00"];
    for parts in 0..=prefix.len() {
        assert_eq!(
            keys(&shop, "wide", &prefix[..parts]),
            [format!("-1 {uuid} 5 0xffff 0x0001 {}", u128::MAX)]
        );
    }

    let snapshot = shop.store.snapshot().unwrap();
    let row = snapshot.untyped_rows("stock", &[]).unwrap().next().unwrap().unwrap();
    assert_eq!((row.value.decode::<u8>().unwrap(), row.revision.get(), row.version), (7, 1, 1));
    for (table, prefix) in
        [("stocks", &["256"][..]), ("stocks", &["1", "1"]), ("wide", &["1", "x"])]
    {
        let refused = snapshot.untyped_rows(table, prefix).map(drop);
        assert_matches!(refused, Err(Error::Invalid { what: "prefix", .. }));
    }
}
