//! The store's errors as the package's exceptions.

use std::fmt::Display;

use counterfoil::{Error, ErrorCode, Retry};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::callback;

/// What a step of a call can fail with. It becomes an exception once the GIL is held.
pub(crate) enum Failure {
    Store(Error),
    Python(PyErr),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Store(error) => error,
            Failure::Python(error) => return error,
        };
        let retry = match error.retry() {
            Retry::Later => "later",
            Retry::AfterReopen => "after-reopen",
            _ => "never",
        };
        exception(error.code(), error.to_string(), retry)
    }
}

fn exception(code: ErrorCode, message: String, retry: &str) -> PyErr {
    Python::attach(|py| {
        let arguments = (code as i32, message, retry);
        let make = py.import("counterfoil._errors").and_then(|errors| errors.getattr("from_code"));
        let made = make.and_then(|make| callback::call(&make, arguments));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}

/// An error that the binding has found itself, and that no retry can help.
pub(crate) fn refusal(code: ErrorCode, message: impl Display) -> PyErr {
    exception(code, message.to_string(), "never")
}

pub(crate) fn invalid(what: &str, reason: impl Display) -> PyErr {
    refusal(ErrorCode::Invalid, format_args!("invalid {what}: {reason}"))
}

pub(crate) fn type_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "object".into(), |name| name.to_string())
}

/// An argument that must be a string.
pub(crate) fn text(what: &str, object: &Bound<'_, PyAny>) -> PyResult<String> {
    let wrong_type =
        |_| PyTypeError::new_err(format!("the {what} must be a str, not {}", type_name(object)));
    let text = object.cast::<PyString>().map_err(wrong_type)?.to_cow();
    Ok(text.map_err(|_| invalid(what, "it has a lone surrogate"))?.into_owned())
}
