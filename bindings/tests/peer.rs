//! Plays the vectors through the typed API.
//!
//! Usage: peer STORE VECTORS [LANGUAGE...]
//!
//! It replays the operations and reads the rows of each language that is named, and then does its own if it
//! is not among them.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;

use counterfoil::{
    BoxError, Decision, JsonText, Operation, OperationId, Outcome, RawBytes, Reply, Store, Table,
    TableKey, Timestamp, Transaction,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const UUID: Uuid = Uuid::from_u128(0x0189dcd5_5311_7d40_8db0_9496a2eef37b);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    item: String,
    count: u32,
}

#[derive(Serialize)]
struct LaterSale {
    count: u8,
    item: &'static str,
    discount: Option<u8>,
}

#[derive(Serialize)]
enum Tender {
    Cash,
}

/// Bytes that serde does not take for a list.
#[derive(Debug, PartialEq, Deserialize)]
struct Blob(Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// One vector, for one language's scope.
struct Play<'a> {
    store: &'a Store,
    language: &'a str,
    is_replay: bool,
    fields: Vec<&'static str>,
}

impl Play<'_> {
    fn execute<T: Serialize + DeserializeOwned>(
        &self,
        payload: impl Serialize + Send,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>, BoxError> {
        let id = OperationId::new(self.language, self.fields[..2].join("-"))?;
        let reply = self.store.execute(Operation::new(id, "vector", payload), handler)?;
        assert_eq!(reply.is_replay(), self.is_replay);
        Ok(reply)
    }

    fn payload(&self, payload: impl Serialize + Send) -> Result<(), BoxError> {
        let reply = self.execute(payload, |_| Ok(Outcome::<()>::rejected("rule", "help")?))?;
        let Outcome::Rejected(rejection) = reply.outcome() else { return Err("accepted".into()) };
        assert_eq!((rejection.rule(), &*rejection.help().decode::<String>()?), ("rule", "help"));
        assert_eq!(hex(reply.receipt().fingerprint().as_bytes()), self.fields[4]);
        Ok(())
    }

    fn value<V: Serialize + DeserializeOwned + PartialEq + Debug>(
        &self,
        value: V,
    ) -> Result<(), BoxError> {
        let (table, key) =
            (Table::<String, V>::new("values"), [self.language, self.fields[1]].join("-"));
        let reply = self.execute((), |tx| {
            tx.put(table, &key, &value)?;
            Ok(Outcome::Accepted(tx.get(table, &key)?.ok_or("no row")?))
        })?;
        let (snapshot, stored) = (self.store.snapshot()?, reply.receipt().outcome().accepted());
        let row = snapshot.untyped_rows("values", &[&key])?.next().ok_or("no row")??;
        assert_eq!((hex(row.value.as_bytes()), Some(&row.value)), (self.fields[4].into(), stored));
        assert_eq!(reply.outcome().accepted(), Some(&value));
        assert_eq!(snapshot.get(table, &key)?, Some(value));
        Ok(())
    }

    fn key<K: TableKey + PartialEq + Debug>(&self, key: K) -> Result<(), BoxError> {
        let table = Table::<K, bool>::new(self.fields[1]);
        self.execute((), |tx| Ok(Outcome::Accepted(tx.put(table, &key, &true)?)))?;
        assert_eq!(self.store.snapshot()?.get(table, &key)?, Some(true));
        Ok(())
    }

    fn play(&self) -> Result<(), BoxError> {
        let writer = self.language.to_owned();
        match (self.fields[0], self.fields[1]) {
            ("payload", "nothing") => self.payload(()),
            ("payload", "struct") => {
                self.payload(LaterSale { count: 3, item: "bolt", discount: None })
            }
            ("payload", "null-member") => self.payload(BTreeMap::from([("note", None::<u8>)])),
            ("payload", "numbers") => self.payload((-0.0, -7_i8, 1.5_f32, 1e21, 0.1)),
            ("payload", "large") => self.payload((u128::MAX, i128::MIN)),
            ("payload", "decimal") => {
                self.payload((19.99, JsonText("1234567890123456789012345678901234567890125e-1")))
            }
            ("payload", "text") => self.payload("żółw 🐢 \0\"\n"),
            ("payload", "set") => self.payload(HashSet::from(["aa", "b", "c"])),
            ("payload", "uuid") => self.payload(UUID),
            ("payload", "time") => self.payload("2026-03-29T00:30:00.25Z"),
            ("payload", "enum") => self.payload(Tender::Cash),
            ("payload", "bytes") => self.payload(RawBytes([0, 255, b'{'])),
            ("payload", "numbered") => self.payload(BTreeMap::from([(1, RawBytes([0]))])),
            ("value", "null") => self.value(()),
            ("value", "struct") => self.value(Sale { item: "bolt".into(), count: 3 }),
            ("value", "integers") => self.value((0_u8, -1_i32, u64::MAX, i64::MIN)),
            ("value", "large") => self.value((1_u128 << 64, -(1_i128 << 64) - 1)),
            ("value", "floats") => self.value((1.0_f32, -0.0, 0.1, 1e5)),
            ("value", "text") => self.value("ż\0\"".to_owned()),
            ("value", "nested") => {
                self.value((true, Vec::<u8>::new(), BTreeMap::from([("a".to_owned(), [false])])))
            }
            ("value", "bytes") => self.value(Blob(vec![0, 255, b'{'])),
            ("value", "numbered") => self.value(BTreeMap::from([(1_u8, 'a')])),
            ("key", "text") => self.key((writer, "żółw".to_owned())),
            ("key", "bytes") => self.key((writer, vec![0_u8, 1, 2])),
            ("key", "signed") => self.key((writer, -5_i64)),
            ("key", "tuple") => self.key((writer, "meter".to_owned(), i64::MAX)),
            ("key", "narrow") => self.key((writer, u8::MAX, -300_i16)),
            ("key", "unsigned") => self.key((writer, u64::MAX)),
            ("key", "uuid-and-time") => {
                self.key((writer, UUID, Timestamp::from_unix_millis(1_774_744_200_250)))
            }
            ("key", "array") => self.key((writer, [9_u8, 8])),
            _ => Err("there is no such vector here".into()),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args());
    let (store, vectors) =
        (&Store::open(&arguments[1])?, std::fs::read_to_string(&arguments[2])?.leak());
    let mut languages = Vec::from_iter(arguments[3..].iter().map(|name| (name.as_str(), true)));
    if !languages.contains(&("rust", true)) {
        languages.push(("rust", false));
    }
    for line in vectors.lines().filter(|line| !line.starts_with('#')) {
        for &(language, is_replay) in &languages {
            println!("{language} {line}");
            Play { store, language, is_replay, fields: line.split('\t').collect() }.play()?;
        }
    }
    Ok(store.close()?)
}
