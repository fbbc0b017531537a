//! Values come back as they went in, with serde_json as the oracle. The fuzz crate runs this file too, with serde_json's
//! `arbitrary_precision` and `preserve_order`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr};

use counterfoil::{Error, Limits, Operation, OperationId, Outcome, Store, Table};
use fastrand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// Text in JSON, and bytes elsewhere.
#[derive(Debug, Clone, PartialEq)]
pub struct Hex(Vec<u8>);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            hex::serde::serialize(&self.0, to)
        } else {
            self.0.serialize(to)
        }
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            hex::serde::deserialize(from)
        } else {
            Vec::deserialize(from)
        }
        .map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    address: IpAddr,
    inner: Box<Shape>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Nothing;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Internal {
    Unit,
    Peer(Peer),
    Named { nothing: Nothing, inner: Box<Shape> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "value")]
pub enum Adjacent {
    Unit,
    Pair(SocketAddr, Box<Shape>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Untagged {
    Peer(Peer),
    Address(IpAddr),
    Other(Box<Shape>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flattened {
    beside: Option<IpAddr>,
    #[serde(flatten)]
    peer: Option<Peer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Unit,
    Numbers(i64, f64, char, ()),
    Wide(u128),
    Text(String),
    HexText(#[serde(with = "hex::serde")] Vec<u8>),
    TwoForms(Hex),
    Json(Value),
    List(Vec<Option<Shape>>),
    ByNumber(BTreeMap<u8, Shape>),
    ByAddress(HashMap<IpAddr, Shape>),
    Internal(Internal),
    Adjacent(Adjacent),
    Untagged(Untagged),
    Flattened(Flattened),
}

fn shape(random: &mut Rng, depth: u8) -> Shape {
    let address = |random: &mut Rng| {
        if random.bool() {
            IpAddr::from(random.u32(..).to_be_bytes())
        } else {
            random.u128(..).to_be_bytes().into()
        }
    };
    let bytes = |random: &mut Rng| {
        Vec::from_iter((0..random.choice([0, 3, 2049, 5000]).unwrap()).map(|_| random.u8(..)))
    };
    let inner = |random: &mut Rng| Box::new(shape(random, depth - 1));
    let peer = |random: &mut Rng| Peer { address: address(random), inner: inner(random) };
    match random.u8(..if depth == 0 { 7 } else { 21 }) {
        0 => Shape::Unit,
        1 => Shape::Numbers(random.i64(..), f64::from(random.i32(..)) / 8.0, random.char(..), ()),
        2 => Shape::Wide(random.u128(..) >> random.u8(..128)),
        3 => Shape::Text(bytes(random).into_iter().map(char::from).collect()),
        4 => Shape::HexText(bytes(random)),
        5 => Shape::TwoForms(Hex(bytes(random))),
        6 => Shape::Json(json!({ "b": [random.u64(..), -1, 0.1, null], "a": {} })),
        7 => Shape::List(vec![None, Some(*inner(random))]),
        8 => Shape::ByNumber([(random.u8(..), *inner(random))].into()),
        9 => Shape::ByAddress((0..3).map(|_| (address(random), *inner(random))).collect()),
        10 => Shape::Internal(Internal::Unit),
        11 => Shape::Internal(Internal::Peer(peer(random))),
        12 => Shape::Internal(Internal::Named { nothing: Nothing, inner: inner(random) }),
        13 => Shape::Adjacent(Adjacent::Unit),
        14 => Shape::Adjacent(Adjacent::Pair((address(random), 80).into(), inner(random))),
        15 => Shape::Untagged(Untagged::Peer(peer(random))),
        16 => Shape::Untagged(Untagged::Address(address(random))),
        17 => Shape::Untagged(Untagged::Other(inner(random))),
        _ => Shape::Flattened(Flattened {
            beside: random.bool().then(|| address(random)),
            peer: random.bool().then(|| peer(random)),
        }),
    }
}

/// Each comes with its seed.
pub fn shapes_that_json_keeps() -> impl Iterator<Item = (u64, Shape)> {
    let shapes = (0..1500).map(|seed| (seed, shape(&mut Rng::with_seed(seed), 3)));
    shapes.filter(|(_, value)| {
        let text = serde_json::to_string(value).unwrap();
        serde_json::from_str::<Shape>(&text).is_ok_and(|read| read == *value)
    })
}

/// Stores a value as a result, a row and a detail, and reads each back.
fn store_and_read<T: Serialize + DeserializeOwned + Clone + Sync>(
    store: &Store,
    value: &T,
) -> Result<[Option<T>; 3], Error> {
    let (table, id) =
        (Table::<u8, T>::new("values"), OperationId::new("s", store.generate_key()?)?);
    let operation = || Operation::new(id.clone(), "k", ()).detail(value);
    store.execute(operation(), |tx| {
        Ok(Outcome::Accepted(tx.put(table, 0, value).map(|()| value.clone())?))
    })?;
    let replay = store.execute(operation(), |_| panic!("ran twice"))?;
    let detail = replay.receipt().detail().and_then(|it| it.decode().ok());
    Ok([replay.outcome().accepted().cloned(), store.snapshot()?.get(table, 0)?, detail])
}

#[test]
fn a_value_that_json_keeps_is_kept() {
    let (store, mut kept) = (Store::open_in_memory().unwrap(), 0);
    for (seed, value) in shapes_that_json_keeps() {
        kept += 1;
        let same = [(); 3].map(|()| Some(value.clone()));
        assert!(store_and_read(&store, &value).unwrap() == same, "{seed}");
    }
    assert!(kept > 1000, "{kept}");
}

#[test]
fn an_address_is_kept_in_a_flattened_field_and_a_tagged_enum() {
    let store = Store::open_in_memory().unwrap();
    let peer = Peer { address: [10, 0, 0, 1].into(), inner: Box::new(Shape::Unit) };
    let flattened = Flattened { beside: None, peer: Some(peer.clone()) };
    assert_eq!(
        store_and_read(&store, &flattened).unwrap(),
        [(); 3].map(|()| Some(flattened.clone()))
    );
    let tagged = Internal::Peer(peer);
    assert_eq!(store_and_read(&store, &tagged).unwrap(), [(); 3].map(|()| Some(tagged.clone())));
}

#[test]
fn the_bytes_that_the_first_release_wrote_for_an_address_are_read() {
    let (store, address) = (Store::open_in_memory().unwrap(), IpAddr::from([10, 0, 0, 1]));
    // An address is written as text, so this stands in for its compact form.
    let (id, compact) = (OperationId::new("s", "a").unwrap(), json!({ "V4": [10, 0, 0, 1] }));
    let written = store.execute(Operation::new(id.clone(), "k", ()).detail(&compact), |_| {
        Ok(Outcome::Accepted(compact.clone()))
    });
    let receipt = written.unwrap().receipt().clone();
    let stored = [receipt.outcome().accepted(), receipt.detail()].map(Option::unwrap);
    assert_eq!(stored.map(|value| hex::encode(value.as_bytes())), ["a1625634840a000001"; 2]);

    let replay = store.execute(Operation::new(id, "k", ()), |_| panic!("ran twice")).unwrap();
    assert_eq!(replay.outcome(), &Outcome::Accepted(address));
    assert_eq!(replay.receipt().detail().unwrap().decode::<IpAddr>().unwrap(), address);
}

#[test]
fn a_rejections_help_and_a_reviews_values_are_stored_in_the_readable_form() {
    let (store, address) = (Store::open_in_memory().unwrap(), IpAddr::from([10, 0, 0, 1]));
    let stored = |key, outcome: Result<Outcome<()>, Error>| {
        let operation = Operation::new(OperationId::new("s", key).unwrap(), "k", ());
        store.execute(operation, |_| Ok(outcome?)).unwrap().outcome().clone()
    };
    let rejection = stored("a", Outcome::rejected("rule", address));
    let review = stored("b", Outcome::needs_review(address, address, &[]));
    let (Outcome::Rejected(rejection), Outcome::NeedsReview(review)) = (rejection, review) else {
        panic!("a verdict has changed")
    };
    for value in [rejection.help(), review.base(), review.between()] {
        assert_eq!(value.as_bytes(), b"\x6810.0.0.1");
        assert_eq!(value.decode::<IpAddr>().unwrap(), address);
    }
}

#[test]
fn json_numbers_are_stored_and_compared_as_numbers_whatever_serde_jsons_features() {
    let value: Value = serde_json::from_str(r#"{"have": [3, -4, 1.50]}"#).unwrap();
    let operation = Operation::new(OperationId::new("s", "a").unwrap(), "k", &value);
    let plain = Operation::<()>::new(
        OperationId::new("s", "a").unwrap(),
        "k",
        BTreeMap::from([("have", (3, -4, 1.5))]),
    );
    assert_eq!(
        operation.fingerprint(&Limits::default()).unwrap(),
        plain.fingerprint(&Limits::default()).unwrap()
    );
    let reply = Store::open_in_memory()
        .unwrap()
        .execute(operation, |_| Ok(Outcome::Accepted(value.clone())))
        .unwrap();
    assert_eq!(
        hex::encode(reply.receipt().outcome().accepted().unwrap().as_bytes()),
        "a16468617665830323f93e00"
    );
}

#[test]
fn a_row_reads_as_any_type_that_its_json_would() {
    fn read_as<T: DeserializeOwned + Debug>(value: Value) -> T {
        let store = Store::open_in_memory().unwrap();
        store.write(|tx| Ok(tx.put(Table::<u8, Value>::new("t"), 0, &value)?)).unwrap();
        store.snapshot().unwrap().get(Table::<u8, T>::new("t"), 0).unwrap().unwrap()
    }
    assert_eq!(read_as::<(f64, f32)>(json!([7, -2])), (7.0, -2.0));
    assert_eq!(read_as::<IpAddr>(json!("10.0.0.1")), IpAddr::from([10, 0, 0, 1]));

    let (store, raw) = (
        Store::open_in_memory().unwrap(),
        serde_json::value::RawValue::from_string("[1, 2]".into()).unwrap(),
    );
    let [result, ..] = store_and_read(&store, &raw).unwrap();
    assert_eq!(result.unwrap().get(), "[1, 2]");
}
