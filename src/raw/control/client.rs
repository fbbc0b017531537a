//! Asks the process that has a store open.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::address::Address;
use super::request::{Answer, ControlError, Request};
use super::wire::{self, Asking, Replying};
use crate::clock::Timestamp;
use crate::error::Error;
use crate::model::id::random;
use crate::storage::FileVolume;
use crate::storage::disk::proof::WriteProof;

/// A compaction that ends while a request waits leaves its proof on the old file, so it is made again.
const TRIES: usize = 3;

/// A connection whose request has been answered.
pub(super) struct Connection(UnixStream);

/// Returns the answer, and when the request was first made if this was a repeat. `None` means that no
/// process takes requests for the store.
pub(super) fn ask(
    path: &Path,
    request: &Request,
    user_name: &str,
) -> Result<Option<(Answer, Option<Timestamp>, Connection)>, ControlError> {
    let unusable = |error: io::Error| Error::from(error).opening(path);
    let volume = FileVolume::new(path).map_err(unusable)?;
    let address = Address::of(volume.path()).map_err(unusable)?;
    for _ in 0..TRIES {
        let (user_name, request) = (user_name.to_owned(), request.clone());
        let asking = wire::encode(&Asking { nonce: random()?, user_name, request })?;
        let _until_answered = WriteProof::new(volume.path(), &asking).map_err(unusable)?;
        let Some(mut stream) = address.connect().map_err(unusable)? else { return Ok(None) };
        // The store may answer with an error before it has read all, and that says more than this one.
        let _see_the_reply = stream.write_all(&asking);
        match read_reply(&mut stream)? {
            Replying::Answer(answer, first) => {
                return Ok(Some((answer, first, Connection(stream))));
            }
            Replying::NotFound(what) => return Err(ControlError::NotFound(what)),
            Replying::Failed(why) => return Err(ControlError::Failed(why)),
            Replying::Unproven => {}
        }
    }
    Err(ControlError::Failed(
        "the program that listens beside this store has another file open".into(),
    ))
}

fn read_reply(stream: &mut UnixStream) -> Result<Replying, ControlError> {
    let mut bytes = Vec::new();
    loop {
        if let Some(reply) = wire::decode(&bytes)? {
            return Ok(reply);
        }
        let start = bytes.len();
        bytes.resize(start + wire::missing_bytes(&bytes)?, 0);
        stream.read_exact(&mut bytes[start..]).map_err(|_| ControlError::Unanswered)?;
    }
}

impl Connection {
    /// Waits until the other end has recorded that, or has ended.
    pub fn acknowledge(mut self) {
        let _then_a_repeat_is_answered_again =
            self.0.write_all(&[1]).and_then(|()| self.0.read(&mut [0]));
    }
}
