//! Calls Python code in a way that is safe while the interpreter ends.
//!
//! Before 3.14, a daemon thread that then wants the GIL is ended with `pthread_exit`, which aborts the process
//! if it has to unwind through Rust. Such a thread is made to sleep instead, as later versions do themselves.

use std::hint::black_box;
use std::{mem, ptr, thread};

use pyo3::BoundObject;
use pyo3::ffi::{PyObject, PyObject_Call};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall =
    unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct SleepIfDropped;

impl Drop for SleepIfDropped {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}

pub(crate) fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = function.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?.into_bound();
    // SAFETY: The two types differ only in that the second may unwind, which the function in fact may.
    let call = unsafe { mem::transmute::<Call, UnwindingCall>(PyObject_Call) };
    // Hidden from the optimiser, which would conclude from PyO3's declaration that the guard is never dropped.
    let (call, guard) = (black_box(call), SleepIfDropped);
    // SAFETY: The GIL is held, both objects are alive, the second is a tuple, and null stands for no keywords.
    // If it unwinds, the guard is the first thing to be dropped and never returns, so no Rust frame is
    // unwound. Rust does not promise to drop it in a forced unwind, but does, and PyO3 relies on the same.
    let result = unsafe { call(function.as_ptr(), arguments.as_ptr(), ptr::null_mut()) };
    mem::forget(guard);
    // SAFETY: It has returned a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

/// Calls a function of `_values.py`.
pub(crate) fn convert<'py>(
    py: Python<'py>,
    function: &str,
    value: impl IntoPyObject<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    call(&py.import("counterfoil._values")?.getattr(function)?, (value,))
}

/// Copies up to `most` elements. Any type but a plain list or tuple may run Python code to give them.
pub(crate) fn elements<'py>(
    of: &Bound<'py, PyAny>,
    most: usize,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    if of.is_exact_instance_of::<PyList>() || of.is_exact_instance_of::<PyTuple>() {
        return of.try_iter()?.take(most).collect();
    }
    convert(of.py(), "first_elements", (of, most))?.extract()
}

/// As [`elements`], for the keys and values of a mapping.
pub(crate) fn entries<'py>(
    of: &Bound<'py, PyAny>,
    most: usize,
) -> PyResult<Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
    match of.cast_exact::<PyDict>() {
        Ok(dict) => Ok(dict.iter().take(most).collect()),
        Err(_) => convert(of.py(), "first_entries", (of, most))?.extract(),
    }
}
