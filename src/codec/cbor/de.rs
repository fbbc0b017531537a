//! Reads through ciborium, but in either form and as leniently as serde_json: an integer will do
//! for a float, null for a unit in a buffered value, and raw JSON reads back.

use std::fmt;

use serde::de;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

const RAW_JSON: &str = "$serde_json::private::RawValue";

/// Wraps a value, a deserializer or one of serde's accessors, so that every nested deserializer
/// reports the chosen form.
pub(super) struct Adapted<T, const READABLE: bool>(pub T);

impl<'de, T: Deserialize<'de>, const R: bool> Deserialize<'de> for Adapted<T, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(Adapted::<D, R>(deserializer)).map(Self)
    }
}

impl<'de, T: DeserializeSeed<'de>, const R: bool> DeserializeSeed<'de> for Adapted<T, R> {
    type Value = T::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.0.deserialize(Adapted::<D, R>(deserializer))
    }
}

type Name = &'static str;
type Names = &'static [Name];

macro_rules! requests {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($name,)* Visiting::<V, R, false>(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>, const R: bool> Deserializer<'de> for Adapted<D, R> {
    type Error = D::Error;

    requests! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
        deserialize_byte_buf() deserialize_option() deserialize_unit() deserialize_unit_struct(name: Name)
        deserialize_seq() deserialize_tuple(length: usize) deserialize_tuple_struct(name: Name, length: usize)
        deserialize_map() deserialize_struct(name: Name, fields: Names) deserialize_enum(name: Name, variants: Names)
        deserialize_identifier() deserialize_ignored_any()
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(Visiting::<V, R, true>(visitor))
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // Asking for any value lets the visitor take an integer as a float.
        self.deserialize_any(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: Name,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        match name {
            RAW_JSON => self.deserialize_map(visitor),
            _ => self.0.deserialize_newtype_struct(name, Visiting::<V, R, false>(visitor)),
        }
    }

    fn is_human_readable(&self) -> bool {
        R
    }
}

/// Wraps a visitor. `ANY` is set if it came through `deserialize_any`, as it does when serde
/// buffers a value.
struct Visiting<V, const READABLE: bool, const ANY: bool>(V);

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            self.0.$method(value)
        }
    )*};
}

macro_rules! parts {
    ($($method:ident($party:ident))*) => {$(
        fn $method<A: $party<'de>>(self, party: A) -> Result<V::Value, A::Error> {
            self.0.$method(Adapted::<A, R>(party))
        }
    )*};
}

impl<'de, V: Visitor<'de>, const R: bool, const ANY: bool> Visitor<'de> for Visiting<V, R, ANY> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    scalars! {
        visit_bool(bool) visit_u8(u8) visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64)
        visit_char(char) visit_str(&str) visit_string(String) visit_bytes(&[u8]) visit_byte_buf(Vec<u8>)
    }

    parts! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        // CBOR has one null for `None` and `()`. Buffered as a unit, it reads back as either.
        if ANY { self.0.visit_unit() } else { self.0.visit_none() }
    }

    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_unit()
    }
}

impl<'de, A: SeqAccess<'de>, const R: bool> SeqAccess<'de> for Adapted<A, R> {
    type Error = A::Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, A::Error> {
        self.0.next_element_seed(Adapted::<T, R>(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: MapAccess<'de>, const R: bool> MapAccess<'de> for Adapted<A, R> {
    type Error = A::Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, A::Error> {
        self.0.next_key_seed(Adapted::<T, R>(seed))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, A::Error> {
        self.0.next_value_seed(Adapted::<T, R>(seed))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: EnumAccess<'de>, const R: bool> EnumAccess<'de> for Adapted<A, R> {
    type Error = A::Error;
    type Variant = Adapted<A::Variant, R>;

    fn variant_seed<T: DeserializeSeed<'de>>(
        self,
        seed: T,
    ) -> Result<(T::Value, Self::Variant), A::Error> {
        self.0.variant_seed(Adapted::<T, R>(seed)).map(|(name, variant)| (name, Adapted(variant)))
    }
}

impl<'de, A: VariantAccess<'de>, const R: bool> VariantAccess<'de> for Adapted<A, R> {
    type Error = A::Error;

    requests! { tuple_variant(length: usize) struct_variant(fields: Names) }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, A::Error> {
        self.0.newtype_variant_seed(Adapted::<T, R>(seed))
    }
}
