//! Keys whose bytes sort as the keys do.

use uuid::Uuid;

use crate::clock::Timestamp;

/// A key in the file. Most are short, and those stay off the heap.
pub type StoredKey = smallvec::SmallVec<[u8; 40]>;

pub(crate) const END: u8 = 0;
pub(crate) const ESCAPE: u8 = 1;

/// Writes bytes followed by `END`, which sorts first and occurs nowhere else, so that a string
/// sorts before any that it is a prefix of. Inside, 0 is written as 1 1 and 1 as 1 2, which keeps
/// their order.
pub(crate) fn write_escaped(bytes: &[u8], stored: &mut StoredKey) {
    if bytes.iter().all(|&byte| byte > ESCAPE) {
        stored.extend_from_slice(bytes);
        return stored.push(END);
    }
    for run in bytes.split_inclusive(|&byte| byte <= ESCAPE) {
        stored.extend_from_slice(run);
        if let Some(last @ (END | ESCAPE)) = run.last().copied() {
            stored.pop();
            stored.extend([ESCAPE, last + 1]);
        }
    }
    stored.push(END);
}

/// Reads what [`write_escaped`] wrote, and advances `stored` past it.
pub(crate) fn read_escaped(stored: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match *stored.split_off_first()? {
            END => return Some(bytes),
            ESCAPE => bytes.push(stored.split_off_first()?.checked_sub(1)?),
            byte => bytes.push(byte),
        }
    }
}

/// Cannot be made outside the crate, which seals the traits whose methods take it: the bytes
/// of a key are part of the stored format.
#[derive(Debug, Clone, Copy)]
pub struct Sealed(());

pub(crate) const SEALED: Sealed = Sealed(());

/// A type that can be the key of a [`Table`](crate::Table): `String`, `Vec<u8>`, `[u8; N]`, an
/// integer of a fixed width, a [`Timestamp`], a `uuid::Uuid`, a [newtype](crate::newtype_key) of
/// one, or a tuple of up to six of these. Rows are ordered as their keys are.
///
/// It is sealed, as [`AsKey`] is, because the bytes of a key are part of the stored format.
pub trait TableKey: AsKey<Self> + Sized {
    #[doc(hidden)]
    fn read(stored: &mut &[u8], sealed: Sealed) -> Option<Self>;

    /// Names the parts of the key, with commas between.
    #[doc(hidden)]
    fn write_form(form: &mut StoredKey, sealed: Sealed);
}

/// A key `K` or a borrowed form of it, such as `&str` for `String`.
pub trait AsKey<K> {
    #[doc(hidden)]
    fn write(&self, stored: &mut StoredKey, sealed: Sealed);
}

/// The start of some keys `K`: a `&str` or `&[u8]` for a key of that kind, or a shorter tuple such
/// as `("shop",)`.
pub trait KeyPrefix<K> {
    #[doc(hidden)]
    fn write_prefix(&self, stored: &mut StoredKey, sealed: Sealed);
}

/// Lets a struct of one unnamed field be a [`TableKey`], which is stored as that field is.
///
/// ```
/// struct Meter(u32);
/// counterfoil::newtype_key!(Meter(u32));
///
/// const READINGS: counterfoil::Table<(Meter, counterfoil::Timestamp), f64> = counterfoil::Table::new("readings");
/// ```
#[macro_export]
macro_rules! newtype_key {
    ($name:ident($inner:ty)) => {
        impl $crate::AsKey<$name> for $name {
            fn write(
                &self,
                stored: &mut $crate::unstable::StoredKey,
                sealed: $crate::unstable::Sealed,
            ) {
                <$inner as $crate::AsKey<$inner>>::write(&self.0, stored, sealed);
            }
        }

        impl $crate::TableKey for $name {
            fn read(
                stored: &mut &[u8],
                sealed: $crate::unstable::Sealed,
            ) -> ::core::option::Option<Self> {
                <$inner as $crate::TableKey>::read(stored, sealed).map(Self)
            }

            fn write_form(
                form: &mut $crate::unstable::StoredKey,
                sealed: $crate::unstable::Sealed,
            ) {
                <$inner as $crate::TableKey>::write_form(form, sealed);
            }
        }
    };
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

        impl KeyPrefix<$key> for &$form {
            fn write_prefix(&self, stored: &mut StoredKey, _: Sealed) {
                write_escaped(self.as_ref(), stored);
                // Without its terminator, the prefix also matches longer strings.
                stored.pop();
            }
        }
    )*};
}

