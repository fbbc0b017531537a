//! Events for `tracing`.

/// Emits a `tracing` event if that feature is on. Events carry ids, and never payloads.
macro_rules! event {
    ($level:ident, $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::$level!(target: "counterfoil", $($fields)*);
    };
}
pub(crate) use event;
