//! The fields of a stored value that its reader's type does not have, because another release of the
//! application wrote it.
//!
//! serde does not report what it ignores in a flattened struct or a tagged enum. So the value is
//! read and written again, and whatever has not come back is unknown.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::marker::PhantomData;

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_64;

use super::cbor::{self, Form};
use super::encoded::Encoded;
use crate::limits::MAX_BYTES;

/// The fields of one stored value that a `V` lacks.
pub(crate) struct UnknownFields<V> {
    tree: Node,
    /// The value as a `V` writes it.
    #[cfg(feature = "ledger")]
    known: Value,
    reader: PhantomData<fn() -> V>,
}

/// An element of a list has this unknown field, and nothing says where the element has gone.
pub(crate) struct Untraceable(pub String);

/// A map or a list that has unknown fields somewhere in it.
enum Node {
    Map {
        fields: Vec<(String, Value)>,
        /// By the digests of their keys.
        nested: HashMap<u64, Node>,
    },
    List {
        /// The digest of what is known of each element.
        known: Vec<u64>,
        nested: BTreeMap<usize, Node>,
    },
}

/// Whether these bytes can hold a map. Most values that cannot are spared all other work.
pub(crate) fn may_have_fields(bytes: &[u8]) -> bool {
    const MAP: u8 = 5;
    bytes.iter().any(|byte| byte >> 5 == MAP)
}

impl<V: Serialize + DeserializeOwned> UnknownFields<V> {
    /// Gives `None` if there are none, or if the value is no `V` at all.
    pub fn of(stored: &[u8]) -> Option<Self> {
        let known = through::<V>(stored).filter(|known| known[..] != *stored)?;
        let (stored, known) = (parse(stored)?, parse(&known)?);
        // A hashed collection comes back in another order. Comparing the names of all fields
        // first spares pairing its elements up.
        if digest_of_names(&stored, 0) == digest_of_names(&known, 0) {
            return None;
        }
        Some(Self {
            tree: Node::of(&stored, &known)?,
            #[cfg(feature = "ledger")]
            known,
            reader: PhantomData,
        })
    }

    /// Adds the fields to a value that is to replace theirs. One goes if the struct that held it has.
    pub fn carry_into(&self, new: Encoded) -> Result<Encoded, Untraceable> {
        let Some(parsed) = parse(new.as_bytes()) else { return Ok(new) };
        let ignored = self.ignored_beside(&parsed)?;
        Ok(self.merged(&parsed, &ignored)?.map_or(new, |merged| Encoded(merged.into())))
    }

    /// Their names, each with whether all fields of that name are null.
    #[cfg(feature = "ledger")]
    pub fn names(&self) -> BTreeMap<&str, bool> {
        let (ignored, mut names) =
            (self.ignored_beside(&self.known).unwrap_or_default(), BTreeMap::new());
        self.tree.each_field(&mut |name, value| {
            if ignored.contains(name) {
                *names.entry(name).or_insert(true) &= value.is_null();
            }
        });
        names
    }

    /// The names of those that change nothing when a `V` reads them beside `value`. That leaves out
    /// the old name of a field that has been renamed with an alias.
    fn ignored_beside(&self, value: &Value) -> Result<BTreeSet<&str>, Untraceable> {
        let reads_as = |bytes: Option<Vec<u8>>| Some(digest(&parse(&through::<V>(&bytes?)?)?));
        let expected = reads_as(write(value));
        let are_ignored =
            |names: &BTreeSet<&str>| Ok(reads_as(self.merged(value, names)?) == expected);
        let mut names = BTreeSet::new();
        self.tree.each_field(&mut |name, _| _ = names.insert(name));
        if !are_ignored(&names)? {
            for name in names.clone() {
                if !are_ignored(&BTreeSet::from([name]))? {
                    names.remove(name);
                }
            }
        }
        Ok(names)
    }

    fn merged(
        &self,
        value: &Value,
        names: &BTreeSet<&str>,
    ) -> Result<Option<Vec<u8>>, Untraceable> {
        let mut merged = value.clone();
        self.tree.add_to(&mut merged, names)?;
        Ok(write(&merged))
    }
}

impl Node {
    /// What `stored` has and `known` lacks, if that is anything.
    fn of(stored: &Value, known: &Value) -> Option<Self> {
        match (stored, known) {
            (Value::Map(stored), Value::Map(known)) => {
                let known: HashMap<_, _> =
                    known.iter().map(|(key, value)| (digest(key), value)).collect();
                let (mut fields, mut nested) = (Vec::new(), HashMap::new());
                for (key, value) in stored {
                    match known.get(&digest(key)) {
                        Some(known) => {
                            nested.extend(Self::of(value, known).map(|node| (digest(key), node)))
                        }
                        None => fields
                            .extend(key.as_text().map(|name| (name.to_owned(), value.clone()))),
                    }
                }
                (!fields.is_empty() || !nested.is_empty()).then_some(Self::Map { fields, nested })
            }
            (Value::Array(stored), Value::Array(known)) => {
                let mut nested = BTreeMap::new();
                for (at, element) in
                    stored.iter().enumerate().filter(|(_, element)| has_parts(element))
                {
                    // An element comes back in its own place, unless the list is a set.
                    let is_there =
                        |at: &usize| known.get(*at).is_some_and(|known| agree(element, known));
                    let at = [at].into_iter().chain(0..known.len()).find(is_there).unwrap_or(at);
                    nested.extend(
                        known.get(at).and_then(|known| Some((at, Self::of(element, known)?))),
                    );
                }
                (!nested.is_empty())
                    .then(|| Self::List { known: known.iter().map(digest).collect(), nested })
            }
            _ => None,
        }
    }

