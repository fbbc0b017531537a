//! Opening and closing a store, and the calls that concern all of it.

use std::ffi::c_char;
use std::sync::Arc;

use counterfoil::{Overwrite, Store, raw};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::error::{Result, call, cf_code, contain};
use crate::memory::{Out, Place, assert_shareable};
use crate::options::cf_options;
use crate::pointers::{Text, required};
use crate::transaction::Settings;

/// The size of a generated key, with its NUL.
pub const CF_KEY_SIZE: usize = 37;

/// An open store.
pub struct cf_store(Arc<Open>);

pub(crate) struct Open {
    pub store: Store,
    /// Snapshots share these, and do not keep the store open.
    pub settings: Arc<Settings>,
}

impl Open {
    pub fn raw(&self) -> &raw::Store {
        self.store.raw()
    }
}

const _: () = assert_shareable::<cf_store>();

/// What C has as a `cf_store *`.
#[repr(transparent)]
pub struct StoreHandle(*const cf_store);

impl StoreHandle {
    /// The call gets a reference of its own, so that the store outlives a callback that frees it.
    pub(crate) fn get(self) -> Result<Arc<Open>> {
        // SAFETY: By the header's rules it is NULL, or a store from `cf_open` that has not been freed. The
        // reference is gone before any callback runs.
        Ok(required("store", unsafe { self.0.as_ref() })?.0.clone())
    }
}

/// Runs a step that starts threads, which inherit the mask. Otherwise a signal that the program blocks later,
/// to read it from a `signalfd`, would be delivered to one of them and end the process.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = contain(start);
    let _fails_only_for_a_bad_argument = before.and_then(|mask| mask.thread_set_mask());
    started
}

/// The version of the library, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn cf_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens the store at `path`, and creates it if it is missing. After a crash this recovers it. `options`
/// may be NULL. One process at a time can have a store open for writing.
#[unsafe(no_mangle)]
pub extern "C" fn cf_open(
    path: Text,
    options: Option<&cf_options>,
    store: Place<cf_store>,
) -> cf_code {
    call(|| {
        let out = Out::new("store", store)?;
        let (options, tables) = options.map(cf_options::read).transpose()?.unwrap_or_default();
        let store = without_signals(|| Ok(options.open(path.path()?)?))?;
        let settings = Arc::new(Settings { tables, limits: store.limits() });
        out.give(cf_store(Arc::new(Open { store, settings })), ());
        Ok(())
    })
}

/// Closes the store, and says whether that went well. Later calls get CF_CLOSED, and the handle must still
/// be freed. Every answer was durable before it was given, so a store that is never closed loses nothing.
#[unsafe(no_mangle)]
pub extern "C" fn cf_close(store: StoreHandle) -> cf_code {
    call(|| Ok(store.get()?.raw().close()?))
}

/// Writes a new key for an operation into `key`, which has room for CF_KEY_SIZE characters. Such a key holds
/// its date, so the store can forget it when it is old, and still refuse its retry. Make it once for an
/// intent, and use it for every attempt.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cf_generate_key(store: StoreHandle, key: *mut c_char) -> cf_code {
    call(|| {
        let key = required("key", std::ptr::NonNull::new(key))?;
        let generated = store.get().and_then(|open| Ok(open.raw().generate_key()?));
        // A failure leaves an empty string, which no operation takes for its key.
        let mut text = [0; CF_KEY_SIZE];
        if let Ok(generated) = &generated {
            text[..CF_KEY_SIZE - 1].copy_from_slice(generated.as_bytes());
        }
        // SAFETY: It is not NULL, so it has room for `CF_KEY_SIZE` bytes, which need no alignment.
        unsafe { key.cast::<[u8; CF_KEY_SIZE]>().write(text) };
        generated.map(drop)
    })
}

/// Tells the store that the wall clock is right, as when NTP has just set it.
#[unsafe(no_mangle)]
pub extern "C" fn cf_vouch_for_date(store: StoreHandle) -> cf_code {
    call(|| Ok(store.get()?.raw().vouch_for_date()?))
}

/// Copies the store to `path` while work goes on. The copy appears whole or not at all. A file that is
/// there gives CF_EXISTS, unless `overwrite` is set. `counterfoil restore` puts a backup in place.
#[unsafe(no_mangle)]
pub extern "C" fn cf_backup(store: StoreHandle, path: Text, overwrite: bool) -> cf_code {
    let overwrite = if overwrite { Overwrite::Allowed } else { Overwrite::Never };
    call(|| Ok(store.get()?.raw().backup(path.path()?, overwrite).map(drop)?))
}
