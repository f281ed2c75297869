//! This is [`std::fs`], with waits that hold up no worker and can be cancelled.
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
//! What only waits is done on the blocking pool: finding a path, reading from the disk and `fsync`.
//! What changes something is done inside the call or its poll. Pipes and terminals wait in the reactor.
//!
//! # Errors
//!
//! Beside std's, a blocking call gives `ECANCELED` if its job is cancelled or an enclosing
//! [`fiber::timeout`](crate::fiber::timeout) has passed. Reads and locks go on failing after that.
//! The other calls still run for a second or 400 calls, so that destructors can clean up.
//!
//! # Cancel safety
//!
//! A call that gives `ECANCELED`, or whose future is dropped, has changed nothing and never will.
//! The exception is a pipe or a device that [`read()`], [`write()`] or [`copy()`] was part-way through.

#![forbid(unsafe_code)]

mod dir;
mod disk;
mod file;
mod functions;
mod open;
mod path;
mod sync;
mod transfer;

#[doc(no_inline)]
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};

pub use dir::{DirBuilder, DirEntry, ReadDir};
pub use file::File;
pub use functions::*;
pub use open::OpenOptions;
