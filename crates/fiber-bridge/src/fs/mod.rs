//! [`std::fs`] on the blocking pool, so that a slow disk holds up no worker.
//!
//! ```
//! use fiber_bridge::fs;
//!
//! let path = std::env::temp_dir().join(format!("example-{}.txt", std::process::id()));
//! fs::write(&path, "hello")?;
//! assert_eq!(fs::read_to_string(&path)?, "hello");
//! fs::remove_file(path)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each call is one trip to the pool. For many small ones, call `std::fs` inside one
//! [`fiber::unblock`](crate::fiber::unblock).
//!
//! # Errors
//!
//! Beside std's, a blocking call gives `ECANCELED` if its job is cancelled or an enclosing
//! [`fiber::timeout`](crate::fiber::timeout) has passed.
//!
//! # Cancel safety
//!
//! A job on the pool owns its buffers, so a cancelled caller does not wait for it. A call that
//! has started there runs to its end. [`File`] says what that means for reads and writes.

#![forbid(unsafe_code)]

/// Defines calls that run on the pool, each with its future. `$own` makes an argument owned.
macro_rules! on_pool {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $twin:ident $(<$($generic:ident: $bound:path),*>)? ($($argument:ident: $kind:ty => $own:path),*) -> $output:ty = $call:path;
    )*) => {$(
        $(#[$doc])*
        pub fn $name $(<$($generic: $bound),*>)? ($($argument: $kind),*) -> io::Result<$output> {
            block_on_io($twin($($argument),*))
        }

        #[doc = concat!("The future of [`", stringify!($name), "()`].")]
        pub async fn $twin $(<$($generic: $bound),*>)? ($($argument: $kind),*) -> io::Result<$output> {
            $(let $argument = $own($argument);)*
            offload(move || $call($($argument),*)).await
        }
    )*};
}

mod dir;
mod file;
mod open;
mod turn;

use std::convert::identity;
use std::path::{Path, PathBuf};
use std::{fs, io};

#[doc(no_inline)]
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};

pub use dir::{DirEntry, ReadDir};
pub use file::File;
pub use open::OpenOptions;

use crate::context::block_on_io;
use crate::io::offload;

fn owned(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().into()
}

fn copied(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    bytes.as_ref().into()
}

on_pool! {
    /// Reads a whole file.
    fn read, read_async<P: AsRef<Path>>(path: P => owned) -> Vec<u8> = fs::read;
    /// Reads a whole file of UTF-8.
    fn read_to_string, read_to_string_async<P: AsRef<Path>>(path: P => owned) -> String = fs::read_to_string;
    /// Creates a file, or replaces its contents.
    fn write, write_async<P: AsRef<Path>, C: AsRef<[u8]>>(path: P => owned, contents: C => copied) -> () = fs::write;
    /// Copies a file's contents and permissions, and returns its length.
    fn copy, copy_async<P: AsRef<Path>, Q: AsRef<Path>>(from: P => owned, to: Q => owned) -> u64 = fs::copy;
    /// Renames a file or directory, replacing `to` if it exists.
    fn rename, rename_async<P: AsRef<Path>, Q: AsRef<Path>>(from: P => owned, to: Q => owned) -> () = fs::rename;
    /// Gives a file another name.
    fn hard_link, hard_link_async<P: AsRef<Path>, Q: AsRef<Path>>(original: P => owned, link: Q => owned) -> () = fs::hard_link;
    /// Makes a symbolic link.
    fn symlink, symlink_async<P: AsRef<Path>, Q: AsRef<Path>>(original: P => owned, link: Q => owned) -> () = std::os::unix::fs::symlink;
    /// Says where a symbolic link points.
    fn read_link, read_link_async<P: AsRef<Path>>(path: P => owned) -> PathBuf = fs::read_link;
    /// Makes a path absolute, with no links, `.` or `..` in it.
    fn canonicalize, canonicalize_async<P: AsRef<Path>>(path: P => owned) -> PathBuf = fs::canonicalize;
    /// Says whether a path leads to something.
    fn exists, exists_async<P: AsRef<Path>>(path: P => owned) -> bool = fs::exists;
    /// Describes what a path leads to.
    fn metadata, metadata_async<P: AsRef<Path>>(path: P => owned) -> Metadata = fs::metadata;
    /// [`metadata`] that describes a symbolic link itself.
    fn symlink_metadata, symlink_metadata_async<P: AsRef<Path>>(path: P => owned) -> Metadata = fs::symlink_metadata;
    /// Changes the permissions of what a path leads to.
    fn set_permissions, set_permissions_async<P: AsRef<Path>>(path: P => owned, permissions: Permissions => identity) -> () = fs::set_permissions;
    /// Removes a file.
    fn remove_file, remove_file_async<P: AsRef<Path>>(path: P => owned) -> () = fs::remove_file;
    /// Makes a directory.
    fn create_dir, create_dir_async<P: AsRef<Path>>(path: P => owned) -> () = fs::create_dir;
    /// Makes a directory, and those of its parents that are missing.
    fn create_dir_all, create_dir_all_async<P: AsRef<Path>>(path: P => owned) -> () = fs::create_dir_all;
    /// Lists a directory.
    fn read_dir, read_dir_async<P: AsRef<Path>>(path: P => owned) -> ReadDir = ReadDir::open;
    /// Removes an empty directory.
    fn remove_dir, remove_dir_async<P: AsRef<Path>>(path: P => owned) -> () = fs::remove_dir;
    /// Removes a directory and all that it holds, without following links.
    fn remove_dir_all, remove_dir_all_async<P: AsRef<Path>>(path: P => owned) -> () = fs::remove_dir_all;
}
