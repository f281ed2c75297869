//! How to open a file.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use super::{File, owned};
use crate::context::block_on_io;
use crate::io::offload;

/// How to open a [`File`], as [`std::fs::OpenOptions`] says it.
///
/// ```
/// let sink = fiber_bridge::fs::OpenOptions::new().append(true).open("/dev/null")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenOptions(fs::OpenOptions);

macro_rules! settings {
    ($($(#[$doc:meta])* fn $name:ident($kind:ty);)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: $kind) -> &mut Self {
            self.0.$name($name);
            self
        }
    )*};
}

impl OpenOptions {
    /// Returns options with everything off.
    pub fn new() -> OpenOptions {
        OpenOptions(fs::OpenOptions::new())
    }

    settings! {
        /// Allows reads.
        fn read(bool);
        /// Allows writes.
        fn write(bool);
        /// Allows writes, and puts each at the end.
        fn append(bool);
        /// Empties a file that exists.
        fn truncate(bool);
        /// Creates the file if it is missing.
        fn create(bool);
        /// Creates the file, and fails if it exists.
        fn create_new(bool);
        /// Sets the permission bits of a new file, before the umask.
        fn mode(u32);
        /// Passes further flags to `open(2)`.
        fn custom_flags(i32);
    }

    /// Opens a file.
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        block_on_io(self.open_async(path))
    }

    /// The future of [`open`](Self::open).
    pub async fn open_async<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let (options, path) = (self.0.clone(), owned(path));
        offload(move || options.open(path)).await.map(File::from)
    }
}

impl Default for OpenOptions {
    fn default() -> Self {
        OpenOptions::new()
    }
}

impl From<fs::OpenOptions> for OpenOptions {
    fn from(options: fs::OpenOptions) -> Self {
        OpenOptions(options)
    }
}
