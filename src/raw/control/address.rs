//! Where a store's socket is.
//!
//! It is a hidden file beside the store, so whoever can reach the directory can reach the socket, also
//! through a bind mount. A directory that cannot hold one, as on FAT, gets a name in Linux's abstract
//! namespace instead, which reaches as far as the network namespace does.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::fs::{Mode, OFlags};
use twox_hash::XxHash3_64;

/// The mode of a directory in which users cannot replace one another's files.
const STICKY: u32 = 0o1000;

pub(super) struct Address {
    store: PathBuf,
    directory: File,
    /// The socket's file.
    path: PathBuf,
}

/// The socket's file while it is bound. Dropping this removes it, unless another has taken its name.
pub(super) struct SocketFile(PathBuf, u64);

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.0.symlink_metadata().is_ok_and(|file| file.ino() == self.1) {
            let _replaced_at_the_next_open = fs::remove_file(&self.0);
        }
    }
}

impl Address {
    /// `store` must have its links resolved.
    pub fn of(store: &Path) -> io::Result<Self> {
        let mut name = OsString::from(".");
        name.extend([store.file_name().unwrap_or_default(), ".sock".as_ref()]);
        let directory = open_as_path(store.parent().unwrap_or(store))?;
        Ok(Self { store: store.to_owned(), directory, path: store.with_file_name(name) })
    }

    /// The caller must have the store open for writing, so that a socket which is there is a dead one.
    pub fn listen(&self) -> io::Result<(UnixListener, Option<SocketFile>)> {
        match self.listen_in_directory() {
            Ok((socket, file)) => Ok((socket, Some(file))),
            Err(_) => Ok((UnixListener::bind_addr(&self.in_abstract()?)?, None)),
        }
    }

    fn listen_in_directory(&self) -> io::Result<(UnixListener, SocketFile)> {
        if self.path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
            fs::remove_file(&self.path)?;
        }
        let socket = UnixListener::bind_addr(&self.in_directory()?)?;
        // Anybody may connect, since it is a request's proof that admits it. The mode is set through a
        // descriptor, so that no link which takes the socket's name can lead to another file.
        let file = open_as_path(&self.path)?;
        let found = file.metadata()?;
        if found.file_type().is_socket() {
            let _only_for_its_owner =
                fs::set_permissions(path_of(&file), Permissions::from_mode(0o666));
        }
        Ok((socket, SocketFile(self.path.clone(), found.ino())))
    }

    /// `None` if nothing listens that can be the store's writer.
    pub fn connect(&self) -> io::Result<Option<UnixStream>> {
        let trusted = [0, nix::unistd::geteuid().as_raw(), self.store.metadata()?.uid()];
        let is_trusted =
            |stream: &UnixStream| user_of(stream).is_ok_and(|it| trusted.contains(&it));
        // Whoever could make the socket could have replaced the store too, unless the directory is sticky.
        let is_shared = self.directory.metadata()?.mode() & STICKY != 0;
        let connect =
            |address: io::Result<SocketAddr>| UnixStream::connect_addr(&address.ok()?).ok();
        Ok(connect(self.in_directory())
            .filter(|stream| !is_shared || is_trusted(stream))
            .or_else(|| connect(self.in_abstract()).filter(is_trusted)))
    }

    /// An address has about 100 bytes at most, so a longer path starts from the open directory.
    fn in_directory(&self) -> io::Result<SocketAddr> {
        let name = self.path.file_name().unwrap_or_default();
        SocketAddr::from_pathname(&self.path)
            .or_else(|_| SocketAddr::from_pathname(path_of(&self.directory).join(name)))
    }

    fn in_abstract(&self) -> io::Result<SocketAddr> {
        let (directory, name) =
            (self.directory.metadata()?, self.store.file_name().unwrap_or_default());
        let name = XxHash3_64::oneshot(name.as_encoded_bytes());
        let (device, inode) = (directory.dev(), directory.ino());
        SocketAddr::from_abstract_name(format!("counterfoil-{device:x}-{inode:x}-{name:x}"))
    }
}

/// The user id of the process at the other end.
pub(super) fn user_of(stream: &UnixStream) -> io::Result<u32> {
    Ok(getsockopt(stream, PeerCredentials)?.uid())
}

fn open_as_path(path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
