//! Listing a directory.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use crate::context::{block_on_io, try_block_on};
use crate::io::offload;

/// The entries that one trip to the pool fetches.
const BATCH: usize = 128;

/// A directory's entries, as an [`Iterator`] and as a [`Stream`].
///
/// The iterator ends after it has given `ECANCELED`.
///
/// ```
/// for entry in fiber_bridge::fs::read_dir("/")? {
///     println!("{}", entry?.path().display());
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct ReadDir {
    entries: VecDeque<io::Result<DirEntry>>,
    /// Fetches the next batch, once it is polled.
    rest: Option<BoxFuture<'static, io::Result<ReadDir>>>,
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
        ReadDir { entries, rest }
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
        if self.entries.is_empty() && self.rest.is_none() {
            return None;
        }
        try_block_on(StreamExt::next(self)).unwrap_or_else(|cancelled| {
            // Cancellation lasts, so a loop that skips errors would otherwise never end.
            *self = ReadDir { entries: VecDeque::new(), rest: None };
            Some(Err(cancelled.into()))
        })
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadDir").finish_non_exhaustive()
    }
}

/// One entry of a directory, as [`std::fs::DirEntry`] is.
#[derive(Debug)]
pub struct DirEntry {
    std: Arc<fs::DirEntry>,
    /// Asked for on the pool, because some file systems need a system call for it.
    file_type: Option<FileType>,
}

impl DirEntry {
    fn new(std: fs::DirEntry) -> DirEntry {
        DirEntry { file_type: std.file_type().ok(), std: Arc::new(std) }
    }

    /// The directory's path joined with the entry's name.
    pub fn path(&self) -> PathBuf {
        self.std.path()
    }

    /// The entry's name.
    pub fn file_name(&self) -> OsString {
        self.std.file_name()
    }

    /// What the entry is, without following a link. This seldom has to wait.
    pub fn file_type(&self) -> io::Result<FileType> {
        self.file_type.map_or_else(|| block_on_io(self.file_type_async()), Ok)
    }

    /// The future of [`file_type`](Self::file_type).
    pub async fn file_type_async(&self) -> io::Result<FileType> {
        match self.file_type {
            Some(known) => Ok(known),
            None => Ok(self.metadata_async().await?.file_type()),
        }
    }

    /// Describes the entry, without following a link.
    pub fn metadata(&self) -> io::Result<Metadata> {
        block_on_io(self.metadata_async())
    }

    /// The future of [`metadata`](Self::metadata).
    pub async fn metadata_async(&self) -> io::Result<Metadata> {
        let entry = self.std.clone();
        offload(move || entry.metadata()).await
    }
}
