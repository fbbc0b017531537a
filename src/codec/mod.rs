//! How the application's values and keys become bytes.

mod cbor;
pub(crate) mod encoded;
pub(crate) mod hex;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod key_parts;
pub(crate) mod unknown;

pub use self::cbor::{Token, Tokens};
pub use self::encoded::Encoded;
pub(crate) use self::key::SEALED;
pub use self::key::{AsKey, KeyPrefix, Sealed, StoredKey, TableKey};
pub use self::key_parts::KeyPart;
