//! Passes a value on to a serializer, but decides which of its two forms it takes.

use std::cell::Cell;

use serde::ser;
use serde::ser::{Serialize, Serializer};

use super::Form;
use crate::limits::WRAPPER_DEPTH;

/// A reader takes 256 levels of containers, and options and newtypes may come on top.
pub(super) const MAX_LEVELS: usize = 256 + WRAPPER_DEPTH;

/// What writing a value has shown.
#[derive(Default)]
pub(super) struct Seen {
    /// A part of it has asked which form to take.
    pub has_two_forms: Cell<bool>,
    pub is_too_deep: Cell<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    form: Form,
    seen: &'a Seen,
    /// How many values of any kind hold this one.
    levels: usize,
}

impl<'a> Context<'a> {
    pub fn new(form: Form, seen: &'a Seen) -> Self {
        Self { form, seen, levels: 0 }
    }

    pub fn around<T>(self, inner: T) -> Adapted<'a, T> {
        Adapted { inner, context: self }
    }
}

/// A value, a serializer, or one of its containers.
pub(super) struct Adapted<'a, T> {
    inner: T,
    context: Context<'a>,
}

impl<T: Serialize> Serialize for Adapted<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let context = Context { levels: self.context.levels + 1, ..self.context };
        if context.levels > MAX_LEVELS {
            context.seen.is_too_deep.set(true);
            return Err(ser::Error::custom("it nests too deeply"));
        }
        self.inner.serialize(context.around(serializer))
    }
}

type Name = &'static str;

macro_rules! scalars {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($name),*)
        }
    )*};
}

macro_rules! wrappers {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.inner.$method($($name,)* &self.context.around(value))
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($name:ident: $type:ty),*) -> $container:ident)*) => {$(
        type $container = Adapted<'a, S::$container>;

        fn $method(self, $($name: $type),*) -> Result<Self::$container, S::Error> {
            self.inner.$method($($name),*).map(|container| self.context.around(container))
        }
    )*};
}

impl<'a, S: Serializer> Serializer for Adapted<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_i128(value: i128) serialize_u128(value: u128) serialize_f32(value: f32) serialize_f64(value: f64)
        serialize_bool(value: bool) serialize_char(value: char) serialize_str(value: &str)
        serialize_bytes(value: &[u8]) serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }

    wrappers! {
        serialize_some()
        serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    }

    openers! {
        serialize_seq(length: Option<usize>) -> SerializeSeq
        serialize_map(length: Option<usize>) -> SerializeMap
        serialize_tuple(length: usize) -> SerializeTuple
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant
        serialize_struct(name: Name, length: usize) -> SerializeStruct
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant
    }

    fn is_human_readable(&self) -> bool {
        self.context.seen.has_two_forms.set(true);
        self.context.form == Form::Readable
    }
}

macro_rules! containers {
    ($($container:ident { $($method:ident($($name:ident)?))* })*) => {$(
        impl<S: ser::$container> ser::$container for Adapted<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<(), S::Error> {
                self.inner.$method($($name,)? &self.context.around(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

containers! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}
