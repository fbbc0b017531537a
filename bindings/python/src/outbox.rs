//! A relay that Python polls, and the effects that it gives.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Mutex;
use std::thread;

use counterfoil::{Effect, Failure, PolledRelay};
use pyo3::prelude::*;

use crate::error::{Result, invalid};
use crate::options::duration;
use crate::turn::lock;

/// An effect's id, lane, body, scope and key; its failed attempts; and its last error.
pub(crate) type Fields = (String, String, Vec<u8>, String, String, u32, Option<String>);

pub(crate) fn fields(effect: &Effect) -> Fields {
    (
        effect.id().to_string(),
        effect.lane().to_owned(),
        effect.body().to_vec(),
        effect.operation().scope().to_owned(),
        effect.operation().key().to_owned(),
        effect.attempts(),
        effect.last_error().map(str::to_owned),
    )
}

/// A relay with a descriptor to poll.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Relay(pub Option<PolledRelay>);

impl Relay {
    fn running(&self) -> &PolledRelay {
        self.0.as_ref().unwrap_or_else(|| unreachable!("only dropping takes it"))
    }
}

#[pymethods]
impl Relay {
    fn fileno(&self) -> RawFd {
        self.running().as_fd().as_raw_fd()
    }

    fn take(&self) -> Result<Option<(Fields, Delivery)>> {
        let taken = self.running().take()?;
        Ok(taken.map(|delivery| (fields(delivery.effect()), Delivery(Some(delivery).into()))))
    }

    fn stop(&self, py: Python<'_>) -> Result {
        Ok(py.detach(|| self.running().stop())?)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Stopping waits for the store's lock. A handler that holds that may be waiting for the GIL, which
        // this thread has, or may never run again because the interpreter is ending.
        let relay = self.0.take();
        let _without_a_thread_it_stops_here = thread::Builder::new().spawn(move || drop(relay));
    }
}

/// One attempt to deliver an effect.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Delivery(Mutex<Option<counterfoil::Delivery>>);

#[pymethods]
impl Delivery {
    /// `failure` has the kind of a failure, its reason and the seconds to wait.
    fn finish(&self, failure: Option<(String, String, f64)>) -> PyResult<()> {
        let outcome = match failure {
            None => Ok(()),
            Some((kind, reason, wait)) => {
                let failure = match &*kind {
                    "unreachable" => Failure::unreachable(reason),
                    "refused" => Failure::refused(reason),
                    "ambiguous" => Failure::ambiguous(reason),
                    _ => Failure::later(reason),
                };
                Err(if wait > 0.0 { failure.with_retry_after(duration(wait)?) } else { failure })
            }
        };
        let delivery = lock(&self.0).take();
        delivery
            .ok_or_else(|| invalid("delivery", "it has been answered for already"))?
            .finish(outcome);
        Ok(())
    }
}
