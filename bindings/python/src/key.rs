//! The keys of rows.

use counterfoil::{Error, KeyPart, Timestamp};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString, PyTuple};
use uuid::Uuid;

use crate::callback::convert;
use crate::error::{Result, invalid, text};

/// The parts of a key, or of the start of one.
pub(crate) fn parts(key: &Bound<'_, PyAny>) -> PyResult<Vec<KeyPart>> {
    match key.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter().map(|each| part(&each)).collect(),
        Err(_) => Ok(vec![part(key)?]),
    }
}

fn part(part: &Bound<'_, PyAny>) -> PyResult<KeyPart> {
    if part.is_instance_of::<PyString>() {
        text("key", part).map(KeyPart::Text)
    } else if let Ok(bytes) = part.cast::<PyBytes>() {
        Ok(KeyPart::Bytes(bytes.as_bytes().to_vec()))
    } else if part.is_instance_of::<PyInt>() && !part.is_instance_of::<PyBool>() {
        // Whatever the first key's sign, a new table must get a form that takes both.
        let signed = part.extract::<i64>().map(i128::from).or_else(|_| part.extract());
        let number = signed.map(KeyPart::Signed).or_else(|_| part.extract().map(KeyPart::Unsigned));
        number.map_err(|_| invalid("key", "it has an int of more than 128 bits"))
    } else {
        let form = convert(part.py(), "key_form", part)?;
        Ok(match form.extract() {
            Ok(bytes) => KeyPart::Uuid(Uuid::from_bytes(bytes)),
            Err(_) => KeyPart::Time(Timestamp::from_unix_millis(form.extract()?)),
        })
    }
}

/// A key of one part is that part, and any other a tuple.
pub(crate) fn object<'py>(py: Python<'py>, parts: &[KeyPart]) -> Result<Bound<'py, PyAny>> {
    let object = |part: &KeyPart| -> Result<_> {
        Ok(match part {
            KeyPart::Text(text) => text.into_bound_py_any(py)?,
            KeyPart::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
            KeyPart::Unsigned(number) => number.into_bound_py_any(py)?,
            KeyPart::Signed(number) => number.into_bound_py_any(py)?,
            KeyPart::Uuid(uuid) => convert(py, "uuid_of", uuid.as_bytes())?,
            KeyPart::Time(time) => convert(py, "time_key", time.unix_millis())?,
            _ => return Err(Error::Unreadable(format!("Python has no type for {part}")).into()),
        })
    };
    match parts {
        [part] => object(part),
        _ => {
            Ok(PyTuple::new(py, parts.iter().map(object).collect::<Result<Vec<_>>>()?)?.into_any())
        }
    }
}
