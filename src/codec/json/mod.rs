//! JSON text: its grammar, and its conversion to and from stored values.

mod convert;
mod reader;

pub(crate) use self::reader::{Reader, Start};
