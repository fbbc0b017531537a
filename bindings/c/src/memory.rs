//! What the library hands to the caller, and how one function frees all of it.

use std::any::Any;
use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::ptr;

use bumpalo::Bump;

use crate::error::{Failure, Result, contain};

/// C shares handles between threads, where the compiler cannot see it.
pub(crate) const fn assert_shareable<T: Send + Sync>() {}

/// Owns what a struct for C points to. Moving it moves none of that.
#[derive(Default)]
pub(crate) struct Backing {
    plain: Bump,
    /// Each is a vector of one thing that must be dropped.
    owners: Vec<Box<dyn Any + Send>>,
}

impl Backing {
    /// Keeps the bytes, with a NUL after them.
    pub fn bytes(&mut self, bytes: &[u8]) -> *const c_char {
        let kept = self.plain.alloc_slice_fill_copy(bytes.len() + 1, 0);
        kept[..bytes.len()].copy_from_slice(bytes);
        kept.as_ptr().cast()
    }

    /// Keeps a name or a message. A NUL in it would cut it short, so that is replaced.
    pub fn text(&mut self, text: &str) -> *const c_char {
        self.bytes(text.replace('\0', "\u{fffd}").as_bytes())
    }

    pub fn array<T: Copy>(&mut self, items: &[T]) -> *const T {
        self.plain.alloc_slice_copy(items).as_ptr()
    }

    pub fn one<T: Copy>(&mut self, item: T) -> *const T {
        self.plain.alloc(item)
    }

    /// Keeps something of the library's own. Moving a box, unlike a vector, would invalidate the pointer.
    pub fn internal<T: Send + Sync + 'static>(&mut self, thing: T) -> *const c_void {
        let owner = vec![thing];
        let pointer = owner.as_ptr().cast();
        self.owners.push(Box::new(owner));
        pointer
    }
}

/// Frees the allocation that it starts. Its alignment puts what follows at the same offset for every type.
#[repr(C, align(16))]
struct Header(unsafe fn(*mut Header));

/// The caller gets a pointer to `shown`.
#[repr(C)]
struct Allocation<T, K> {
    header: Header,
    shown: T,
    kept: K,
}

/// # Safety
///
/// `header` starts an `Allocation<T, K>` that `Out::give` has made and that nothing uses any more.
unsafe fn free<T, K>(header: *mut Header) {
    // SAFETY: `Out::give` took this pointer from a box of this type, and the caller gives up its only use.
    drop(unsafe { Box::from_raw(header.cast::<Allocation<T, K>>()) });
}

/// The caller's place for something that it must free, or NULL. It is no Rust reference, since a callback may
/// read the struct that it is in.
#[repr(transparent)]
pub struct Place<T>(*mut *mut T);

/// A place that is not NULL. It lasts no longer than the call that was given it.
pub(crate) struct Out<T>(Place<T>);

impl<T> Out<T> {
    /// Sets the place to NULL, which is what a failure leaves there.
    pub fn new(what: &str, place: Place<T>) -> Result<Self> {
        if place.0.is_null() {
            return Err(Failure::invalid(what, "the place for it is NULL"));
        }
        let out = Self(place);
        out.set(ptr::null_mut());
        Ok(out)
    }

    fn set(&self, pointer: *mut T) {
        // SAFETY: It is not NULL, so by the header's rules it is room for a pointer, lent for the call.
        unsafe { self.0.0.write(pointer) };
    }

    /// Hands `shown` over. `kept` is dropped with it.
    pub fn give<K>(self, shown: T, kept: K) {
        const { assert!(offset_of!(Allocation<T, K>, shown) == size_of::<Header>()) };
        let allocation = Box::new(Allocation { header: Header(free::<T, K>), shown, kept });
        self.set(Box::into_raw(allocation).wrapping_byte_add(size_of::<Header>()).cast());
    }

    /// Hands over a struct that points to other things.
    pub fn build(self, build: impl FnOnce(&mut Backing) -> Result<T>) -> Result {
        let mut backing = Backing::default();
        let shown = build(&mut backing)?;
        self.give(shown, backing);
        Ok(())
    }
}

/// Frees something that a call has given through a pointer to a pointer, and does nothing with NULL. What is
/// only lent is const, so that the compiler objects to freeing it. No other thread may be using the thing.
/// Freeing a store closes it, and freeing a relay stops it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cf_free(thing: *mut c_void) {
    if thing.is_null() {
        return;
    }
    let header = thing.wrapping_byte_sub(size_of::<Header>()).cast::<Header>();
    // SAFETY: The caller passes a pointer from `Out::give` that it has not freed. That pointer was derived
    // from the whole allocation, whose header lies just before it.
    let Header(free) = unsafe { header.read() };
    let _nobody_to_tell = contain(|| {
        // SAFETY: This function was put there for the allocation's own type, and the caller has done with it.
        unsafe { free(header) };
        Ok(())
    });
}
