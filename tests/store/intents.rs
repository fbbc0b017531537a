//! One intent has one fingerprint, however its Rust types happen to serialise.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use counterfoil::{Error, Fingerprint, JsonText, Limits, Operation, Outcome, Result};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Serialize, Serializer};

use crate::support::{Shop, adjustment, assert_matches, id};

fn fingerprint(payload: impl Serialize + Send) -> Result<Fingerprint> {
    Operation::<()>::new(id("a"), "kind", payload).fingerprint(&Limits::default())
}

fn send(shop: &Shop, payload: impl Serialize + Send) -> Result<bool> {
    Ok(shop
        .store
        .execute(Operation::new(id("a"), "kind", payload), |_| Ok(Outcome::Accepted(())))?
        .is_replay())
}

#[test]
fn a_hash_set_that_is_built_again_replays_and_a_lists_order_counts() {
    let (shop, set) = (Shop::with_defaults(), || HashSet::from(["a", "b", "c", "d", "e"]));
    assert_eq!((0..200).filter(|_| send(&shop, set()).unwrap()).count(), 199);
    assert_matches!(send(&shop, HashSet::from(["a", "b", "c", "d"])), Err(Error::Mismatch));

    let shop = Shop::with_defaults();
    send(&shop, vec![1, 2]).unwrap();
    assert_matches!(send(&shop, vec![2, 1]), Err(Error::Mismatch));
}

/// Writes its contents through a helper, as `serialize_with` does.
struct Through<T>(T, Helper);

#[derive(Clone, Copy)]
enum Helper {
    Whole,
    Keys,
    Mapped,
    Chained,
    Numbered,
}

impl Serialize for Through<HashMap<u8, u8>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.1 {
            Helper::Whole => to.collect_seq(&self.0),
            Helper::Keys => to.collect_seq(self.0.keys().copied()),
            Helper::Mapped => {
                to.collect_seq(self.0.iter().filter(|_| true).map(|(key, value)| key + value))
            }
            Helper::Chained => to.collect_seq([1, 2].iter().chain(self.0.keys())),
            Helper::Numbered => to.collect_seq(self.0.keys().enumerate()),
        }
    }
}

fn map() -> HashMap<u8, u8> {
    (0..9).map(|number| (number, number)).collect()
}

/// This pins the names of the types that the library goes by.
#[test]
fn the_order_of_every_hashed_collection_is_left_out() {
    fn is_steady<T: Serialize + Send>(build: impl Fn(Vec<u8>) -> T) -> bool {
        let orders = (0..20).map(|seed| {
            let mut numbers = Vec::from_iter(0..9);
            fastrand::Rng::with_seed(seed).shuffle(&mut numbers);
            fingerprint(build(numbers)).unwrap()
        });
        HashSet::<_>::from_iter(orders).len() == 1
    }
    assert!(is_steady(HashSet::<u8>::from_iter));
    assert!(is_steady(BinaryHeap::from));
    assert!(is_steady(|numbers| Some(Box::new([HashSet::<u8>::from_iter(numbers)]))));
    for helper in [Helper::Whole, Helper::Keys, Helper::Mapped] {
        assert!(is_steady(|_| Through(map(), helper)));
    }
    assert!(!is_steady(|numbers| numbers));
    assert!(!is_steady(VecDeque::from));
    assert!(!is_steady(|numbers| Vec::from_iter(
        numbers.into_iter().map(|one| HashSet::from([one]))
    )));
}

#[derive(Serialize)]
enum Order {
    Many { items: HashSet<u8> },
    Pair(u8, u8),
    Wrapped(Items),
}

#[derive(Serialize)]
struct Items {
    items: HashSet<u8>,
}

#[derive(Serialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}

