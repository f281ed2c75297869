//! A `File` wraps one of std's. `open` opens it, and `transfer` has its reads and writes.

use std::fmt;
use std::fs::{self, FileTimes, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::process::Stdio;
use std::sync::Arc;
use std::time::SystemTime;

use super::disk::Fetcher;
use super::sync::Syncs;
use crate::context::{Cancelled, block_on_io, budget, shield};
use crate::driver::Source;
use crate::io::{Stream, block_on_write, offload, retry_by_clock};

/// An open file, as [`std::fs::File`] is.
///
/// It and references to it implement [`Read`](io::Read), [`Write`](io::Write), [`Seek`](io::Seek)
/// and their twins in [`futures::io`]. Nothing is buffered: bytes that a write has reported are with
/// the kernel.
///
/// ```
/// use std::io::{self, Write};
/// use fiber_bridge::fs::File;
/// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
/// # std::fs::create_dir(&dir)?;
///
/// File::create(dir.join("note"))?.write_all(b"hello")?;
/// assert_eq!(io::read_to_string(File::open(dir.join("note"))?)?, "hello");
/// # std::fs::remove_dir_all(dir)?;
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
    ///
    /// ```
    /// let file = fiber_bridge::fs::File::from_std(std::fs::File::open("/")?);
    /// assert!(file.try_clone()?.into_std()?.metadata()?.is_dir());
    /// # Ok::<(), std::io::Error>(())
    /// ```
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
    /// [`from_std`](Self::from_std) has an example.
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
    /// [`from_std`](Self::from_std) has an example.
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
        /// then fails, the next sync reports that. [`set_len`](Self::set_len) has an example.
        fn sync_all, sync_all_async(&self) -> () = self.syncs.run(&self.std, fs::File::sync_all);
        /// [`sync_all`](Self::sync_all) for the contents alone.
        /// [`set_len`](Self::set_len) has an example.
        fn sync_data, sync_data_async(&self) -> () = self.syncs.run(&self.std, fs::File::sync_data);
        /// Cuts the file, or extends it with zeros.
        ///
        /// ```
        /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
        /// # std::fs::create_dir(&dir)?;
        /// let file = fiber_bridge::fs::File::create(dir.join("table"))?;
        /// file.set_len(4096)?;
        /// file.sync_data()?;
        /// file.sync_all()?;
        /// assert_eq!(file.metadata()?.len(), 4096);
        /// # std::fs::remove_dir_all(dir)?;
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn set_len, set_len_async(&self, size: u64) -> () = self.in_place(|file| file.set_len(size));
        /// Changes the file's permissions. [`set_times`](Self::set_times) has an example.
        fn set_permissions, set_permissions_async(&self, permissions: Permissions) -> () =
            self.in_place(|file| file.set_permissions(permissions));
        /// Changes the file's times.
        ///
        /// ```
        /// use std::os::unix::fs::PermissionsExt;
        /// use std::time::UNIX_EPOCH;
        /// use fiber_bridge::fs::{File, FileTimes, Permissions};
        /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
        /// # std::fs::create_dir(&dir)?;
        ///
        /// let file = File::create(dir.join("archive"))?;
        /// file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH))?;
        /// file.set_modified(UNIX_EPOCH)?;
        /// file.set_permissions(Permissions::from_mode(0o400))?;
        /// assert!(file.metadata()?.modified()? == UNIX_EPOCH && file.metadata()?.permissions().readonly());
        /// # std::fs::remove_dir_all(dir)?;
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn set_times, set_times_async(&self, times: FileTimes) -> () =
            self.in_place(|file| file.set_times(times));
        /// Changes the file's time of modification. [`set_times`](Self::set_times) has an example.
        fn set_modified, set_modified_async(&self, time: SystemTime) -> () =
            self.in_place(|file| file.set_modified(time));
    }

    /// Gives up the file's lock. No cancellation keeps it from that.
    /// [`lock`](Self::lock) has an example.
    pub fn unlock(&self) -> io::Result<()> {
        self.std.unlock()
    }

    /// The future of [`unlock`](Self::unlock).
    pub async fn unlock_async(&self) -> io::Result<()> {
        self.in_place(fs::File::unlock).await
    }

    /// Waits for the file's exclusive `flock`. It asks again every few milliseconds, so that it
    /// holds no thread and can be cancelled.
    ///
    /// ```
    /// use fiber_bridge::fs::File;
    /// # let dir = std::env::temp_dir().join(format!("example-{}", std::process::id()));
    /// # std::fs::create_dir(&dir)?;
    ///
    /// let (one, other) = (File::create(dir.join("lock"))?, File::open(dir.join("lock"))?);
    /// one.lock()?;
    /// assert!(other.try_lock_shared().is_err());
    /// one.unlock()?;
    /// other.lock_shared()?;
    /// assert!(one.try_lock().is_err());
    /// # std::fs::remove_dir_all(dir)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn lock(&self) -> io::Result<()> {
        block_on_io(self.lock_async())
    }

    /// The future of [`lock`](Self::lock).
    pub async fn lock_async(&self) -> io::Result<()> {
        retry_by_clock(None, || Ok(self.try_lock()?)).await
    }

    /// [`lock`](Self::lock) for a lock that others may share. [`lock`](Self::lock) has an example.
    pub fn lock_shared(&self) -> io::Result<()> {
        block_on_io(self.lock_shared_async())
    }

    /// The future of [`lock_shared`](Self::lock_shared).
    pub async fn lock_shared_async(&self) -> io::Result<()> {
        retry_by_clock(None, || Ok(self.try_lock_shared()?)).await
    }

    /// Takes the exclusive lock if it is free. [`lock`](Self::lock) has an example.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.std.try_lock()
    }

    /// Takes a shared lock if nobody has the exclusive one. [`lock`](Self::lock) has an example.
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

/// It waits as [`File::into_std`] does, and nothing interrupts that.
impl From<File> for OwnedFd {
    fn from(file: File) -> OwnedFd {
        shield(|| file.into_std()).expect("only an interruption fails it").into()
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Stdio {
        OwnedFd::from(file).into()
    }
}

impl IntoRawFd for File {
    fn into_raw_fd(self) -> RawFd {
        OwnedFd::from(self).into_raw_fd()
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
