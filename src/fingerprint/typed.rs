//! A serde serializer into the canonical form. Values take the shapes that they have in JSON.

use std::any::type_name;
use std::fmt::Display;
use std::mem::{replace, take};

use serde::ser;
use serde::ser::{Serialize, SerializeSeq, Serializer};

use super::canonical::{BYTES, Canonical, Edition, FALSE, NULL, Open, SOME, STRING, TRUE};
use super::payload::{JSON_TEXT, UNORDERED};
use super::type_names::Order;
use super::{canonical, json, type_names};
use crate::error::Error;

/// The structs in which serde_json wraps JSON text: a `RawValue`, and any number once some crate
/// in the build turns on `arbitrary_precision`, which must not move a fingerprint.
const SERDE_JSON_TEXT: [&str; 2] =
    ["$serde_json::private::RawValue", "$serde_json::private::Number"];

pub(super) fn write(out: &mut Canonical<'_>, value: &impl Serialize) -> Result<(), Error> {
    Value::new(out).nested(value, Hint::Plain).map(drop).map_err(|failure| failure.0)
}

/// Keeps serde's error trait off the public [`Error`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Failure(#[from] Error);

impl ser::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::invalid("payload", message))
    }
}

type Result<T = Wrote, E = Failure> = std::result::Result<T, E>;

/// Tells a struct whether the field that it has just written was `None`.
#[derive(PartialEq)]
enum Wrote {
    None,
    Value,
}

/// What a wrapper has said about the value inside it.
#[derive(Clone, Copy, PartialEq)]
enum Hint {
    Plain,
    JsonText,
    Unordered,
    /// A value of a map that is unordered. A tuple there keeps its order.
    InUnordered,
}

/// The serializer for one value.
struct Value<'a, 'l> {
    out: &'a mut Canonical<'l>,
    hint: Hint,
    /// The names of its type, and of the type that holds it.
    type_name: &'static str,
    parent: &'static str,
    /// How many values of any kind hold this one.
    levels: usize,
}

impl<'a, 'l> Value<'a, 'l> {
    fn new(out: &'a mut Canonical<'l>) -> Self {
        Self { out, hint: Hint::Plain, type_name: "", parent: "", levels: 0 }
    }

    /// Writes a value that this one holds.
    fn nested<T: Serialize + ?Sized>(&mut self, value: &T, hint: Hint) -> Result {
        self.out.check_levels(self.levels)?;
        value.serialize(Value {
            out: self.out,
            hint,
            type_name: type_name::<T>(),
            parent: self.type_name,
            levels: self.levels + 1,
        })
    }

    /// Opens a sequence that comes from a collection or an iterator of the type `source`.
    fn sequence(self, source: &str) -> Result<Container<'a, 'l>> {
        let order = type_names::order_of(source);
        let is_sorted = self.hint == Hint::Unordered
            || (self.hint == Hint::InUnordered && self.out.follows(Edition::Second))
            || (order == Order::Accidental && self.out.follows(Edition::Current));
        // serde buffers a tuple variant as a sequence too, but never inside another buffered value.
        let doubt = match order {
            _ if is_sorted => None,
            Order::Mixed => {
                Some("a part of it comes from a hashed collection, so sort that part first")
            }
            _ if type_names::is_buffered(self.parent) => Some(
                "serde hides its type in this variant of an enum, so move the variant's fields into a struct",
            ),
            _ => None,
        };
        let shape = if is_sorted { Shape::Unordered } else { Shape::Sequence };
        Ok(Container { doubt, ..self.container(shape, None)? })
    }

    fn scalar(self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>) -> Result {
        self.out.charge(1)?;
        write(&mut self.out.bytes)?;
        Ok(Wrote::Value)
    }

    fn tag(self, tag: u8) -> Result {
        self.scalar(|out| {
            out.push(tag);
            Ok(())
        })
    }

    fn integer(self, negative: bool, magnitude: u128) -> Result {
        self.scalar(|out| {
            canonical::write_integer(out, negative, magnitude);
            Ok(())
        })
    }

    fn sized(self, tag: u8, bytes: &[u8]) -> Result {
        self.out.charge(bytes.len())?;
        self.out.sized(tag, bytes);
        Ok(Wrote::Value)
    }

    /// Opens the map of one entry that wraps an enum's variant.
    fn variant(&mut self, name: &str) -> Result<Open> {
        let open = self.out.open_map()?;
        Value::new(self.out).serialize_str(name)?;
        Ok(open)
    }

