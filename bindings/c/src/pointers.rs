//! Reads what the caller's pointers point to.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{Failure, Result};

/// A string of the caller's, or NULL. Rust cannot make one, and has one only during a call.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: It is not NULL, so by the header's rules it is a string that ends in a NUL, and that is
        // lent until the call returns. `self` is an argument or a part of one, so it lasts no longer.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn optional(&self, what: &str) -> Result<Option<&str>> {
        self.bytes().map(|bytes| utf8(what, bytes)).transpose()
    }

    pub(crate) fn get(&self, what: &str) -> Result<&str> {
        required(what, self.optional(what)?)
    }

    /// A file's name need not be UTF-8.
    pub(crate) fn path(&self) -> Result<&Path> {
        required("path", self.bytes()).map(|bytes| OsStr::from_bytes(bytes).as_ref())
    }
}

/// A struct of the caller's, or NULL, in a call that runs callbacks. A Rust reference would forbid those to
/// change or free it.
#[repr(transparent)]
pub struct Lent<T>(*const T);

impl<T> Lent<T> {
    /// What the copy points to must be read before the first callback runs.
    pub(crate) fn copy(self) -> Option<T> {
        const { assert!(!std::mem::needs_drop::<T>()) };
        // SAFETY: It is not NULL, so by the header's rules it points to such a struct. That owns nothing, so
        // a copy of it frees nothing twice.
        (!self.0.is_null()).then(|| unsafe { self.0.read() })
    }
}

/// The caller's own pointer, which is only handed back to its callback.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Context(*mut c_void);

pub(crate) fn required<T>(what: &str, argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| Failure::invalid(what, "it is NULL"))
}

pub(crate) fn utf8<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| {
        Failure::invalid(what, format_args!("byte {} is not UTF-8", error.valid_up_to()))
    })
}

/// # Safety
///
/// Unless `start` is NULL, it points to `count` values that stay as they are for `'a`.
pub(crate) unsafe fn array<'a, T>(what: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    required(what, (!start.is_null()).then_some(()))?;
    // Such a count is a negative number that C has converted, as when `read` has failed.
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(what, format_args!("no array has {count} elements")));
    }
    // SAFETY: It is not NULL and its size fits an `isize`. The caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// The strings of an array.
pub(crate) fn texts<'a>(what: &str, array: &'a [Text]) -> Result<Vec<&'a str>> {
    array.iter().map(|text| text.get(what)).collect()
}
