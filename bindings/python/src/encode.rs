//! Python's objects as CBOR.

use counterfoil::raw::{Payload, Token};
use counterfoil::{Encoded, ErrorCode, Limits};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString,
    PyTuple,
};

use crate::callback;
use crate::error::{Result, invalid, refusal, type_name};

/// A longer key is cut short in a message.
const SHOWN_CHARACTERS: usize = 40;

/// A value that is stored, and so must read back as it was given.
pub(crate) fn value(what: &str, object: &Bound<'_, PyAny>, most_bytes: usize) -> Result<Encoded> {
    let writer = Writer {
        bytes: Vec::new(),
        room: most_bytes,
        depth: Token::MAX_DEPTH,
        stand_ins: 0,
        is_payload: false,
    };
    writer.finish(what, object)
}

/// A payload. Only its fingerprint is stored, so it may have types that would not read back.
pub(crate) fn payload(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<Payload<'static>> {
    let (room, depth) = (limits.payload_bytes, limits.depth);
    Writer { bytes: Vec::new(), room, depth, stand_ins: depth + 1, is_payload: true }
        .finish("payload", object)
        .map(Payload::cbor)
}

enum Stop {
    /// Why a part cannot be taken, and the path to it from the inside out.
    Refused(String, Vec<String>),
    TooLarge,
    TooDeep,
    Python(PyErr),
}

impl From<PyErr> for Stop {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Stop {
    fn within(mut self, step: impl FnOnce() -> String) -> Self {
        if let Self::Refused(_, path) = &mut self {
            path.push(step());
        }
        self
    }
}

type Written = std::result::Result<(), Stop>;

struct Writer {
    bytes: Vec<u8>,
    /// What is left of the limit, counted as it is for a payload. A stored value is never smaller than that,
    /// and the store checks its exact size.
    room: usize,
    /// How many more levels may follow.
    depth: usize,
    /// How many more stand-ins may be written within each other.
    stand_ins: usize,
    is_payload: bool,
}

impl Writer {
    fn finish(mut self, what: &str, object: &Bound<'_, PyAny>) -> Result<Encoded> {
        let (bytes, levels) = (self.room, self.depth);
        let over = |limit| format!("the {what} is over the limit of {limit}");
        Err(match self.write(object) {
            Ok(()) => return Ok(Encoded::from_cbor(&self.bytes)?),
            Err(Stop::Refused(reason, path)) => {
                let path = String::from_iter(path.into_iter().rev());
                invalid(what, format_args!("{what}{path} {reason}"))
            }
            Err(Stop::TooLarge) => refusal(ErrorCode::TooLarge, over(format!("{bytes} bytes"))),
            Err(Stop::TooDeep) => {
                refusal(ErrorCode::TooLarge, over(format!("{levels} levels, or contains itself")))
            }
            Err(Stop::Python(error)) => error,
        }
        .into())
    }

    fn charge(&mut self, bytes: usize) -> Written {
        self.room = self.room.checked_sub(bytes.max(1)).ok_or(Stop::TooLarge)?;
        Ok(())
    }

    fn token(&mut self, token: &Token<'_>) -> Written {
        self.charge(match token {
            Token::Text(text) => text.len(),
            Token::Bytes(bytes) => bytes.len(),
            _ => 1,
        })?;
        token.write(&mut self.bytes);
        Ok(())
    }

    /// Every element takes a byte at least, so no more of a collection than that is ever copied.
    fn check_room(&self, length: usize) -> Written {
        if length > self.room { Err(Stop::TooLarge) } else { Ok(()) }
    }