    fn container(self, shape: Shape, variant: Option<Open>) -> Result<Container<'a, 'l>> {
        self.out.charge(1)?;
        let open = match shape {
            Shape::Sequence | Shape::Unordered => Some(self.out.open_sequence()?),
            Shape::Map | Shape::MapOrFlattened => Some(self.out.open_map()?),
            Shape::JsonText => None,
        };
        let (key_start, values, elements, doubt) = (0, Hint::Plain, 0, None);
        Ok(Container { holder: self, shape, open, variant, key_start, values, elements, doubt })
    }
}

macro_rules! integers {
    ($($signed:ident $signed_type:ty, $unsigned:ident $unsigned_type:ty;)*) => {$(
        fn $signed(self, value: $signed_type) -> Result {
            self.integer(value < 0, value.unsigned_abs().into())
        }

        fn $unsigned(self, value: $unsigned_type) -> Result {
            self.integer(false, value.into())
        }
    )*};
}

impl<'a, 'l> Serializer for Value<'a, 'l> {
    type Ok = Wrote;
    type Error = Failure;
    type SerializeSeq = Container<'a, 'l>;
    type SerializeTuple = Container<'a, 'l>;
    type SerializeTupleStruct = Container<'a, 'l>;
    type SerializeTupleVariant = Container<'a, 'l>;
    type SerializeMap = Container<'a, 'l>;
    type SerializeStruct = Container<'a, 'l>;
    type SerializeStructVariant = Container<'a, 'l>;

    integers! {
        serialize_i8 i8, serialize_u8 u8;
        serialize_i16 i16, serialize_u16 u16;
        serialize_i32 i32, serialize_u32 u32;
        serialize_i64 i64, serialize_u64 u64;
        serialize_i128 i128, serialize_u128 u128;
    }

    fn serialize_bool(self, value: bool) -> Result {
        self.tag(if value { TRUE } else { FALSE })
    }

    fn serialize_f32(self, value: f32) -> Result {
        self.scalar(|out| canonical::write_float(out, value))
    }

