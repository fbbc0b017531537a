//! The keys of rows.

use std::ffi::{c_char, c_void};
use std::ptr;

use counterfoil::KeyPart;
use smallvec::{SmallVec, smallvec};

use crate::error::{CF_UNREADABLE, Failure, Result};
use crate::memory::Backing;
use crate::pointers::{Text, array, required, utf8};

/// What a key is.
pub type cf_key_type = u32;

/// There is no key. In a cf_range, this sets no bound.
pub const CF_KEY_NONE: cf_key_type = 0;
/// A string, in `data` and `size`.
pub const CF_KEY_TEXT: cf_key_type = 1;
/// Bytes, in `data` and `size`. A UUID of Rust's or Python's is its 16 bytes.
pub const CF_KEY_BYTES: cf_key_type = 2;
/// A signed integer, in `integer`. A time of Rust's or Python's is its milliseconds since 1970.
pub const CF_KEY_INT: cf_key_type = 3;
/// An unsigned integer, in `unsigned_integer`.
pub const CF_KEY_UINT: cf_key_type = 4;
/// Several of those, in `parts` and `size`. Rows are ordered by their first part, then their second, and so on.
pub const CF_KEY_TUPLE: cf_key_type = 5;

/// The key of a row. Make one with cf_key_text() or its like. All keys of a table have one form, which it
/// takes from the first that is ever written, unless cf_options declares another.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_key {
    /// Which of the fields below hold it.
    r#type: cf_key_type,
    /// A string or bytes. In a key that the library gives, a NUL follows them.
    data: *const c_char,
    /// The parts of a tuple.
    parts: *const cf_key,
    /// The number of bytes or of parts.
    size: usize,
    /// A signed integer.
    integer: i64,
    /// An unsigned integer.
    unsigned_integer: u64,
}

/// A string as a key. It borrows the text.
#[unsafe(no_mangle)]
pub extern "C" fn cf_key_text(text: Text) -> cf_key {
    let (data, size) = text.bytes().map_or((ptr::null(), 0), |text| (text.as_ptr(), text.len()));
    cf_key { r#type: CF_KEY_TEXT, data: data.cast(), size, ..cf_key::NONE }
}

/// Bytes as a key. It borrows them.
#[unsafe(no_mangle)]
pub extern "C" fn cf_key_bytes(data: *const c_void, size: usize) -> cf_key {
    cf_key { r#type: CF_KEY_BYTES, data: data.cast(), size, ..cf_key::NONE }
}

/// A signed integer as a key. It will do for a table with integers of any type, if it fits.
#[unsafe(no_mangle)]
pub extern "C" fn cf_key_int(integer: i64) -> cf_key {
    cf_key { r#type: CF_KEY_INT, integer, ..cf_key::NONE }
}

/// An unsigned integer as a key, likewise.
#[unsafe(no_mangle)]
pub extern "C" fn cf_key_uint(integer: u64) -> cf_key {
    cf_key { r#type: CF_KEY_UINT, unsigned_integer: integer, ..cf_key::NONE }
}

/// A tuple as a key. It borrows its parts, which may not be tuples.
#[unsafe(no_mangle)]
pub extern "C" fn cf_key_tuple(parts: *const cf_key, count: usize) -> cf_key {
    cf_key { r#type: CF_KEY_TUPLE, parts, size: count, ..cf_key::NONE }
}

impl cf_key {
    pub(crate) const NONE: Self = Self {
        r#type: CF_KEY_NONE,
        data: ptr::null(),
        parts: ptr::null(),
        size: 0,
        integer: 0,
        unsigned_integer: 0,
    };

    /// A stored key for C to read. The library never reads it back itself.
    pub(crate) fn new(parts: &[KeyPart], backing: &mut Backing) -> Result<Self> {
        if let [part] = parts {
            return Self::of_part(part, backing);
        }
        let keys =
            parts.iter().map(|part| Self::of_part(part, backing)).collect::<Result<Vec<_>>>()?;
        Ok(cf_key_tuple(backing.array(&keys), parts.len()))
    }

    fn of_part(part: &KeyPart, backing: &mut Backing) -> Result<Self> {
        let mut sized = |r#type, bytes: &[u8]| {
            let data = backing.bytes(bytes);
            Some(Self { r#type, data, size: bytes.len(), ..Self::NONE })
        };
        let key = match part {
            KeyPart::Text(text) => sized(CF_KEY_TEXT, text.as_bytes()),
            KeyPart::Bytes(bytes) => sized(CF_KEY_BYTES, bytes),
            KeyPart::Uuid(uuid) => sized(CF_KEY_BYTES, uuid.as_bytes()),
            KeyPart::Time(time) => Some(cf_key_int(time.unix_millis())),
            &KeyPart::Signed(number) => number.try_into().ok().map(|number| cf_key_int(number)),
            &KeyPart::Unsigned(number) => number.try_into().ok().map(|number| cf_key_uint(number)),
            _ => None,
        };
        key.ok_or_else(|| Failure::new(CF_UNREADABLE, format!("no cf_key can hold the key {part}")))
    }

    /// The parts of the caller's key, which are none for `CF_KEY_NONE`.
    pub(crate) fn parts(&self) -> Result<SmallVec<[KeyPart; 2]>> {
        match self.r#type {
            CF_KEY_NONE => Ok(SmallVec::new()),
            CF_KEY_TUPLE => {
                // SAFETY: By the header's rules, a tuple's `size` parts are lent until the call returns.
                let parts = unsafe { array("key", self.parts, self.size) }?;
                parts.iter().map(Self::part).collect()
            }
            _ => Ok(smallvec![self.part()?]),
        }
    }

    fn part(&self) -> Result<KeyPart> {
        // SAFETY: This is called only for a string or bytes. By the header's rules, the `size` bytes of those
        // are lent until the call returns.
        let bytes = || unsafe { array::<u8>("key", self.data.cast(), self.size) };
        Ok(match self.r#type {
            CF_KEY_TEXT => {
                required("key", (!self.data.is_null()).then_some(()))?;
                KeyPart::Text(utf8("key", bytes()?)?.to_owned())
            }
            CF_KEY_BYTES => KeyPart::Bytes(bytes()?.to_vec()),
            CF_KEY_INT => KeyPart::Signed(self.integer.into()),
            CF_KEY_UINT => KeyPart::Unsigned(self.unsigned_integer.into()),
            _ => {
                return Err(Failure::invalid(
                    "key",
                    "a part must be a string, bytes or an integer",
                ));
            }
        })
    }
}
