//! The messages on the socket. The tool sends an [`Asking`], gets a [`Replying`], and sends one byte once
//! it has shown an answer. The store closes the connection when it has recorded that.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use bincode::{Decode, Encode};

use super::request::{Answer, Request};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::limits;
use crate::storage::frame;

/// A message starts with this, and then the length of its body. The digit changes whenever a message's
/// bytes do.
const MAGIC: &[u8; 12] = b"counterfoil1";
pub(super) const HEAD_BYTES: usize = MAGIC.len() + 4;
pub(super) const MAX_BODY_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Encode, Decode)]
pub(crate) struct Asking {
    /// It makes the request's proof one that nobody can foresee.
    pub nonce: [u8; 16],
    pub user_name: String,
    pub request: Request,
}

#[derive(Encode, Decode)]
pub(super) enum Replying {
    /// The answer, and when the request was first made if this was a repeat.
    Answer(Answer, Option<Timestamp>),
    NotFound(String),
    Failed(String),
    /// No process that may write the file holds the request's proof.
    Unproven,
}

pub(crate) fn encode(message: &impl Encode) -> Result<Vec<u8>> {
    let body = to_bytes(message);
    check_length(body.len())?;
    Ok([&MAGIC[..], &(body.len() as u32).to_le_bytes(), &body].concat())
}

/// The message that `bytes` are, or `None` if they are only its start.
pub(crate) fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<Option<T>> {
    let missing = missing_bytes(bytes)?;
    (missing == 0).then(|| from_bytes(&bytes[HEAD_BYTES..])).transpose()
}

/// How many more bytes may be read without passing the end of the message that starts with `bytes`.
pub(super) fn missing_bytes(bytes: &[u8]) -> Result<usize> {
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(Error::invalid("request", "it is not from this release of Counterfoil"));
    }
    let Some(length) = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else {
        return Ok(HEAD_BYTES - bytes.len());
    };
    let length = u32::from_le_bytes(*length) as usize;
    check_length(length)?;
    (HEAD_BYTES + length).checked_sub(bytes.len()).ok_or_else(malformed)
}

pub(super) fn to_bytes(value: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::encode_onto(&mut bytes, value);
    bytes
}

pub(super) fn from_bytes<T: Decode<()>>(bytes: &[u8]) -> Result<T> {
    // The limit is on the memory that lengths may claim, which is more than their bytes take.
    let config = bincode::config::standard().with_limit::<{ 4 * MAX_BODY_BYTES }>();
    match bincode::decode_from_slice(bytes, config) {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        _ => Err(malformed()),
    }
}

fn check_length(bytes: usize) -> Result<()> {
    limits::check("a request to a running program", bytes, MAX_BODY_BYTES, "bytes")
}

fn malformed() -> Error {
    Error::invalid("request", "it is malformed")
}