    fn serialize_f64(self, value: f64) -> Result {
        self.scalar(|out| canonical::write_float(out, value))
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result {
        if self.hint == Hint::JsonText {
            json::write(self.out, value)?;
            return Ok(Wrote::Value);
        }
        self.sized(STRING, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        self.sized(BYTES, value)
    }

    fn serialize_none(self) -> Result {
        self.tag(NULL).map(|_| Wrote::None)
    }

    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result {
        let start = self.out.bytes.len();
        self.nested(value, self.hint)?;
        // `Some(x)` is written as `x`, unless that would make it look like `None`.
        if matches!(self.out.bytes.get(start), Some(&(NULL | SOME))) {
            self.out.bytes.insert(start, SOME);
        }
        Ok(Wrote::Value)
    }

    fn serialize_unit(self) -> Result {
        self.tag(NULL)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.tag(NULL)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        self.sized(STRING, variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        mut self,
        name: &'static str,
        value: &T,
    ) -> Result {
        let hint = match name {
            JSON_TEXT => Hint::JsonText,
            UNORDERED => Hint::Unordered,
            _ => self.hint,
        };
        self.nested(value, hint)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        let open = self.variant(variant)?;
        self.nested(value, Hint::Plain)?;
        self.out.close_map(open)?;
        Ok(Wrote::Value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Container<'a, 'l>> {
        let source = self.type_name;
        self.sequence(source)
    }

    /// The standard collections call this, and so do most helpers that write one in their own way.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result {
        let mut sequence = self.sequence(type_name::<I>())?;
        items.into_iter().try_for_each(|item| sequence.serialize_element(&item))?;
        sequence.close()
    }

    fn serialize_tuple(self, _: usize) -> Result<Container<'a, 'l>> {
        let shape = if self.hint == Hint::Unordered { Shape::Unordered } else { Shape::Sequence };
        self.container(shape, None)
    }

    fn serialize_tuple_struct(self, _: &'static str, length: usize) -> Result<Container<'a, 'l>> {
        self.serialize_tuple(length)
    }

    fn serialize_tuple_variant(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Container<'a, 'l>> {
        let open = self.variant(variant)?;
        self.container(Shape::Sequence, Some(open))
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Container<'a, 'l>> {
        let is_unordered =
            matches!(self.hint, Hint::Unordered | Hint::InUnordered) && length.is_some();
        let map = self
            .container(if length.is_some() { Shape::Map } else { Shape::MapOrFlattened }, None)?;
        Ok(Container { values: if is_unordered { Hint::InUnordered } else { Hint::Plain }, ..map })
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Container<'a, 'l>> {
        let shape = if SERDE_JSON_TEXT.contains(&name) { Shape::JsonText } else { Shape::Map };
        self.container(shape, None)
    }

    fn serialize_struct_variant(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Container<'a, 'l>> {
        let open = self.variant(variant)?;
        self.container(Shape::Map, Some(open))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Sequence,
    Unordered,
    Map,
    /// serde shows a struct with a flattened field as a map of unknown length.
    MapOrFlattened,
    JsonText,
}

/// The serializer for the elements or entries of an open sequence or map.
struct Container<'a, 'l> {
    holder: Value<'a, 'l>,
    shape: Shape,
    open: Option<Open>,
    variant: Option<Open>,
    key_start: usize,
    values: Hint,
    elements: usize,
    /// Why it cannot be known whether the order of the elements is meant.
    doubt: Option<&'static str>,
}

impl Container<'_, '_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let start = self.holder.out.bytes.len();
        self.holder.nested(value, Hint::Plain)?;
        let out = &mut *self.holder.out;
        if self.shape == Shape::Unordered {
            out.item(start, out.bytes.len());
        }
        self.elements += 1;
        // One element has no order.
        if let (2, Some(why)) = (self.elements, self.doubt) {
            out.note_ambiguous_order(why);
        }
        Ok(())
    }

    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<()> {
        self.key_start = self.holder.out.bytes.len();
        self.holder.nested(key, Hint::Plain).map(drop)
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T, is_field: bool) -> Result<()> {
        let (start, key_end) = (take(&mut self.key_start), self.holder.out.bytes.len());
        let outer = replace(&mut self.holder.out.field, start..key_end);
        let is_none = self.holder.nested(value, self.values)? == Wrote::None;
        let out = &mut *self.holder.out;
        out.field = outer;
        // A field that is a plain `None` is taken out again, name and all, so that adding an optional
        // field to a payload changes no fingerprint. Any other type may write `None` to mean
        // "clear", as a patch does.
        if is_none
            && is_field
            && (type_names::is_option(type_name::<T>()) || !out.follows(Edition::Current))
        {
            out.bytes.truncate(start);
        } else {
            out.item(start, key_end);
        }
        Ok(())
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.shape == Shape::JsonText {
            return self.holder.nested(value, Hint::JsonText).map(drop);
        }
        self.key(name)?;
        self.value(value, true)
    }

    fn close(self) -> Result {
        let out = self.holder.out;
        match (self.open, self.shape) {
            (Some(open), Shape::Sequence | Shape::Unordered) => out.close_sequence(open),
            (Some(open), _) => out.close_map(open)?,
            (None, _) => {}
        }
        if let Some(variant) = self.variant {
            out.close_map(variant)?;
        }
        Ok(Wrote::Value)
    }
}

macro_rules! containers {
    ($($serde_trait:ident::$method:ident($($name:ident)?) => $ours:ident;)*) => {$(
        impl ser::$serde_trait for Container<'_, '_> {
            type Ok = Wrote;
            type Error = Failure;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<()> {
                self.$ours($($name,)? value)
            }

            fn end(self) -> Result {
                self.close()
            }
        }
    )*};
}

containers! {
    SerializeSeq::serialize_element() => element;
    SerializeTuple::serialize_element() => element;
    SerializeTupleStruct::serialize_field() => element;
    SerializeTupleVariant::serialize_field() => element;
    SerializeStruct::serialize_field(name) => field;
    SerializeStructVariant::serialize_field(name) => field;
}

impl ser::SerializeMap for Container<'_, '_> {
    type Ok = Wrote;
    type Error = Failure;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<()> {
        self.key(key)
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<()> {
        self.value(value, false)
    }

    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(
        &mut self,
        key: &K,
        value: &V,
    ) -> Result<()> {
        // A field's name comes as a bare `str`, which no map can hold as its key type. So `None`
        // is absent in a flattened struct, and still a value in a flattened map.
        let key_is_unsized = size_of::<&K>() > size_of::<&()>();
        self.key(key)?;
        self.value(value, self.shape == Shape::MapOrFlattened && key_is_unsized)
    }

    fn end(self) -> Result {
        self.close()
    }
}
