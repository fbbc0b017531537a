//! Values, which C has as JSON text or as bytes, and the store as CBOR.

use std::ffi::{c_char, c_void};
use std::ptr;

use counterfoil::Encoded;
use counterfoil::raw::{Payload, Token};

use crate::error::{CF_TOO_LARGE, Failure, Result};
use crate::memory::Backing;
use crate::pointers::{Text, array, required, utf8};

/// What the bytes of a value are.
pub type cf_form = u32;

/// There is no value. Where one is needed, this is JSON's null.
pub const CF_NOTHING: cf_form = 0;
/// JSON text. It reads back without its white space. A number that would have to be rounded is refused.
pub const CF_JSON: cf_form = 1;
/// Bytes, which are stored and compared as they are.
pub const CF_BYTES: cf_form = 2;
/// One item of CBOR. You get this only for a value that is neither of the above, as when Rust or Python
/// has stored bytes within a struct, or a map whose keys are numbers.
pub const CF_CBOR: cf_form = 3;

/// A payload, a result or a row's value. Make one with cf_json() or cf_bytes().
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_value {
    /// What the bytes are.
    form: cf_form,
    /// The bytes. In a value that the library gives, a NUL follows them, so JSON is a C string.
    data: *const c_char,
    /// How many there are, without any NUL.
    size: usize,
}

/// JSON text as a value. It borrows the text, and is checked when it is used.
#[unsafe(no_mangle)]
pub extern "C" fn cf_json(text: Text) -> cf_value {
    let (data, size) = text.bytes().map_or((ptr::null(), 0), |text| (text.as_ptr(), text.len()));
    cf_value { form: CF_JSON, data: data.cast(), size }
}

/// Bytes as a value. It borrows them.
#[unsafe(no_mangle)]
pub extern "C" fn cf_bytes(data: *const c_void, size: usize) -> cf_value {
    cf_value { form: CF_BYTES, data: data.cast(), size }
}

impl cf_value {
    pub(crate) const NOTHING: Self = Self { form: CF_NOTHING, data: c"".as_ptr(), size: 0 };

    /// A stored value for C to read. The library never reads it back itself.
    pub(crate) fn new(value: &Encoded, backing: &mut Backing) -> Self {
        let mut keep =
            |form, bytes: &[u8]| Self { form, size: bytes.len(), data: backing.bytes(bytes) };
        if let Ok(Token::Bytes(bytes)) = value.tokens().read() {
            return keep(CF_BYTES, &bytes);
        }
        match value.to_json() {
            Some(text) => keep(CF_JSON, text.as_bytes()),
            None => keep(CF_CBOR, value.as_bytes()),
        }
    }

    pub(crate) fn is_nothing(&self) -> bool {
        self.form == CF_NOTHING
    }

    /// The stored form. `most_bytes` only spares the work on a huge value, since the store checks it again.
    pub(crate) fn encode(&self, what: &str, most_bytes: usize) -> Result<Encoded> {
        Ok(match self.form {
            CF_NOTHING => Encoded::from_value(&()),
            CF_JSON => Encoded::from_json(self.text(what)?, most_bytes),
            CF_BYTES => Encoded::from_bytes(self.within(what, most_bytes)?),
            CF_CBOR => Encoded::from_cbor(self.within(what, most_bytes)?),
            form => return Err(Failure::invalid(what, format_args!("{form} is no cf_form"))),
        }?)
    }

    pub(crate) fn payload(&self, most_bytes: usize) -> Result<Payload<'_>> {
        Ok(match self.form {
            CF_JSON => Payload::json(self.text("payload")?),
            CF_BYTES => Payload::bytes(self.bytes("payload")?),
            // The limit counts one byte for a number, which CBOR may spell in nineteen.
            _ => Payload::cbor(self.encode("payload", most_bytes.saturating_mul(19))?),
        })
    }

    pub(crate) fn bytes(&self, what: &str) -> Result<&[u8]> {
        // SAFETY: Only a value that the caller has passed is read. By the header's rules its `size` bytes are
        // lent until the call returns, and `self` lasts no longer.
        unsafe { array(what, self.data.cast(), self.size) }
    }

    fn text(&self, what: &str) -> Result<&str> {
        required(what, (!self.data.is_null()).then_some(()))?;
        utf8(what, self.bytes(what)?)
    }

    fn within(&self, what: &str, most_bytes: usize) -> Result<&[u8]> {
        let too_large = || format!("the {what} is over the limit of {most_bytes} bytes");
        let bytes = Some(self.bytes(what)?).filter(|bytes| bytes.len() <= most_bytes);
        bytes.ok_or_else(|| Failure::new(CF_TOO_LARGE, too_large()))
    }
}