    fn write(&mut self, object: &Bound<'_, PyAny>) -> Written {
        if let Ok(text) = object.cast::<PyString>() {
            self.check_room(text.len()?)?;
            let surrogate = |_| Stop::Refused("has a lone surrogate".into(), Vec::new());
            self.token(&Token::Text(text.to_cow().map_err(surrogate)?))
        } else if let Ok(flag) = object.cast::<PyBool>() {
            self.token(&Token::Bool(flag.is_true()))
        } else if let Some(token) = object.cast::<PyInt>().ok().and_then(integer) {
            self.token(&token)
        } else if object.is_none() {
            self.token(&Token::Null)
        } else if let Ok(float) = object.cast::<PyFloat>() {
            if self.is_payload && !float.value().is_finite() {
                return Err(Stop::Refused("is not a finite number".into(), Vec::new()));
            }
            self.token(&Token::Float(float.value()))
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            self.token(&Token::Bytes(bytes.as_bytes().into()))
        } else if let Ok(bytes) = object.cast::<PyByteArray>() {
            self.check_room(bytes.len())?;
            self.token(&Token::Bytes(bytes.to_vec().into()))
        } else if let Ok(dict) = object.cast::<PyDict>() {
            self.nested(|writer| writer.map(dict))
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            self.nested(|writer| writer.list(object))
        } else if !self.is_payload {
            let reason = match object.is_instance_of::<PyInt>() {
                true => "is an int of more than 128 bits".to_owned(),
                false => format!("has the type {}, which would not read back", type_name(object)),
            };
            Err(Stop::Refused(reason, Vec::new()))
        } else if object.is_instance_of::<PySet>() || object.is_instance_of::<PyFrozenSet>() {
            Token::SET.write(&mut self.bytes);
            self.nested(|writer| writer.list(object))
        } else {
            self.stand_in(object)
        }
    }

    fn nested(&mut self, write: impl FnOnce(&mut Self) -> Written) -> Written {
        self.depth = self.depth.checked_sub(1).ok_or(Stop::TooDeep)?;
        write(self).map(|()| self.depth += 1)
    }

    // These two work on a copy, since Python's code runs meanwhile and could change the length.

    fn list(&mut self, list: &Bound<'_, PyAny>) -> Written {
        let elements = callback::elements(list, self.room + 1)?;
        self.check_room(elements.len())?;
        self.token(&Token::List(Some(elements.len())))?;
        elements.iter().enumerate().try_for_each(|(at, element)| {
            self.write(element).map_err(|stop| stop.within(|| format!("[{at}]")))
        })
    }

    fn map(&mut self, dict: &Bound<'_, PyDict>) -> Written {
        let entries = callback::entries(dict, self.room + 1)?;
        self.check_room(entries.len())?;
        self.token(&Token::Map(Some(entries.len())))?;
        entries.iter().try_for_each(|(key, value)| {
            self.write(key).map_err(|stop| stop.within(|| " has a key that".into()))?;
            self.write(value).map_err(|stop| stop.within(|| subscript(key)))
        })
    }

    /// Writes what `_values.payload_form` gives for a type that only a payload may have.
    fn stand_in(&mut self, object: &Bound<'_, PyAny>) -> Written {
        let py = object.py();
        let form = callback::convert(py, "payload_form", object);
        let form = form.map_err(|error| match error.is_instance_of::<PyValueError>(py) {
            true => Stop::Refused(error.value(py).to_string(), Vec::new()),
            false => Stop::Python(error),
        })?;
        let (form, is_json): (Bound<'_, PyAny>, bool) = form.extract()?;
        if is_json {
            Token::JSON.write(&mut self.bytes);
        }
        // An enum's value may be another enum, which opens no container and so meets no other limit.
        self.stand_ins = self.stand_ins.checked_sub(1).ok_or(Stop::TooDeep)?;
        self.write(&form).map(|()| self.stand_ins += 1)
    }
}

fn integer(number: &Bound<'_, PyInt>) -> Option<Token<'static>> {
    let small = number.extract::<i64>().map(i128::from);
    let signed = small.or_else(|_| number.extract()).map(Token::Signed);
    signed.or_else(|_| number.extract().map(Token::Unsigned)).ok()
}

fn subscript(key: &Bound<'_, PyAny>) -> String {
    let shown = callback::convert(key.py(), "shown", key)
        .map_or_else(|_| "?".into(), |shown| shown.to_string());
    format!("[{}]", String::from_iter(shown.chars().take(SHOWN_CHARACTERS)))
}
