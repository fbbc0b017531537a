//! An operator's changes to a store, whether or not a program has it open.
//!
//! [`submit`] opens the store and carries a [`Request`] out. If another process has the store open, it
//! asks that one instead, through a Unix socket beside the file. Either way the change is
//! [recorded](crate::Store::changes), and the answer comes once both are durable. The `counterfoil` tool
//! is built on this.
//!
//! ```
//! use counterfoil::raw::control::{self, Answer, Request};
//! use counterfoil::{Options, Store};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("shop.db");
//! let submitted = control::submit(&path, &Options::new(), &Request::RetryAllEffects, "night shift")?;
//! assert_eq!(submitted.answer, Answer::Effects(0));
//! submitted.acknowledge()?;
//!
//! assert_eq!(Store::open(&path)?.changes()?[0].request, "outbox retry --all");
//! # Ok::<(), counterfoil::BoxError>(())
//! ```

#[cfg(target_os = "linux")]
mod address;
mod carry_out;
#[cfg(target_os = "linux")]
mod client;
#[cfg(target_os = "linux")]
mod listener;
mod policy;
mod recording;
mod request;
mod submit;
pub(crate) mod wire;

#[cfg(target_os = "linux")]
pub(super) use self::listener::listen;
pub use self::policy::PolicyChange;
pub use self::request::{Answer, Claims, ControlError, Finding, Request};
pub use self::submit::{Submitted, submit};

/// Other systems have no socket.
#[cfg(not(target_os = "linux"))]
pub(super) fn listen<T>(
    _: &std::path::Path,
    _: T,
) -> crate::Result<Option<std::sync::Arc<dyn crate::engine::threads::Door>>> {
    Ok(None)
}
