//! What the writer tells of its condition, so that nobody has to wait for it to ask.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use crate::types::latency::Latency;
use crate::types::space::Space;

#[derive(Default)]
pub(crate) struct Gauges {
    /// The budget's latest word on new work.
    pub is_full: AtomicBool,
    /// Readers are shut out, perhaps for long.
    pub is_moving_file: AtomicBool,
    pub measured_space: Mutex<Option<Space>>,
    pub commit_latency: Mutex<Latency>,
}
