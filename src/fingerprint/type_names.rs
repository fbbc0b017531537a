//! What the name of a Rust type says about a value, where serde's data model does not.
//!
//! Rust does not promise that these names stay as they are, so `tests/store/intents.rs` pins every
//! one that is used here.

/// Where the collections live whose order is an accident of hashing or of their history.
const UNORDERED_MODULES: [&str; 8] = [
    "std::collections::hash::",
    "alloc::collections::binary_heap::",
    "hashbrown::",
    "dashmap::",
    "papaya::",
    "im::hash::",
    "im_rc::hash::",
    "imbl::hash::",
];

/// The iterator adapters that give one item for each of their source's, or none.
const ITEM_BY_ITEM: [&str; 8] =
    ["Map", "Cloned", "Copied", "Filter", "FilterMap", "Inspect", "Peekable", "Fuse"];

const POINTERS: [&str; 5] =
    ["&mut ", "&", "alloc::boxed::Box<", "alloc::rc::Rc<", "alloc::sync::Arc<"];

/// Whether the order of a sequence is part of its meaning.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Meant,
    Accidental,
    /// Only a part of it is accidental, as when a list is chained to a hash set.
    Mixed,
}

/// The order of the collection or the iterator that has this name.
pub(super) fn order_of(name: &str) -> Order {
    let name = without_pointers(name);
    let (path, arguments) = name.split_once('<').unwrap_or((name, ""));
    let Some(adapter) = path.strip_prefix("core::iter::adapters::") else {
        return if is_unordered(path) { Order::Accidental } else { Order::Meant };
    };
    let adapter = adapter.rsplit("::").next().unwrap_or(adapter);
    if ITEM_BY_ITEM.contains(&adapter) {
        return order_of(arguments);
    }
    // A set that is only an item sorts itself, unless the adapter takes it apart.
    let is_item = |path: &str| ["Set", "Map", "Heap"].iter().any(|end| path.ends_with(end));
    let is_source =
        |path: &str| is_unordered(path) && (adapter.starts_with("Flat") || !is_item(path));
    if arguments.split(['<', '>', ',', ' ', '&', '(', '[']).any(is_source) {
        Order::Mixed
    } else {
        Order::Meant
    }
}

/// Whether it is `Option` itself, and not a wrapper that may write `None` on purpose.
pub(super) fn is_option(name: &str) -> bool {
    without_pointers(name).starts_with("core::option::Option<")
}

/// Whether it is the copy that serde makes of an enum's variant in order to flatten it or to add a
/// tag. That copy has lost the types of its contents.
pub(super) fn is_buffered(name: &str) -> bool {
    let name = without_pointers(name);
    name.starts_with("serde") && name.ends_with("::content::Content")
}

fn is_unordered(path: &str) -> bool {
    UNORDERED_MODULES.iter().any(|module| path.starts_with(module))
}

fn without_pointers(mut name: &str) -> &str {
    while let Some(pointee) = POINTERS.iter().find_map(|pointer| name.strip_prefix(pointer)) {
        name = pointee;
    }
    name
}
