//! Keeps other threads out of Python code that runs beneath this module's frames once the interpreter ends.
//!
//! Before 3.14, a daemon thread that then wants the GIL is ended with `pthread_exit`, which aborts the process
//! if it has to unwind through Rust.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

/// A handler that has not returned by then is blocked, and so does not want the GIL.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// The thread that is ending the interpreter.
static ENDING: OnceLock<ThreadId> = OnceLock::new();

/// Counts Python code as running until it is dropped.
pub(crate) struct Running(());

impl Running {
    /// Fails with `SystemExit`, which ends a thread quietly, if the interpreter is ending.
    pub fn start() -> PyResult<Self> {
        RUNNING.fetch_add(1, SeqCst);
        let running = Self(());
        match ENDING.get() {
            Some(&ending) if ending != thread::current().id() => Err(PySystemExit::new_err(())),
            _ => Ok(running),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// Calls a function in one of the package's own modules.
pub(crate) fn call<'py>(
    py: Python<'py>,
    (module, function): (&str, &str),
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let _running = Running::start()?;
    py.import(module)?.call_method1(function, arguments)
}

/// Lets no other thread start a handler, and waits for those that are running.
#[pyfunction]
pub(crate) fn prepare_for_exit(py: Python<'_>) {
    ENDING.get_or_init(|| thread::current().id());
    let started = Instant::now();
    py.detach(|| {
        while RUNNING.load(SeqCst) > 0 && started.elapsed() < LONGEST_WAIT {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

/// Calls a function of `_values.py`.
pub(crate) fn convert<'py>(
    py: Python<'py>,
    function: &str,
    value: impl IntoPyObject<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    call(py, ("counterfoil._values", function), (value,))
}
