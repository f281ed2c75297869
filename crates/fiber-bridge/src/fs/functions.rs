//! The free functions take a path, and do the whole of one operation on it.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::path::{Path, PathBuf};

use futures::{AsyncReadExt, AsyncWriteExt};

use super::path::{is_stream, kind_of, look_up, look_up_name, run_slow};
use super::{DirBuilder, File, ReadDir};
use crate::context::block_on_io;
use crate::io::{block_on_write, offload};

/// Defines blocking calls, each with its future. In `$body`, the generic arguments are references.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $twin:ident<$($generic:ident: $target:ty),*>($($argument:ident: $kind:ident),* $(; $plain:ident: $plain_kind:ty)?)
            -> $output:ty, by $wait:ident $body:block
    )*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<$($generic: AsRef<$target>),*>($($argument: $kind),* $(, $plain: $plain_kind)?) -> io::Result<$output> {
            $wait($twin($($argument),* $(, $plain)?))
        }

        #[doc = concat!("The future of [`", stringify!($name), "()`].")]
        pub async fn $twin<$($generic: AsRef<$target>),*>($($argument: $kind),* $(, $plain: $plain_kind)?) -> io::Result<$output> {
            $(let $argument = $argument.as_ref();)*
            $body
        }
    )*};
}

/// Waits for a call that cleanup may need.
#[track_caller]
fn with_grace<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    block_on_write(None, future)
}

/// Makes a call that changes nothing, on the pool.
async fn query<T: Send + 'static>(
    path: &Path,
    call: fn(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let path = path.to_owned();
    offload(move || call(path)).await
}

operations! {
    /// Reads a whole file.
    fn read, read_async<P: Path>(path: P) -> Vec<u8>, by block_on_io {
        // A thread that read a pipe for a caller who has left would take another's bytes.
        let read = |path: PathBuf| (!kind_of(&path).is_some_and(is_stream)).then(|| fs::read(path)).transpose();
        if let Some(bytes) = query(path, read).await? {
            return Ok(bytes);
        }
        let mut bytes = Vec::new();
        File::open_async(path).await?.read_to_end(&mut bytes).await?;
        Ok(bytes)
    }

    /// Reads a whole file of UTF-8.
    fn read_to_string, read_to_string_async<P: Path>(path: P) -> String, by block_on_io {
        // The second try is for std's own error.
        String::from_utf8(read_async(path).await?).or_else(|error| io::read_to_string(error.as_bytes()))
    }

    /// Creates a file, or replaces its contents.
    fn write, write_async<P: Path, C: [u8]>(path: P, contents: C) -> (), by with_grace {
        if look_up(path).await.is_some_and(is_stream) {
            return File::create_async(path).await?.write_all(contents).await;
        }
        fs::write(path, contents)
    }

    /// Copies a file's contents and permissions, and returns its length.
    ///
    /// The whole copy happens inside one poll of its future. Await a large one under
    /// [`fiber::run`](crate::fiber::run) if the executor has only one thread.
    fn copy, copy_async<P: Path, Q: Path>(from: P, to: Q) -> u64, by with_grace {
        if look_up(from).await.is_some_and(|kind| !kind.is_file()) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the source is not a regular file"));
        }
        if look_up(to).await.is_some_and(is_stream) {
            let source = File::open_async(from).await?;
            return futures::io::copy(source, &mut File::create_async(to).await?).await;
        }
        run_slow(|| fs::copy(from, to))
    }

    /// Renames a file or directory, replacing `to` if it exists.
    fn rename, rename_async<P: Path, Q: Path>(from: P, to: Q) -> (), by with_grace {
        look_up_name(from).await;
        look_up_name(to).await;
        fs::rename(from, to)
    }

    /// Gives a file another name.
    fn hard_link, hard_link_async<P: Path, Q: Path>(original: P, link: Q) -> (), by with_grace {
        look_up_name(original).await;
        look_up_name(link).await;
        fs::hard_link(original, link)
    }

    /// Makes a symbolic link.
    fn symlink, symlink_async<P: Path, Q: Path>(original: P, link: Q) -> (), by with_grace {
        look_up_name(link).await;
        std::os::unix::fs::symlink(original, link)
    }

    /// Says where a symbolic link points.
    fn read_link, read_link_async<P: Path>(path: P) -> PathBuf, by with_grace {
        query(path, fs::read_link).await
    }

    /// Makes a path absolute, with no links, `.` or `..` in it.
    fn canonicalize, canonicalize_async<P: Path>(path: P) -> PathBuf, by with_grace {
        query(path, fs::canonicalize).await
    }

    /// Says whether a path leads to something.
    fn exists, exists_async<P: Path>(path: P) -> bool, by with_grace {
        query(path, fs::exists).await
    }

    /// Describes what a path leads to.
    fn metadata, metadata_async<P: Path>(path: P) -> Metadata, by with_grace {
        query(path, fs::metadata).await
    }

    /// [`metadata`] that describes a symbolic link itself.
    fn symlink_metadata, symlink_metadata_async<P: Path>(path: P) -> Metadata, by with_grace {
        query(path, fs::symlink_metadata).await
    }

    /// Changes the permissions of what a path leads to.
    fn set_permissions, set_permissions_async<P: Path>(path: P; permissions: Permissions) -> (), by with_grace {
        look_up(path).await;
        fs::set_permissions(path, permissions)
    }

    /// Removes a file.
    fn remove_file, remove_file_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        fs::remove_file(path)
    }

    /// Makes a directory.
    fn create_dir, create_dir_async<P: Path>(path: P) -> (), by with_grace {
        DirBuilder::new().create_async(path).await
    }

    /// Makes a directory, and those of its parents that are missing.
    fn create_dir_all, create_dir_all_async<P: Path>(path: P) -> (), by with_grace {
        DirBuilder::new().recursive(true).create_async(path).await
    }

    /// Lists a directory.
    fn read_dir, read_dir_async<P: Path>(path: P) -> ReadDir, by with_grace {
        query(path, ReadDir::open).await
    }

    /// Removes an empty directory.
    fn remove_dir, remove_dir_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        fs::remove_dir(path)
    }

    /// Removes a directory and all that it holds, without following links. Like [`copy()`], it
    /// happens inside one poll of its future.
    fn remove_dir_all, remove_dir_all_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        run_slow(|| fs::remove_dir_all(path))
    }
}