    fn each_field<'a>(&'a self, visit: &mut impl FnMut(&'a str, &'a Value)) {
        match self {
            Self::Map { fields, nested } => {
                fields.iter().for_each(|(name, value)| visit(name, value));
                nested.values().for_each(|node| node.each_field(visit));
            }
            Self::List { nested, .. } => nested.values().for_each(|node| node.each_field(visit)),
        }
    }

    /// Adds the fields that have one of these `names`, wherever `new` still has a place for them.
    fn add_to(&self, new: &mut Value, names: &BTreeSet<&str>) -> Result<(), Untraceable> {
        match (self, new) {
            (Self::Map { fields, nested }, Value::Map(entries)) => {
                let mut present = BTreeSet::new();
                for (key, value) in entries.iter_mut() {
                    present.insert(digest(key));
                    nested.get(&digest(key)).map_or(Ok(()), |node| node.add_to(value, names))?;
                }
                let wanted = fields.iter().filter(|(name, _)| names.contains(&**name));
                let wanted = wanted.map(|(name, value)| (Value::Text(name.clone()), value.clone()));
                entries.extend(wanted.filter(|(key, _)| !present.contains(&digest(key))));
            }
            (Self::List { known, nested }, Value::Array(elements)) => {
                let places = follow(known, &Vec::from_iter(elements.iter().map(digest)));
                for (&at, node) in nested {
                    match places[at] {
                        Place::At(at) => node.add_to(&mut elements[at], names)?,
                        Place::Removed => {}
                        Place::Unknown => {
                            let mut first = None;
                            node.each_field(&mut |name, _| first = first.or(names.get(name)));
                            first.map_or(Ok(()), |name| Err(Untraceable((*name).to_owned())))?;
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// What has become of an element of a list.
#[derive(Clone, Copy)]
enum Place {
    At(usize),
    Removed,
    Unknown,
}

/// Finds each element of the `old` list in the `new` one, by their digests.
fn follow(old: &[u64], new: &[u64]) -> Vec<Place> {
    // An element that has not changed is found wherever it is, and first in its old place.
    let stays = |at: usize| old.get(at) == new.get(at);
    let mut free: HashMap<u64, VecDeque<usize>> = HashMap::new();
    (0..new.len())
        .filter(|&at| !stays(at))
        .for_each(|at| free.entry(new[at]).or_default().push_back(at));
    let find = |at| if stays(at) { Some(at) } else { free.get_mut(&old[at])?.pop_front() };
    let found = Vec::from_iter((0..old.len()).map(find));
    let changed = BTreeSet::from_iter(free.into_values().flatten());

    // One that has changed is known by its place, if all others have moved by the same distance and
    // the list's length leaves no doubt. That covers a change in place, an append and a queue.
    let moves = found.iter().enumerate().filter_map(|(at, to)| Some((*to)? as isize - at as isize));
    let shift = match Vec::from_iter(BTreeSet::from_iter(moves))[..] {
        [] if old.len() == new.len() => Some(0),
        [shift] if old.len() <= new.len() => Some(shift),
        _ => None,
    };
    let place = |(at, found): (usize, Option<usize>)| match (found, shift) {
        (Some(to), _) => Place::At(to),
        _ if changed.is_empty() => Place::Removed,
        (None, Some(shift)) => at
            .checked_add_signed(shift)
            .filter(|to| changed.contains(to))
            .map_or(Place::Removed, Place::At),
        (None, None) => Place::Unknown,
    };
    found.into_iter().enumerate().map(place).collect()
}

/// Reads a value as a `V`, and writes that.
fn through<V: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<cbor::Bytes> {
    Some(cbor::write("a row", &cbor::read::<V>(bytes).ok()?, Form::Readable, MAX_BYTES).ok()?.0)
}

fn parse(bytes: &[u8]) -> Option<Value> {
    ciborium::from_reader(bytes).ok()
}

fn write(value: &Value) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).ok().map(|()| bytes)
}

fn has_parts(value: &Value) -> bool {
    value.is_map() || value.is_array()
}

/// Whether two values are equal in the fields that both have, leaving lists aside.
fn agree(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Map(a), Value::Map(b)) => {
            let b: HashMap<_, _> = b.iter().map(|(key, value)| (digest(key), value)).collect();
            a.iter().all(|(key, value)| b.get(&digest(key)).is_none_or(|other| agree(value, other)))
        }
        _ => has_parts(a) || has_parts(b) || digest(a) == digest(b),
    }
}

/// A hash that leaves out the order of entries and of elements, which hashed collections do not keep.
fn digest(value: &Value) -> u64 {
    let mixed = |tag: u64, hash: u64| XxHash3_64::oneshot_with_seed(tag, &hash.to_le_bytes());
    match value {
        Value::Map(entries) => {
            let entries = entries.iter().map(|(key, value)| mixed(digest(key), digest(value)));
            mixed(1, entries.fold(0, u64::wrapping_add))
        }
        Value::Array(elements) => mixed(2, elements.iter().map(digest).fold(0, u64::wrapping_add)),
        Value::Text(text) => XxHash3_64::oneshot_with_seed(3, text.as_bytes()),
        other => XxHash3_64::oneshot(&write(other).unwrap_or_default()),
    }
}

/// As [`digest`], of only the paths that lead to its fields. `path` is the digest of its own.
fn digest_of_names(value: &Value, path: u64) -> u64 {
    match value {
        Value::Map(entries) => entries.iter().fold(0, |sum, (key, value)| {
            let path = XxHash3_64::oneshot_with_seed(path, &digest(key).to_le_bytes());
            sum.wrapping_add(path).wrapping_add(digest_of_names(value, path))
        }),
        Value::Array(elements) => {
            elements.iter().map(|element| digest_of_names(element, path)).fold(0, u64::wrapping_add)
        }
        _ => 0,
    }
}
