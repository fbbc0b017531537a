//! Typed tables, and keys whose bytes sort as the keys do.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use crate::storage::key::{END, StoredKey, read_escaped, write_escaped};
use crate::types::error::{Error, Result};
use crate::types::receipt::Revision;

/// Names a table of the application's state, with keys `K` and values `V`.
///
/// A table exists once it has a row. Values are any type that serde can write and read back.
/// The types are not stored, so a value type may grow in the ways that serde allows; a key type
/// must never change. Names that start with `counterfoil.` are the library's own.
///
/// ```
/// use counterfoil::Table;
///
/// const STOCK: Table<String, u64> = Table::new("stock");
/// const READINGS: Table<(String, i64), f64> = Table::new("readings");
/// ```
pub struct Table<K, V> {
    name: &'static str,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: TableKey, V> Table<K, V> {
    /// The table with this name.
    #[must_use]
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    /// All tables share one tree, so a row's stored key starts with its table's name.
    pub(crate) fn stored_key(self, key: &impl AsKey<K>) -> StoredKey {
        let mut stored = self.prefix();
        key.write(&mut stored, Sealed);
        stored
    }

    pub(crate) fn stored_range(
        self,
        keys: impl RangeBounds<K>,
    ) -> (Bound<StoredKey>, Bound<StoredKey>) {
        let stored = |bound: Bound<&K>, or_else| match bound {
            Bound::Unbounded => or_else,
            bound => bound.map(|key| self.stored_key(key)),
        };
        let mut past_table = self.prefix();
        past_table.pop();
        past_table.push(END + 1);
        (
            stored(keys.start_bound(), Bound::Included(self.prefix())),
            stored(keys.end_bound(), Bound::Excluded(past_table)),
        )
    }

    pub(crate) fn read_key(self, mut stored: &[u8]) -> Result<K> {
        let key = read_escaped(&mut stored).and_then(|_name| K::read(&mut stored, Sealed));
        key.filter(|_| stored.is_empty()).ok_or_else(|| {
            Error::Unreadable(format!("table {:?} holds a key of another type", self.name))
        })
    }

    fn prefix(self) -> StoredKey {
        let mut prefix = StoredKey::new();
        write_escaped(self.name.as_bytes(), &mut prefix);
        prefix
    }
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Table<K, V> {}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}

/// A value with the revision that last wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<V> {
    /// The value.
    pub value: V,
    /// The revision of the operation that last wrote the row.
    pub revision: Revision,
}

/// Cannot be named outside the crate, which seals the traits whose methods take it: the bytes
/// of a key are part of the stored format.
#[derive(Debug, Clone, Copy)]
pub struct Sealed;

/// A type that can be the key of a [`Table`]: `String`, `Vec<u8>`, an integer of a fixed width,
/// or a tuple of two or three of these. Rows are ordered as their keys are.
///
/// It is sealed, as [`AsKey`] is, because the bytes of a key are part of the stored format.
pub trait TableKey: AsKey<Self> + Sized {
    #[doc(hidden)]
    fn read(stored: &mut &[u8], sealed: Sealed) -> Option<Self>;
}

/// A key `K` or a borrowed form of it, such as `&str` for `String`.
pub trait AsKey<K> {
    #[doc(hidden)]
    fn write(&self, stored: &mut StoredKey, sealed: Sealed);
}

impl<K, Q: AsKey<K> + ?Sized> AsKey<K> for &Q {
    fn write(&self, stored: &mut StoredKey, sealed: Sealed) {
        (**self).write(stored, sealed);
    }
}

macro_rules! escaped_keys {
    ($($form:ty => $key:ty),*) => {$(
        impl AsKey<$key> for $form {
            fn write(&self, stored: &mut StoredKey, _: Sealed) {
                write_escaped(self.as_ref(), stored);
            }
        }
    )*};
}

escaped_keys!(str => String, String => String, [u8] => Vec<u8>, Vec<u8> => Vec<u8>);

impl TableKey for String {
    fn read(stored: &mut &[u8], _: Sealed) -> Option<Self> {
        Self::from_utf8(read_escaped(stored)?).ok()
    }
}

impl TableKey for Vec<u8> {
    fn read(stored: &mut &[u8], _: Sealed) -> Option<Self> {
        read_escaped(stored)
    }
}

// Flipping the sign bit (MIN is 0 for unsigned types) puts negative numbers first.
macro_rules! integer_keys {
    ($($key:ty),*) => {$(
        impl AsKey<$key> for $key {
            fn write(&self, stored: &mut StoredKey, _: Sealed) {
                stored.extend_from_slice(&(self ^ Self::MIN).to_be_bytes());
            }
        }

        impl TableKey for $key {
            fn read(stored: &mut &[u8], _: Sealed) -> Option<Self> {
                let bytes = stored.split_off(..size_of::<Self>())?.try_into().ok()?;
                Some(Self::from_be_bytes(bytes) ^ Self::MIN)
            }
        }
    )*};
}

integer_keys!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

macro_rules! tuple_key {
    ($($index:tt $key:ident $form:ident),*) => {
        impl<$($key, $form: AsKey<$key>),*> AsKey<($($key,)*)> for ($($form,)*) {
            fn write(&self, stored: &mut StoredKey, sealed: Sealed) {
                $(self.$index.write(stored, sealed);)*
            }
        }

        impl<$($key: TableKey),*> TableKey for ($($key,)*) {
            fn read(stored: &mut &[u8], sealed: Sealed) -> Option<Self> {
                Some(($($key::read(stored, sealed)?,)*))
            }
        }
    };
}

tuple_key!(0 A P, 1 B Q);
tuple_key!(0 A P, 1 B Q, 2 C R);
