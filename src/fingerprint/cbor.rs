//! Shows an item of CBOR to the canonical form as the value that it stands for.

use std::cell::RefCell;

use serde::ser::{Error, SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};

use super::payload::{JsonText, unordered};
use crate::codec::{Encoded, Token, Tokens};

/// A whole item. It is read as it is written out, so the limits on a payload stop it early.
pub(super) struct Cbor(pub Encoded);

impl Serialize for Cbor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Next(&RefCell::new(self.0.tokens())).serialize(serializer)
    }
}

/// The item that comes next.
struct Next<'r, 'a>(&'r RefCell<Tokens<'a>>);

impl Serialize for Next<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let read = || self.0.borrow_mut().read().map_err(S::Error::custom);
        let has_more = |left: &mut _| self.0.borrow_mut().has_more(left);
        match read()? {
            Token::Null => serializer.serialize_unit(),
            Token::Bool(value) => serializer.serialize_bool(value),
            Token::Unsigned(number) => serializer.serialize_u128(number),
            Token::Signed(number) => serializer.serialize_i128(number),
            Token::Float(number) => serializer.serialize_f64(number),
            Token::Text(text) => serializer.serialize_str(&text),
            Token::Bytes(bytes) => serializer.serialize_bytes(&bytes),
            Token::List(mut left) => {
                let mut list = serializer.serialize_seq(None)?;
                while has_more(&mut left) {
                    list.serialize_element(self)?;
                }
                list.end()
            }
            Token::Map(mut left) => {
                let mut map = serializer.serialize_map(None)?;
                while has_more(&mut left) {
                    map.serialize_key(self)?;
                    map.serialize_value(self)?;
                }
                map.end()
            }
            Token::SET => unordered(self, serializer),
            Token::JSON => match read()? {
                Token::Bytes(text) => {
                    JsonText(str::from_utf8(&text).map_err(S::Error::custom)?).serialize(serializer)
                }
                _ => Err(S::Error::custom("embedded JSON must be a string of bytes")),
            },
            Token::Tag(tag) => {
                Err(S::Error::custom(format_args!("the CBOR tag {tag} has no canonical form")))
            }
        }
    }
}
