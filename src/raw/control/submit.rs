//! Has a request carried out: in this process if it can open the store, and otherwise in the one that has.

use std::fmt;
use std::path::Path;

use super::recording::{self, Served};
use super::request::{Answer, ControlError, Request};
use crate::clock::Timestamp;
use crate::error::Result;
use crate::raw::options::Options;
use crate::raw::store::Store;

/// A request that is done, and durable.
///
/// [Acknowledge](Self::acknowledge) it once its answer has reached whoever asked. Until then, for up to an
/// hour and unless another request comes between, the same request from the same user gets this answer
/// again and changes nothing.
#[must_use = "until it is acknowledged, the same request only gets this answer again"]
pub struct Submitted {
    /// What it has done.
    pub answer: Answer,
    /// When it was first made, if this was such a repeat.
    pub first_asked_at: Option<Timestamp>,
    server: Server,
}

enum Server {
    Here(Store, Box<Served>),
    #[cfg(target_os = "linux")]
    Elsewhere(super::client::Connection),
}

/// Carries `request` out on the store at `path`, and waits for as long as that takes.
///
/// `options` are used if no process has the store open. `user_name` is recorded beside the user's id.
///
/// # Errors
///
/// See [`ControlError`]. A user who may not write the file is [refused](crate::FileProblem::Io).
pub fn submit(
    path: &Path,
    options: &Options,
    request: &Request,
    user_name: &str,
) -> Result<Submitted, ControlError> {
    let store = match Store::open(path, &options.clone().control_socket(false)) {
        #[cfg(target_os = "linux")]
        Err(locked @ crate::Error::UnusableFile { reason: crate::FileProblem::Locked, .. }) => {
            let (answer, first_asked_at, connection) =
                super::client::ask(path, request, user_name)?.ok_or(locked)?;
            return Ok(Submitted { answer, first_asked_at, server: Server::Elsewhere(connection) });
        }
        opened => opened?,
    };
    #[cfg(target_os = "linux")]
    let user_id = Some(nix::unistd::geteuid().as_raw());
    #[cfg(not(target_os = "linux"))]
    let user_id = None;
    let served = recording::serve(&store, request, (user_id, user_name))?;
    let (answer, first_asked_at) = (served.answer.clone(), served.first_asked_at);
    Ok(Submitted { answer, first_asked_at, server: Server::Here(store, Box::new(served)) })
}

impl Submitted {
    /// The store, if this process has opened it.
    #[must_use]
    pub fn store(&self) -> Option<&Store> {
        match &self.server {
            Server::Here(store, _) => Some(store),
            #[cfg(target_os = "linux")]
            Server::Elsewhere(_) => None,
        }
    }

    /// Records that the answer has been seen, and closes the store if this process has opened it.
    ///
    /// # Errors
    ///
    /// As [`Store::close`](crate::Store::close). The change is durable all the same.
    pub fn acknowledge(self) -> Result<()> {
        match self.server {
            Server::Here(store, served) => served.acknowledge(&store).and(store.close()),
            #[cfg(target_os = "linux")]
            Server::Elsewhere(connection) => {
                connection.acknowledge();
                Ok(())
            }
        }
    }
}

impl fmt::Debug for Submitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submitted").field("answer", &self.answer).finish_non_exhaustive()
    }
}
