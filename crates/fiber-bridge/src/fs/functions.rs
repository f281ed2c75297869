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
    /// Reads a whole file. [`write()`] has an example.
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

    /// Reads a whole file of UTF-8. [`write()`] has an example.
    fn read_to_string, read_to_string_async<P: Path>(path: P) -> String, by block_on_io {
        // The second try is for std's own error.
        String::from_utf8(read_async(path).await?).or_else(|error| io::read_to_string(error.as_bytes()))
    }

    /// Creates a file, or replaces its contents.
    ///
    /// ```
    /// use fiber_bridge::fs;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// fs::write(dir.join("note"), "hello")?;
    /// assert_eq!(fs::read(dir.join("note"))?, b"hello");
    /// assert_eq!(fs::read_to_string(dir.join("note"))?, "hello");
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    /// [`rename()`] has an example.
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
    ///
    /// ```
    /// use fiber_bridge::fs;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// fs::write(dir.join("draft"), "hello")?;
    /// assert_eq!(fs::copy(dir.join("draft"), dir.join("backup"))?, 5);
    /// fs::rename(dir.join("draft"), dir.join("final"))?;
    /// fs::remove_file(dir.join("backup"))?;
    /// assert_eq!(fs::read_dir(&dir)?.count(), 1);
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    fn rename, rename_async<P: Path, Q: Path>(from: P, to: Q) -> (), by with_grace {
        look_up_name(from).await;
        look_up_name(to).await;
        fs::rename(from, to)
    }

    /// Gives a file another name. [`symlink()`] has an example.
    fn hard_link, hard_link_async<P: Path, Q: Path>(original: P, link: Q) -> (), by with_grace {
        look_up_name(original).await;
        look_up_name(link).await;
        fs::hard_link(original, link)
    }

    /// Makes a symbolic link.
    ///
    /// ```
    /// use fiber_bridge::fs;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// fs::write(dir.join("v1"), "hello")?;
    /// fs::hard_link(dir.join("v1"), dir.join("v2"))?;
    /// fs::symlink("v2", dir.join("latest"))?;
    /// assert_eq!(fs::read_link(dir.join("latest"))?.as_os_str(), "v2");
    /// assert!(fs::canonicalize(dir.join("latest"))?.ends_with("v2"));
    /// assert!(fs::symlink_metadata(dir.join("latest"))?.is_symlink());
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    fn symlink, symlink_async<P: Path, Q: Path>(original: P, link: Q) -> (), by with_grace {
        look_up_name(link).await;
        std::os::unix::fs::symlink(original, link)
    }

    /// Says where a symbolic link points. [`symlink()`] has an example.
    fn read_link, read_link_async<P: Path>(path: P) -> PathBuf, by with_grace {
        query(path, fs::read_link).await
    }

    /// Makes a path absolute, with no links, `.` or `..` in it. [`symlink()`] has an example.
    fn canonicalize, canonicalize_async<P: Path>(path: P) -> PathBuf, by with_grace {
        query(path, fs::canonicalize).await
    }

    /// Says whether a path leads to something. [`create_dir_all()`] has an example.
    fn exists, exists_async<P: Path>(path: P) -> bool, by with_grace {
        query(path, fs::exists).await
    }

    /// Describes what a path leads to. [`set_permissions()`] has an example.
    fn metadata, metadata_async<P: Path>(path: P) -> Metadata, by with_grace {
        query(path, fs::metadata).await
    }

    /// [`metadata`] that describes a symbolic link itself. [`symlink()`] has an example.
    fn symlink_metadata, symlink_metadata_async<P: Path>(path: P) -> Metadata, by with_grace {
        query(path, fs::symlink_metadata).await
    }

    /// Changes the permissions of what a path leads to.
    ///
    /// ```
    /// use std::os::unix::fs::PermissionsExt;
    /// use fiber_bridge::fs::{self, Permissions};
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
    /// assert_eq!(fs::metadata(&dir)?.permissions().mode() & 0o777, 0o700);
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    fn set_permissions, set_permissions_async<P: Path>(path: P; permissions: Permissions) -> (), by with_grace {
        look_up(path).await;
        fs::set_permissions(path, permissions)
    }

    /// Removes a file. [`rename()`] has an example.
    fn remove_file, remove_file_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        fs::remove_file(path)
    }

    /// Makes a directory. [`set_permissions()`] has an example.
    fn create_dir, create_dir_async<P: Path>(path: P) -> (), by with_grace {
        DirBuilder::new().create_async(path).await
    }

    /// Makes a directory, and those of its parents that are missing.
    ///
    /// ```
    /// use fiber_bridge::fs;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// fs::create_dir(dir.join("cache"))?;
    /// fs::create_dir_all(dir.join("cache/images/small"))?;
    /// fs::remove_dir(dir.join("cache/images/small"))?;
    /// fs::remove_dir_all(dir.join("cache"))?;
    /// assert!(!fs::exists(dir.join("cache"))?);
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    fn create_dir_all, create_dir_all_async<P: Path>(path: P) -> (), by with_grace {
        DirBuilder::new().recursive(true).create_async(path).await
    }

    /// Lists a directory. [`rename()`] has an example.
    fn read_dir, read_dir_async<P: Path>(path: P) -> ReadDir, by with_grace {
        query(path, ReadDir::open).await
    }

    /// Removes an empty directory. [`create_dir_all()`] has an example.
    fn remove_dir, remove_dir_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        fs::remove_dir(path)
    }

    /// Removes a directory and all that it holds, without following links. Like [`copy()`], it
    /// happens inside one poll of its future. [`create_dir_all()`] has an example.
    fn remove_dir_all, remove_dir_all_async<P: Path>(path: P) -> (), by with_grace {
        look_up_name(path).await;
        run_slow(|| fs::remove_dir_all(path))
    }
}
