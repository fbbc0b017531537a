//! Wrappers that say how a part of a payload is compared.

use serde::{Serialize, Serializer};

pub(super) const JSON_TEXT: &str = "$counterfoil::JsonText";
pub(super) const UNORDERED: &str = "$counterfoil::Unordered";

/// JSON text as a payload, or as one field of a payload.
///
/// White space, the order of members and escapes do not matter. Numbers compare by their exact
/// decimal value, at any length. `null` differs from absent. Text that is not JSON, or has a
/// duplicated member name, is refused. serde_json's `RawValue` is treated the same way.
///
/// Other serializers see a string.
#[derive(Debug, Clone, Copy)]
pub struct JsonText<S>(pub S);

impl<S: AsRef<str>> Serialize for JsonText<S> {
    fn serialize<To: Serializer>(&self, serializer: To) -> Result<To::Ok, To::Error> {
        serializer.serialize_newtype_struct(JSON_TEXT, self.0.as_ref())
    }
}

/// Bytes as a payload, compared exactly. Without it, serde shows bytes as a list of numbers.
#[derive(Debug, Clone, Copy)]
pub struct RawBytes<B>(pub B);

impl<B: AsRef<[u8]>> Serialize for RawBytes<B> {
    fn serialize<To: Serializer>(&self, serializer: To) -> Result<To::Ok, To::Error> {
        serializer.serialize_bytes(self.0.as_ref())
    }
}

/// Makes the order of a collection's elements no part of the intent.
///
/// A `HashSet` or a `BinaryHeap` needs nothing. This is for a list whose order means nothing to the
/// application. On a map, it applies to the lists that are its values.
///
/// ```
/// #[derive(serde::Serialize)]
/// struct Tag {
///     #[serde(serialize_with = "counterfoil::unordered")]
///     labels: Vec<String>,
/// }
/// ```
///
/// # Errors
///
/// Those of the serializer.
pub fn unordered<S: Serializer>(
    collection: &(impl Serialize + ?Sized),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_newtype_struct(UNORDERED, collection)
}
