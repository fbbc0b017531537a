//! Stored values as Python's objects.

use counterfoil::raw::{Token, Tokens};
use counterfoil::{Encoded, Error};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};

use crate::error::Result;

pub(crate) fn value<'py>(py: Python<'py>, value: &Encoded) -> Result<Bound<'py, PyAny>> {
    read(py, &mut value.tokens(), 0, false)
}

/// Within a key a list becomes a tuple, which can be hashed.
fn read<'py>(
    py: Python<'py>,
    tokens: &mut Tokens<'_>,
    depth: usize,
    is_key: bool,
) -> Result<Bound<'py, PyAny>> {
    let unreadable = |why: &str| Err(Error::Unreadable(why.to_owned()).into());
    Ok(match tokens.read()? {
        Token::Null => py.None().into_bound(py),
        Token::Bool(flag) => flag.into_bound_py_any(py)?,
        // Python's stable interface builds an integer of 128 bits slowly.
        Token::Unsigned(number) => match u64::try_from(number) {
            Ok(small) => small.into_bound_py_any(py)?,
            Err(_) => number.into_bound_py_any(py)?,
        },
        Token::Signed(number) => number.into_bound_py_any(py)?,
        Token::Float(number) => number.into_bound_py_any(py)?,
        Token::Text(text) => text.into_bound_py_any(py)?,
        Token::Bytes(bytes) => PyBytes::new(py, &bytes).into_any(),
        Token::List(_) | Token::Map(_) if depth == Token::MAX_DEPTH => {
            return unreadable("it nests too deep");
        }
        Token::List(mut left) => {
            let mut elements = Vec::new();
            while tokens.has_more(&mut left) {
                elements.push(read(py, tokens, depth + 1, is_key)?);
            }
            match is_key {
                true => PyTuple::new(py, elements)?.into_any(),
                false => PyList::new(py, elements)?.into_any(),
            }
        }
        Token::Map(_) if is_key => return unreadable("a map in it has a map for a key"),
        Token::Map(mut left) => {
            let dict = PyDict::new(py);
            while tokens.has_more(&mut left) {
                let (key, before) = (read(py, tokens, depth + 1, true)?, dict.len());
                dict.set_item(key, read(py, tokens, depth + 1, false)?)?;
                if dict.len() == before {
                    return unreadable("a map in it has keys that Python takes for equal");
                }
            }
            dict.into_any()
        }
        Token::Tag(_) => return unreadable("it has a CBOR tag"),
    })
}
