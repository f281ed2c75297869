//! Directories are made in place, and listed on the blocking pool in batches.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::os::unix::fs::{DirBuilderExt, DirEntryExt};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use super::path::look_up_name;
use crate::io::{block_on_write, offload};

/// The entries that one trip to the pool fetches.
const BATCH: usize = 128;

/// How to make a directory, as [`std::fs::DirBuilder`] says it.
///
/// ```
/// use fiber_bridge::fs::DirBuilder;
/// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
/// # std::fs::create_dir(&dir)?;
///
/// DirBuilder::new().recursive(true).mode(0o700).create(dir.join("keys/private"))?;
/// assert!(dir.join("keys/private").is_dir());
/// # std::fs::remove_dir_all(dir)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct DirBuilder(fs::DirBuilder);

impl DirBuilder {
    /// Returns settings that make one directory, with every permission that the umask allows.
    /// [`DirBuilder`] has an example.
    pub fn new() -> DirBuilder {
        DirBuilder(fs::DirBuilder::new())
    }

    /// Makes missing parents too, and accepts a directory that exists.
    /// [`DirBuilder`] has an example.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        self.0.recursive(recursive);
        self
    }

    /// Sets the permission bits of new directories, before the umask.
    /// [`DirBuilder`] has an example.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.0.mode(mode);
        self
    }

    /// Makes a directory. [`DirBuilder`] has an example.
    #[track_caller]
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        block_on_write(None, self.create_async(path))
    }

    /// The future of [`create`](Self::create).
    pub async fn create_async<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        let path = path.as_ref();
        look_up_name(path).await;
        self.0.create(path)
    }
}

impl Default for DirBuilder {
    fn default() -> Self {
        DirBuilder::new()
    }
}

impl From<fs::DirBuilder> for DirBuilder {
    fn from(builder: fs::DirBuilder) -> Self {
        DirBuilder(builder)
    }
}

/// A directory's entries, as an [`Iterator`] and as a [`Stream`].
///
/// An interruption loses no entry. The iterator gives `ECANCELED` once, and then `None` for as long
/// as its waits fail.
///
/// ```
/// use fiber_bridge::fs::{self, DirEntry};
/// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
/// # std::fs::create_dir(&dir)?;
///
/// fs::write(dir.join("note"), "hello")?;
/// let entry: DirEntry = fs::read_dir(&dir)?.next().unwrap()?;
/// assert_eq!((entry.path(), entry.file_name()), (dir.join("note"), "note".into()));
/// assert!(entry.file_type()?.is_file() && entry.metadata()?.len() == 5);
/// # std::fs::remove_dir_all(dir)?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct ReadDir {
    entries: VecDeque<io::Result<DirEntry>>,
    /// Fetches the next batch, once it is polled.
    rest: Option<BoxFuture<'static, io::Result<ReadDir>>>,
    was_interrupted: bool,
}

impl ReadDir {
    /// It blocks.
    pub(super) fn open(path: PathBuf) -> io::Result<ReadDir> {
        fs::read_dir(path).map(ReadDir::fetch)
    }

    fn fetch(mut dir: fs::ReadDir) -> ReadDir {
        let entries: VecDeque<_> =
            dir.by_ref().take(BATCH).map(|entry| entry.map(DirEntry::new)).collect();
        let rest = (entries.len() == BATCH).then(|| offload(|| Ok(ReadDir::fetch(dir))).boxed());
        ReadDir { entries, rest, was_interrupted: false }
    }
}

impl Stream for ReadDir {
    type Item = io::Result<DirEntry>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if let Some(rest) = this.rest.as_mut().filter(|_| this.entries.is_empty()) {
            let fetched = ready!(rest.poll_unpin(cx));
            this.rest = None;
            *this = fetched?;
        }
        Poll::Ready(this.entries.pop_front())
    }
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.entries.is_empty() || self.rest.is_none() {
            return self.entries.pop_front();
        }
        block_on_write(None, StreamExt::next(self).map(Ok)).unwrap_or_else(|cancelled| {
            // Cancellation lasts, so a loop that skips errors would otherwise never end.
            (!mem::replace(&mut self.was_interrupted, true)).then_some(Err(cancelled))
        })
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadDir").finish_non_exhaustive()
    }
}

/// One entry of a directory, as [`std::fs::DirEntry`] is. [`ReadDir`] has an example.
pub struct DirEntry {
    std: Arc<fs::DirEntry>,
    /// Asked for on the pool, because some file systems need a system call for it.
    file_type: Option<FileType>,
}

impl DirEntry {
    fn new(std: fs::DirEntry) -> DirEntry {
        DirEntry { file_type: std.file_type().ok(), std: Arc::new(std) }
    }

    /// The directory's path joined with the entry's name. [`ReadDir`] has an example.
    pub fn path(&self) -> PathBuf {
        self.std.path()
    }

    /// The entry's name. [`ReadDir`] has an example.
    pub fn file_name(&self) -> OsString {
        self.std.file_name()
    }

    /// What the entry is, without following a link. This seldom has to wait.
    /// [`ReadDir`] has an example.
    pub fn file_type(&self) -> io::Result<FileType> {
        self.file_type.map_or_else(|| block_on_write(None, self.file_type_async()), Ok)
    }

    /// The future of [`file_type`](Self::file_type).
    pub async fn file_type_async(&self) -> io::Result<FileType> {
        match self.file_type {
            Some(known) => Ok(known),
            None => Ok(self.metadata_async().await?.file_type()),
        }
    }

    /// Describes the entry, without following a link. [`ReadDir`] has an example.
    pub fn metadata(&self) -> io::Result<Metadata> {
        block_on_write(None, self.metadata_async())
    }

    /// The future of [`metadata`](Self::metadata).
    pub async fn metadata_async(&self) -> io::Result<Metadata> {
        let entry = self.std.clone();
        offload(move || entry.metadata()).await
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.std.ino()
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.std.fmt(f)
    }
}