escaped_keys!(str => String, String => String, [u8] => Vec<u8>, Vec<u8> => Vec<u8>);

macro_rules! table_key {
    ($key:ty, $form:expr, |$stored:ident| $read:expr) => {
        impl TableKey for $key {
            fn read($stored: &mut &[u8], _: Sealed) -> Option<Self> {
                $read
            }

            fn write_form(form: &mut StoredKey, _: Sealed) {
                form.extend_from_slice($form.as_bytes());
            }
        }
    };
}

table_key!(String, "string", |stored| Self::from_utf8(read_escaped(stored)?).ok());
table_key!(Vec<u8>, "bytes", |stored| read_escaped(stored));
table_key!(Uuid, "uuid", |stored| TableKey::read(stored, SEALED).map(Self::from_bytes));
table_key!(Timestamp, "time", |stored| TableKey::read(stored, SEALED).map(Self::from_unix_millis));

impl AsKey<Self> for Uuid {
    fn write(&self, stored: &mut StoredKey, _: Sealed) {
        stored.extend_from_slice(self.as_bytes());
    }
}

impl AsKey<Self> for Timestamp {
    fn write(&self, stored: &mut StoredKey, sealed: Sealed) {
        self.unix_millis().write(stored, sealed);
    }
}

impl<const N: usize> AsKey<Self> for [u8; N] {
    fn write(&self, stored: &mut StoredKey, _: Sealed) {
        stored.extend_from_slice(self);
    }
}

impl<const N: usize> TableKey for [u8; N] {
    fn read(stored: &mut &[u8], _: Sealed) -> Option<Self> {
        stored.split_off(..N)?.try_into().ok()
    }

    fn write_form(form: &mut StoredKey, _: Sealed) {
        form.extend_from_slice(b"array");
        form.extend_from_slice(itoa::Buffer::new().format(N).as_bytes());
    }
}

// Flipping the sign bit (MIN is 0 for unsigned types) puts negative numbers first.
macro_rules! integer_keys {
    ($($key:ty),*) => {
        $(impl AsKey<$key> for $key {
            fn write(&self, stored: &mut StoredKey, _: Sealed) {
                stored.extend_from_slice(&(self ^ Self::MIN).to_be_bytes());
            }
        }

        table_key!($key, stringify!($key), |stored| Some(Self::from_be_bytes(TableKey::read(stored, SEALED)?) ^ Self::MIN));)*
    };
}

integer_keys!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

/// Takes one part after another from the right list into the left, which is then a key and the
/// prefix of longer ones.
macro_rules! tuple_keys {
    ([$($index:tt $key:ident $form:ident)*] []) => {};
    ([$($done:tt)*] [$index:tt $key:ident $form:ident $($rest:tt)*]) => {
        tuple_keys!(@key $($done)* $index $key $form);
        tuple_keys!(@prefix [$($done)* $index $key $form] [] [$($rest)*]);
        tuple_keys!([$($done)* $index $key $form] [$($rest)*]);
    };
    (@key $($index:tt $key:ident $form:ident)*) => {
        impl<$($key, $form: AsKey<$key>),*> AsKey<($($key,)*)> for ($($form,)*) {
            fn write(&self, stored: &mut StoredKey, sealed: Sealed) {
                $(self.$index.write(stored, sealed);)*
            }
        }

        impl<$($key: TableKey),*> TableKey for ($($key,)*) {
            fn read(stored: &mut &[u8], sealed: Sealed) -> Option<Self> {
                Some(($($key::read(stored, sealed)?,)*))
            }

            fn write_form(form: &mut StoredKey, sealed: Sealed) {
                $($key::write_form(form, sealed); form.push(b',');)*
                form.pop();
            }
        }
    };
    (@prefix [$($start:tt)*] [$($more:ident)*] []) => {};
    (@prefix [$($index:tt $key:ident $form:ident)*] [$($more:ident)*] [$_index:tt $next:ident $_form:ident $($rest:tt)*]) => {
        impl<$($key, $form: AsKey<$key>,)* $($more,)* $next> KeyPrefix<($($key,)* $($more,)* $next)> for ($($form,)*) {
            fn write_prefix(&self, stored: &mut StoredKey, sealed: Sealed) {
                $(self.$index.write(stored, sealed);)*
            }
        }

        tuple_keys!(@prefix [$($index $key $form)*] [$($more)* $next] [$($rest)*]);
    };
}

tuple_keys!([] [0 A P 1 B Q 2 C R 3 D S 4 E T 5 F U]);
