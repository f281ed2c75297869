//! An open that changes nothing happens on the pool, and one that may change a file in its poll.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use super::File;
use super::path::{is_stream, kind_of, look_up};
use crate::io::{block_on_write, offload, retry_by_clock};
use crate::sys;

/// How to open a [`File`], as [`std::fs::OpenOptions`] says it.
///
/// ```
/// use std::io::Write;
/// use fiber_bridge::fs::{self, OpenOptions};
/// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
/// # std::fs::create_dir(&dir)?;
///
/// let log = dir.join("log");
/// OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&log)?;
/// OpenOptions::new().read(true).append(true).open(&log)?.write_all(b"started")?;
/// assert_eq!(fs::read(&log)?, b"started");
/// assert!(OpenOptions::new().write(true).create_new(true).open(&log).is_err());
/// # std::fs::remove_dir_all(dir)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenOptions {
    std: fs::OpenOptions,
    /// Whether opening may create or empty a file.
    may_change: bool,
    /// `None` if they came with std's options, which do not tell.
    custom_flags: Option<i32>,
}

macro_rules! settings {
    ($($(#[$doc:meta])* fn $name:ident($kind:ty) $(sets $flag:ident)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: $kind) -> &mut Self {
            self.std.$name($name);
            $(self.$flag |= $name;)?
            self
        }
    )*};
}

impl OpenOptions {
    /// Returns options with everything off. [`OpenOptions`] has an example.
    pub fn new() -> OpenOptions {
        OpenOptions { std: fs::OpenOptions::new(), may_change: false, custom_flags: Some(0) }
    }

    settings! {
        /// Allows reads. [`OpenOptions`] has an example.
        fn read(bool);
        /// Allows writes. [`OpenOptions`] has an example.
        fn write(bool);
        /// Allows writes, and puts each at the end. [`OpenOptions`] has an example.
        fn append(bool);
        /// Empties a file that exists. [`OpenOptions`] has an example.
        fn truncate(bool) sets may_change;
        /// Creates the file if it is missing. [`OpenOptions`] has an example.
        fn create(bool) sets may_change;
        /// Creates the file, and fails if it exists. [`OpenOptions`] has an example.
        fn create_new(bool) sets may_change;
        /// Sets the permission bits of a new file, before the umask.
        /// [`OpenOptions`] has an example.
        fn mode(u32);
    }

    /// Passes further flags to `open(2)`.
    ///
    /// ```
    /// use fiber_bridge::fs::File;
    ///
    /// assert!(File::options().read(true).custom_flags(libc::O_DIRECTORY).open("/dev/null").is_err());
    /// ```
    pub fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.std.custom_flags(flags);
        self.may_change |= sys::file::open_may_change(flags);
        self.custom_flags = Some(flags);
        self
    }

    /// Opens a file. If that is interrupted, no file has been created or emptied.
    /// [`OpenOptions`] has an example.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        block_on_write(None, self.open_async(path))
    }

    /// The future of [`open`](Self::open).
    pub async fn open_async<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let path = path.as_ref();
        if self.may_change && !look_up(path).await.is_some_and(is_stream) {
            return self.std.open(path).map(File::from);
        }
        let fifo_flags = self.custom_flags.filter(|&flags| sys::file::open_may_wait(flags));
        let (options, owned) = (self.std.clone(), path.to_owned());
        let opened = offload(move || {
            let is_fifo = |_: &i32| kind_of(&owned).is_some_and(|kind| kind.is_fifo());
            Ok(match fifo_flags.filter(is_fifo) {
                Some(flags) => Err(flags),
                None => Ok(options.open(owned)?.into()),
            })
        });
        match opened.await? {
            Ok(file) => Ok(file),
            Err(flags) => self.open_fifo(path, flags).await.map(File::from),
        }
    }

    /// Waits for a FIFO's other end by the clock. A thread that waited in `open(2)` could not be
    /// called back, and would later take a peer that is meant for somebody else.
    async fn open_fifo(&self, path: &Path, flags: i32) -> io::Result<fs::File> {
        let mut options = self.std.clone();
        options.custom_flags(flags | sys::file::NONBLOCK);
        let fifo = retry_by_clock(None, || match options.open(path) {
            Err(error) if sys::file::lacks_reader(&error) => Err(ErrorKind::WouldBlock.into()),
            opened => opened,
        })
        .await?;
        retry_by_clock(None, || match sys::file::lacks_writer(fifo.as_fd())? {
            true => Err(ErrorKind::WouldBlock.into()),
            false => sys::descriptor::replace_nonblocking(fifo.as_raw_fd(), false),
        })
        .await?;
        Ok(fifo)
    }
}

impl Default for OpenOptions {
    fn default() -> Self {
        OpenOptions::new()
    }
}

impl From<fs::OpenOptions> for OpenOptions {
    fn from(std: fs::OpenOptions) -> Self {
        OpenOptions { std, may_change: true, custom_flags: None }
    }
}

impl File {
    /// Opens a file to read it. [`OpenOptions::custom_flags`] has an example.
    #[track_caller]
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_write(None, File::open_async(path))
    }

    /// The future of [`open`](Self::open).
    pub async fn open_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().read(true).open_async(path).await
    }

    /// Opens a file to write it. It is created or emptied.
    /// [`create_new`](Self::create_new) has an example.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_write(None, File::create_async(path))
    }

    /// The future of [`create`](Self::create).
    pub async fn create_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().write(true).create(true).truncate(true).open_async(path).await
    }

    /// Creates a file to read and write it, and fails if it exists.
    ///
    /// ```
    /// use fiber_bridge::fs::File;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// File::create_new(dir.join("pid"))?;
    /// assert!(File::create_new(dir.join("pid")).is_err());
    /// File::create(dir.join("pid"))?;
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_write(None, File::create_new_async(path))
    }

    /// The future of [`create_new`](Self::create_new).
    pub async fn create_new_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().read(true).write(true).create_new(true).open_async(path).await
    }

    /// The same as [`OpenOptions::new`]. [`OpenOptions::custom_flags`] has an example.
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }
}
