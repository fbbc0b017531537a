//! Writes JSON text in the canonical form.

use super::canonical;
use super::canonical::{Canonical, FALSE, NULL, STRING, TRUE};
use crate::codec::json::{Reader, Start};
use crate::error::Result;

pub(super) fn write(out: &mut Canonical<'_>, text: &str) -> Result<()> {
    out.charge(text.len())?;
    Reader::read_whole("payload", text, |reader| write_value(out, reader))
}

fn write_value(out: &mut Canonical<'_>, reader: &mut Reader<'_>) -> Result<()> {
    match reader.start()? {
        Start::Null => out.bytes.push(NULL),
        Start::Bool(value) => out.bytes.push(if value { TRUE } else { FALSE }),
        Start::Number(text) => canonical::write_decimal(&mut out.bytes, text)?,
        Start::String(text) => out.sized(STRING, text.as_bytes()),
        Start::Array => {
            let open = out.open_sequence()?;
            reader.elements(|reader| write_value(out, reader))?;
            out.close_sequence(open);
        }
        Start::Object => {
            let open = out.open_map()?;
            reader.members(|name, reader| {
                let start = out.bytes.len();
                out.sized(STRING, name.as_bytes());
                let key_end = out.bytes.len();
                write_value(out, reader).map(|()| out.item(start, key_end))
            })?;
            out.close_map(open)?;
        }
    }
    Ok(())
}