#[test]
fn a_sequence_whose_order_cannot_be_judged_is_refused_by_its_field() {
    let shop = Shop::with_defaults();
    let refusals = [
        send(&shop, Flat { inner: Order::Many { items: (0..5).collect() } }),
        send(&shop, BTreeMap::from([("items", Through(map(), Helper::Chained))])),
        send(&shop, BTreeMap::from([("items", Through(map(), Helper::Numbered))])),
    ];
    for refusal in refusals {
        assert_matches!(
            refusal,
            Err(Error::Invalid { what: "payload", reason, .. }) if reason.starts_with(r#"the field "items" has a sequence"#)
        );
    }
    // What the message advises works, and so does a variant that has no sequence.
    let wrapped = || Flat { inner: Order::Wrapped(Items { items: (0..5).collect() }) };
    assert_eq!((0..20).filter(|_| send(&shop, wrapped()).unwrap()).count(), 19);
    assert_eq!(
        fingerprint(Flat { inner: Order::Pair(2, 1) }).unwrap(),
        fingerprint(JsonText(r#"{"Pair": [2, 1]}"#)).unwrap()
    );
}

fn inner<T: Serialize, S: Serializer>(value: &Option<Option<T>>, to: S) -> Result<S::Ok, S::Error> {
    value.as_ref().and_then(Option::as_ref).serialize(to)
}

#[derive(Serialize)]
struct Patch {
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "inner")]
    note: Option<Option<u8>>,
}

/// A patch whose field is an enum of the application's own.
#[derive(Serialize)]
struct OwnPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Nullable>,
    #[serde(skip_serializing_if = "Nullable::is_kept")]
    name: Nullable,
}

enum Nullable {
    Keep,
    Clear,
}

impl Nullable {
    fn is_kept(&self) -> bool {
        matches!(self, Self::Keep)
    }
}

impl Serialize for Nullable {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_none()
    }
}

#[test]
fn keeping_a_field_and_clearing_it_are_different_intents() {
    fn check<T: Serialize + Send>(patch: impl Fn(bool) -> T) {
        for first in [false, true] {
            let mut shop = Shop::with_defaults();
            send(&shop, patch(first)).unwrap();
            shop.reopen();
            assert_matches!(send(&shop, patch(!first)), Err(Error::Mismatch));
            assert!(send(&shop, patch(first)).unwrap());
        }
    }
    let patch = |clears: bool| Patch { note: clears.then_some(None) };
    check(patch);
    check(|clears| Flat { inner: patch(clears) });
    check(|clears| OwnPatch {
        note: None,
        name: if clears { Nullable::Clear } else { Nullable::Keep },
    });
    assert_eq!(
        fingerprint(patch(true)).unwrap(),
        fingerprint(JsonText(r#"{"note": null}"#)).unwrap()
    );
}

#[test]
fn a_plain_option_that_is_none_is_absent_behind_any_pointer() {
    #[derive(Serialize)]
    struct Later<'a> {
        plain: Option<u8>,
        borrowed: &'a Option<u8>,
        boxed: Box<Option<u8>>,
    }
    let later = || Later { plain: None, borrowed: &None, boxed: Box::default() };
    assert_eq!(fingerprint(later()).unwrap(), fingerprint(JsonText("{}")).unwrap());
    assert_eq!(fingerprint(Flat { inner: later() }).unwrap(), fingerprint(JsonText("{}")).unwrap());
}

/// A value of serde's shapes. Two are equal exactly if they mean the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Meaning {
    Number(u8),
    List(Vec<Meaning>),
    Set(BTreeSet<Meaning>),
    /// Its elements are sorted.
    Heap(Vec<u8>),
    Map(BTreeMap<u8, Meaning>),
    Pair(Arc<(Meaning, Meaning)>),
    /// An optional field and a patched one, in a struct that is flattened or not.
    Fields(Option<Arc<Meaning>>, Option<Option<Arc<Meaning>>>),
}

/// The same as a program holds it, where the order of hashed collections is an accident.
#[derive(Serialize)]
enum Held {
    Number(u8),
    List(Vec<Held>),
    Set(HashSet<Identified>),
    Heap(BinaryHeap<u8>),
    Map(HashMap<u8, Held>),
    Pair(Box<Held>, Box<Held>),
    Fields(Layout),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Layout {
    Plain(Box<Fields>),
    Flat(Box<Flat<Fields>>),
    /// The struct of a later release, with one more option.
    Later {
        #[serde(flatten)]
        fields: Box<Fields>,
        added: Option<u8>,
    },
}

#[derive(Serialize)]
struct Fields {
    optional: Option<Held>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "inner")]
    patched: Option<Option<Held>>,
}

