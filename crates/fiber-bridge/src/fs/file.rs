//! An open file.

use std::fmt;
use std::fs::{self, FileTimes, Metadata, Permissions, TryLockError};
use std::future::poll_fn;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use futures::io::{AsyncRead, AsyncSeek, AsyncWrite};

use super::OpenOptions;
use super::turn::{Turn, Turns};
use crate::context::{block_on_io, try_block_on};
use crate::io::{offload, retry_by_clock, start_on_pool};

/// The most that one read or write copies.
const MAX_TRANSFER: usize = 2 << 20;

/// An open file, as [`std::fs::File`] is. Calls on it take effect one at a time.
///
/// It and references to it implement [`Read`], [`Write`], [`Seek`] and their twins in
/// [`futures::io`]. Each read or write is a trip to the pool, so buffer small ones.
///
/// ```
/// use std::io::Read;
/// use fiber_bridge::fs::File;
///
/// let mut key = [0; 32];
/// File::open("/dev/urandom")?.read_exact(&mut key)?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// What an interrupted read has fetched is kept for the next. A write that gives `ECANCELED` has
/// written nothing. One that is interrupted later, or made with `poll_write`, is accepted and goes
/// on in the background, even if the file is dropped. If it fails, the next write, flush or sync
/// says so.
pub struct File {
    std: Arc<fs::File>,
    turns: Arc<Turns>,
}

/// Defines methods of std's file that run on the pool, each with its future.
macro_rules! in_turn {
    ($($(#[$doc:meta])* fn $name:ident, $twin:ident($($argument:ident: $kind:ty),*) -> $output:ty $(, after $first:ident)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self $(, $argument: $kind)*) -> io::Result<$output> {
            block_on_io(self.$twin($($argument),*))
        }

        #[doc = concat!("The future of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub async fn $twin(&self $(, $argument: $kind)*) -> io::Result<$output> {
            self.in_turn(move |turn| {
                $(turn.$first()?;)?
                turn.file.$name($($argument),*)
            })
            .await
        }
    )*};
}

