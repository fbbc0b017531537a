//! A serde serializer into the canonical form. Values take the shapes that they have in JSON.

use std::fmt::Display;
use std::mem::take;

use serde::ser;
use serde::ser::{Serialize, Serializer};

use super::canonical::{BYTES, Canonical, FALSE, NULL, Open, SOME, STRING, TRUE};
use super::payload::{JSON_TEXT, UNORDERED};
use super::{canonical, json};
use crate::error::Error;

/// The structs in which serde_json wraps JSON text: a `RawValue`, and any number once some crate
/// in the build turns on `arbitrary_precision`, which must not move a fingerprint.
const SERDE_JSON_TEXT: [&str; 2] =
    ["$serde_json::private::RawValue", "$serde_json::private::Number"];

pub(super) fn write(out: &mut Canonical<'_>, value: &impl Serialize) -> Result<(), Error> {
    value.serialize(Value::new(out)).map(drop).map_err(|failure| failure.0)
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

/// Tells a struct whether the field that it has just written counts as absent.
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
}

impl<'a, 'l> Value<'a, 'l> {
    fn new(out: &'a mut Canonical<'l>) -> Self {
        Self { out, hint: Hint::Plain }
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
        Ok(Container { out: self.out, shape, open, variant, key_start: 0, values: Hint::Plain })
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

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let start = self.out.bytes.len();
        value.serialize(Value { out: self.out, hint: self.hint })?;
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
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        let hint = match name {
            JSON_TEXT => Hint::JsonText,
            UNORDERED => Hint::Unordered,
            _ => self.hint,
        };
        value.serialize(Value { out: self.out, hint })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        let open = self.variant(variant)?;
        value.serialize(Value::new(self.out))?;
        self.out.close_map(open)?;
        Ok(Wrote::Value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Container<'a, 'l>> {
        let is_sorted = self.hint == Hint::Unordered
            || (self.hint == Hint::InUnordered && self.out.sorts_inside_maps());
        self.container(if is_sorted { Shape::Unordered } else { Shape::Sequence }, None)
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
    out: &'a mut Canonical<'l>,
    shape: Shape,
    open: Option<Open>,
    variant: Option<Open>,
    key_start: usize,
    values: Hint,
}

impl Container<'_, '_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let start = self.out.bytes.len();
        value.serialize(Value::new(self.out))?;
        if self.shape == Shape::Unordered {
            self.out.item(start, self.out.bytes.len());
        }
        Ok(())
    }

    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<()> {
        self.key_start = self.out.bytes.len();
        key.serialize(Value::new(self.out)).map(drop)
    }

    fn value(&mut self, value: &(impl Serialize + ?Sized), is_field: bool) -> Result<()> {
        let (start, key_end) = (take(&mut self.key_start), self.out.bytes.len());
        // A struct's field that is `None` is taken out again, name and all. So adding an optional
        // field to a payload changes no fingerprint.
        if value.serialize(Value { out: self.out, hint: self.values })? == Wrote::None && is_field {
            self.out.bytes.truncate(start);
        } else {
            self.out.item(start, key_end);
        }
        Ok(())
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.shape == Shape::JsonText {
            return value.serialize(Value { out: self.out, hint: Hint::JsonText }).map(drop);
        }
        self.key(name)?;
        self.value(value, true)
    }

    fn close(self) -> Result {
        match (self.open, self.shape) {
            (Some(open), Shape::Sequence | Shape::Unordered) => self.out.close_sequence(open),
            (Some(open), _) => self.out.close_map(open)?,
            (None, _) => {}
        }
        if let Some(variant) = self.variant {
            self.out.close_map(variant)?;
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
