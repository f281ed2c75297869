//! An open file.

use std::fmt;
use std::fs::{self, FileTimes, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::SystemTime;

use super::disk::Fetcher;
use super::sync::Syncs;
use crate::context::budget;
use crate::context::{Cancelled, block_on_io};
use crate::driver::Source;
use crate::io::{Stream, block_on_write, offload, retry_by_clock};

/// An open file, as [`std::fs::File`] is.
///
/// It and references to it implement [`Read`](io::Read), [`Write`](io::Write), [`Seek`](io::Seek)
/// and their twins in [`futures::io`]. Nothing is buffered: bytes that a write has reported are with
/// the kernel.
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
/// A read or write that gives `ECANCELED`, or whose future is dropped, has moved no bytes. A write
/// to a regular file happens inside its call or its poll, and a cancellation waits for it.
pub struct File {
    // It comes first, so that it is dropped while the descriptor is still open.
    pub(super) source: Source,
    /// Jobs on the pool share it while they run.
    pub(super) std: Arc<fs::File>,
    /// Whether it is a regular file, a directory or a block device, and so waits for no peer.
    pub(super) is_stored: bool,
    /// `None` if the kernel would not describe the file.
    pub(super) stream: Option<Stream>,
    pub(super) fetcher: Arc<Fetcher>,
    /// Clones share them, as they share the kernel's report of a failure.
    syncs: Arc<Syncs>,
}

// A panic leaves nothing half done that a later call could see.
impl UnwindSafe for File {}
impl RefUnwindSafe for File {}

/// Defines the blocking forms of methods, each with its future.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident, $twin:ident(&$this:ident $(, $argument:ident: $kind:ty)*) -> $output:ty = $future:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self $(, $argument: $kind)*) -> io::Result<$output> {
            block_on_write(None, self.$twin($($argument),*))
        }

        #[doc = concat!("The future of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        pub async fn $twin(&$this $(, $argument: $kind)*) -> io::Result<$output> {
            $future.await
        }
    )*};
}

impl File {
    /// Takes over one of std's files.
    pub fn from_std(file: fs::File) -> File {
        let metadata = file.metadata().ok();
        let is_stored = metadata
            .as_ref()
            .map(Metadata::file_type)
            .is_none_or(|kind| kind.is_file() || kind.is_dir() || kind.is_block_device());
        File {
            source: Source::new(file.as_raw_fd()),
            is_stored,
            stream: metadata.map(|metadata| Stream::new(&file, &metadata)),
            std: Arc::new(file),
            fetcher: Arc::default(),
            syncs: Arc::default(),
        }
    }

    /// Gives std's file. It waits only if the pool is still busy with a call that was given up.
    #[track_caller]
    pub fn into_std(self) -> io::Result<fs::File> {
        Arc::try_unwrap(self.into_shared()).or_else(|file| block_on_write(None, unshare(file)))
    }

    /// The future of [`into_std`](Self::into_std).
    pub async fn into_std_async(self) -> io::Result<fs::File> {
        unshare(self.into_shared()).await
    }

    fn into_shared(self) -> Arc<fs::File> {
        self.std
    }

    /// Makes another handle to this file, with a descriptor of its own and the same position.
    pub fn try_clone(&self) -> io::Result<File> {
        Ok(File { syncs: self.syncs.clone(), ..File::from_std(self.std.try_clone()?) })
    }

    operations! {
        /// Describes the file.
        fn metadata, metadata_async(&self) -> Metadata = {
            let file = Arc::downgrade(&self.std);
            offload(move || file.upgrade().ok_or(Cancelled)?.metadata())
        };
        /// Waits until the contents and the metadata are on the disk. If it is interrupted and
        /// then fails, the next sync reports that.
        fn sync_all, sync_all_async(&self) -> () = self.syncs.run(&self.std, fs::File::sync_all);
        /// [`sync_all`](Self::sync_all) for the contents alone.
        fn sync_data, sync_data_async(&self) -> () = self.syncs.run(&self.std, fs::File::sync_data);
        /// Cuts the file, or extends it with zeros.
        fn set_len, set_len_async(&self, size: u64) -> () = self.in_place(|file| file.set_len(size));
        /// Changes the file's permissions.
        fn set_permissions, set_permissions_async(&self, permissions: Permissions) -> () =
            self.in_place(|file| file.set_permissions(permissions));
        /// Changes the file's times.
        fn set_times, set_times_async(&self, times: FileTimes) -> () =
            self.in_place(|file| file.set_times(times));
        /// Changes the file's time of modification.
        fn set_modified, set_modified_async(&self, time: SystemTime) -> () =
            self.in_place(|file| file.set_modified(time));
    }

    /// Gives up the file's lock. No cancellation keeps it from that.
    pub fn unlock(&self) -> io::Result<()> {
        self.std.unlock()
    }

    /// The future of [`unlock`](Self::unlock).
    pub async fn unlock_async(&self) -> io::Result<()> {
        self.in_place(fs::File::unlock).await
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

    /// Makes a call inside one poll, so that it has either happened or not when the future is dropped.
    pub(super) async fn in_place<T>(&self, call: impl FnOnce(&fs::File) -> T) -> T {
        budget::consume().await;
        call(&self.std)
    }
}

/// Waits until no job on the pool has the file.
async fn unshare(file: Arc<fs::File>) -> io::Result<fs::File> {
    let mut shared = Some(file);
    retry_by_clock(None, || {
        Arc::try_unwrap(shared.take().expect("a failed try puts it back")).map_err(|file| {
            shared = Some(file);
            ErrorKind::WouldBlock.into()
        })
    })
    .await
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
