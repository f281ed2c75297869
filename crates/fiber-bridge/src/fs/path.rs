//! A call on a path waits for the look-up, and never for the change.
//!
//! A call that changes something cannot be called back once it has begun, so it happens inside a
//! poll, and whoever drops its future knows that it has not. Finding the path is what may wait for
//! long, and that is done beforehand on the pool, where it can be given up. The change then finds
//! the path in the kernel's cache.

use std::fs::{self, FileType};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::context::{self, JobKind, budget};
use crate::fiber;
use crate::io::offload;

/// Whether opening, reading or writing such a file may wait for a peer.
pub(super) fn is_stream(kind: FileType) -> bool {
    kind.is_fifo() || kind.is_char_device()
}

/// What a path leads to. It blocks.
pub(super) fn kind_of(path: &Path) -> Option<FileType> {
    fs::metadata(path).ok().map(|metadata| metadata.file_type())
}

/// [`kind_of`] ahead of a change to the file.
pub(super) async fn look_up(path: &Path) -> Option<FileType> {
    ask(path, kind_of).await
}

/// Finds a name ahead of a change to it, without following a link there.
pub(super) async fn look_up_name(path: &Path) {
    ask(path, |path| drop(fs::symlink_metadata(path))).await;
}

async fn ask<T: Send + 'static>(path: &Path, question: fn(&Path) -> T) -> T {
    // Cleanup must not spend its grace in the queue of a busy pool.
    if !context::is_in_grace() {
        let owned = path.to_owned();
        if let Ok(answer) = offload(move || Ok(question(&owned))).await {
            return answer;
        }
    }
    budget::consume().await;
    question(path)
}

/// Makes a change that may take long inside this poll, and on another thread where that spares this one.
pub(super) fn run_slow<T: Send>(change: impl FnOnce() -> T + Send) -> T {
    // A task would need a carrier to wait with, which it may be refused. Its worker is handed over.
    if context::is_in_grace() || context::running_kind() == Some(JobKind::Task) {
        return change();
    }
    fiber::unblock(change)
}