impl File {
    /// Opens a file to read it.
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_io(File::open_async(path))
    }

    /// The future of [`open`](Self::open).
    pub async fn open_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().read(true).open_async(path).await
    }

    /// Opens a file to write it. It is created or emptied.
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_io(File::create_async(path))
    }

    /// The future of [`create`](Self::create).
    pub async fn create_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().write(true).create(true).truncate(true).open_async(path).await
    }

    /// Creates a file to read and write it, and fails if it exists.
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<File> {
        block_on_io(File::create_new_async(path))
    }

    /// The future of [`create_new`](Self::create_new).
    pub async fn create_new_async<P: AsRef<Path>>(path: P) -> io::Result<File> {
        File::options().read(true).write(true).create_new(true).open_async(path).await
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Takes over one of std's files.
    pub fn from_std(file: fs::File) -> File {
        File { std: Arc::new(file), turns: Arc::default() }
    }

    /// Waits for the calls that are under way, and gives std's file.
    pub fn into_std(self) -> io::Result<fs::File> {
        block_on_io(self.into_std_async())
    }

    /// The future of [`into_std`](Self::into_std).
    pub async fn into_std_async(self) -> io::Result<fs::File> {
        let mut turn = self.turn().await;
        turn.check_writes()?;
        turn.unread()?;
        drop(turn);
        Ok(Arc::into_inner(self.std).expect("only a turn shares the file"))
    }

    /// Makes another handle to this file, with a descriptor of its own and the same position.
    pub fn try_clone(&self) -> io::Result<File> {
        Ok(File { std: Arc::new(self.std.try_clone()?), turns: self.turns.clone() })
    }

    in_turn! {
        /// Describes the file.
        fn metadata, metadata_async() -> Metadata;
        /// Waits until the contents and the metadata are on the disk.
        fn sync_all, sync_all_async() -> (), after check_writes;
        /// Waits until the contents are on the disk.
        fn sync_data, sync_data_async() -> (), after check_writes;
        /// Cuts the file, or extends it with zeros.
        fn set_len, set_len_async(size: u64) -> (), after unread;
        /// Changes the file's permissions.
        fn set_permissions, set_permissions_async(permissions: Permissions) -> ();
        /// Changes the file's times.
        fn set_times, set_times_async(times: FileTimes) -> ();
        /// Changes the file's time of modification.
        fn set_modified, set_modified_async(time: SystemTime) -> ();
        /// Gives up the file's lock.
        fn unlock, unlock_async() -> ();
    }

    /// Waits for the file's exclusive `flock`. It asks again every few milliseconds, so that it
    /// holds no thread and can be cancelled.
    pub fn lock(&self) -> io::Result<()> {
        block_on_io(self.lock_async())
    }

    /// The future of [`lock`](Self::lock).
    pub async fn lock_async(&self) -> io::Result<()> {
        retry_by_clock(None, || Ok(self.try_lock()?)).await
    }

    /// [`lock`](Self::lock) for a lock that others may share.
    pub fn lock_shared(&self) -> io::Result<()> {
        block_on_io(self.lock_shared_async())
    }

    /// The future of [`lock_shared`](Self::lock_shared).
    pub async fn lock_shared_async(&self) -> io::Result<()> {
        retry_by_clock(None, || Ok(self.try_lock_shared()?)).await
    }

    /// Takes the exclusive lock if it is free.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.std.try_lock()
    }

    /// Takes a shared lock if nobody has the exclusive one.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.std.try_lock_shared()
    }

    /// The future of [`Read::read`].
    pub async fn read_async(&self, buf: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_take(cx, buf)).await
    }

    /// The future of [`Write::write`].
    pub async fn write_async(&self, buf: &[u8]) -> io::Result<usize> {
        let count = poll_fn(|cx| self.poll_accept(cx, buf)).await?;
        self.turn().await.check_writes().map(|()| count)
    }

    /// The future of [`FileExt::read_at`].
    pub async fn read_at_async(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut bytes = vec![0; buf.len().min(MAX_TRANSFER)];
        let (count, bytes) =
            self.in_turn(move |turn| Ok((turn.file.read_at(&mut bytes, offset)?, bytes))).await?;
        buf[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }

    /// The future of [`FileExt::write_at`]. If either is interrupted, the write may still happen.
    pub async fn write_at_async(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        let bytes = portion(buf);
        self.in_turn(move |turn| turn.unread().and_then(|()| turn.file.write_at(&bytes, offset)))
            .await
    }

    fn poll_turn(&self, cx: &mut Context<'_>) -> Poll<Turn> {
        self.turns.poll_take(&self.std, cx)
    }

    async fn turn(&self) -> Turn {
        poll_fn(|cx| self.poll_turn(cx)).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Turn) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let mut turn = self.turn().await;
        offload(move || call(&mut turn)).await
    }

    /// Takes what has been read, or starts a read and waits for the turn after it.
    fn poll_take(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let len = buf.len().min(MAX_TRANSFER);
        if len == 0 {
            return Poll::Ready(Ok(0));
        }
        loop {
            let mut turn = ready!(self.poll_turn(cx));
            if let Some(read) = turn.take_read(buf) {
                return Poll::Ready(read);
            }
            let _detached = start_on_pool(move || turn.read(len))?;
        }
    }

    /// Starts a write, and does not wait for it.
    fn poll_accept(&self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let mut turn = ready!(self.poll_turn(cx));
        turn.check_writes()?;
        let bytes = portion(buf);
        let count = bytes.len();
        let _detached = start_on_pool(move || turn.write(&bytes))?;
        Poll::Ready(Ok(count))
    }
}

fn portion(buf: &[u8]) -> Vec<u8> {
    buf[..buf.len().min(MAX_TRANSFER)].to_vec()
}

macro_rules! io_traits {
    ($($file:ty),*) => {$(
        impl Read for $file {
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                block_on_io(self.read_async(buf))
            }
        }

        impl Write for $file {
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                let count = block_on_io(poll_fn(|cx| self.poll_accept(cx, buf)))?;
                // An error would tell the caller to write these bytes again.
                let Ok(mut turn) = try_block_on(self.turn()) else { return Ok(count) };
                turn.check_writes().map(|()| count)
            }

            fn flush(&mut self) -> io::Result<()> {
                try_block_on(self.turn())?.check_writes()
            }
        }

        impl Seek for $file {
            fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
                try_block_on(self.turn())?.seek(position)
            }
        }

        impl AsyncRead for $file {
            fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
                self.poll_take(cx, buf)
            }
        }

        impl AsyncWrite for $file {
            fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
                self.poll_accept(cx, buf)
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.poll_turn(cx).map(|mut turn| turn.check_writes())
            }

            fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.poll_flush(cx)
            }
        }

        impl AsyncSeek for $file {
            fn poll_seek(self: Pin<&mut Self>, cx: &mut Context<'_>, position: SeekFrom) -> Poll<io::Result<u64>> {
                self.poll_turn(cx).map(|turn| turn.seek(position))
            }
        }
    )*};
}

io_traits!(File, &File);

impl FileExt for File {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        block_on_io(self.read_at_async(buf, offset))
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        block_on_io(self.write_at_async(buf, offset))
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> File {
        File::from_std(file)
    }
}

impl From<OwnedFd> for File {
    fn from(fd: OwnedFd) -> File {
        File::from_std(fd.into())
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.std.as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.std.as_raw_fd()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.std.fmt(f)
    }
}