/// An element of a set, which is hashed by a number of its own.
#[derive(Serialize)]
#[serde(transparent)]
struct Identified(#[serde(skip)] u64, Held);

impl std::hash::Hash for Identified {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl PartialEq for Identified {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Identified {}

impl Meaning {
    fn held(&self, random: &mut fastrand::Rng) -> Held {
        match self {
            Self::Number(number) => Held::Number(*number),
            Self::List(items) => Held::List(items.iter().map(|item| item.held(random)).collect()),
            Self::Set(items) => Held::Set(
                items.iter().map(|item| Identified(random.u64(..), item.held(random))).collect(),
            ),
            Self::Heap(numbers) => {
                let mut numbers = numbers.clone();
                random.shuffle(&mut numbers);
                Held::Heap(numbers.into())
            }
            Self::Map(entries) => {
                Held::Map(entries.iter().map(|(key, value)| (*key, value.held(random))).collect())
            }
            Self::Pair(pair) => Held::Pair(pair.0.held(random).into(), pair.1.held(random).into()),
            Self::Fields(optional, patched) => {
                let mut held =
                    |value: &Option<Arc<Self>>| value.as_ref().map(|value| value.held(random));
                let fields =
                    Fields { optional: held(optional), patched: patched.as_ref().map(held) };
                Held::Fields(match random.u8(..3) {
                    0 => Layout::Plain(fields.into()),
                    1 => Layout::Flat(Flat { inner: fields }.into()),
                    _ => Layout::Later { fields: fields.into(), added: None },
                })
            }
        }
    }
}

/// The values are few, so that many differ in only one place.
fn meanings() -> impl Strategy<Value = Meaning> {
    use proptest::collection::{btree_map, btree_set, vec};
    use proptest::option;
    let heap = vec(0..3_u8, 0..4).prop_map(|mut numbers| {
        numbers.sort_unstable();
        Meaning::Heap(numbers)
    });
    prop_oneof![3 => (0..2_u8).prop_map(Meaning::Number), 1 => heap].prop_recursive(
        5,
        24,
        3,
        |part| {
            let optional = || option::of(part.clone().prop_map(Arc::new));
            prop_oneof![
                vec(part.clone(), 0..4).prop_map(Meaning::List),
                btree_set(part.clone(), 0..4).prop_map(Meaning::Set),
                btree_map(0..3_u8, part.clone(), 0..3).prop_map(Meaning::Map),
                (part.clone(), part.clone()).prop_map(|pair| Meaning::Pair(pair.into())),
                (optional(), option::of(optional()))
                    .prop_map(|(optional, patched)| Meaning::Fields(optional, patched)),
            ]
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fingerprints_are_equal_exactly_when_values_mean_the_same(values in prop::collection::vec(meanings(), 300), seed: u64) {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(seed), HashMap::new());
        for value in values {
            let [first, again] = [(); 2].map(|()| fingerprint(value.held(&mut random)).unwrap());
            prop_assert_eq!(first, again, "{:?}", value);
            prop_assert_eq!(&*seen.entry(first).or_insert_with(|| value.clone()), &value);
        }
    }
}

#[cfg(feature = "export")]
#[test]
fn an_export_spells_a_link_as_its_target_for_older_releases_and_an_import_as_it_was_sent() {
    let [review, sale] = ["AB", "CD"].map(|it| format!("{it}000000-0000-4000-8000-000000000000"));
    let shop = Shop::new();
    shop.review(&review).unwrap();
    shop.adjust(&sale, 1).unwrap();
    shop.execute(adjustment("fix", 1).resolves(&review).corrects(&sale), 1).unwrap();
    let mut export = Vec::new();
    shop.store.export(&mut export).unwrap();
    let links = format!(r#""resolves":"{review}","corrects":"{sale}""#).to_lowercase();
    assert!(str::from_utf8(&export).unwrap().contains(&links));

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("imported");
    shop.options.import(&export[..], &path, counterfoil::Overwrite::Never).unwrap();
    let imported = shop.options.open(path).unwrap();
    assert_eq!(imported.status(&id("fix")).unwrap(), shop.status("fix"));
}
