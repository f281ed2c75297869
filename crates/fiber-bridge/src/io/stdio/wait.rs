//! All three standard streams try a call, and wait for their descriptor, in the same way.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::context::{WaitReason, budget, interpose};
use crate::driver::Direction;
use crate::io::{PollFd, Stream, poll_async};
use crate::sys::descriptor::Standard;

/// How to use the file without waiting. It is `None` for one that waits for no peer.
pub(super) fn stream_of(file: &std::fs::File) -> Option<Stream> {
    let metadata = file.metadata().ok()?;
    let kind = metadata.file_type();
    (!kind.is_file() && !kind.is_block_device()).then(|| Stream::new(file, &metadata))
}

/// A wait for a standard descriptor, if one is under way.
#[derive(Default)]
pub(super) struct Wait(Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send + Sync>>>);

impl Wait {
    /// Makes `call` until it gives anything but `WouldBlock` or `Interrupted`.
    pub(super) fn poll_call<T>(
        &mut self,
        which: Standard,
        cx: &mut Context<'_>,
        mut call: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let (direction, reason) = match which {
            Standard::Input => (Direction::Read, WaitReason::Readable),
            Standard::Output | Standard::Error => (Direction::Write, WaitReason::Writable),
        };
        loop {
            // A wait from an earlier poll may be for a file that has been replaced.
            self.0 = None;
            let mut must_wait = false;
            let poll = budget::operate(cx, reason, |_| {
                let result = interpose::disable(&mut call);
                must_wait =
                    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                if must_wait { Poll::Pending } else { Poll::Ready(result) }
            });
            match poll {
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::Interrupted => continue,
                Poll::Pending if must_wait => {}
                poll => return poll,
            }
            let fds = [PollFd::new(which.fd(), direction.poll_events())];
            let wait = self.0.insert(Box::pin(async move { poll_async(&fds).await }));
            ready!(wait.as_mut().poll(cx))?;
        }
    }
}

/// Implements the traits that tell of a handle's descriptor.
macro_rules! descriptor_traits {
    ($handle:ident, $which:expr) => {
        impl $handle {
            /// Whether it is a terminal. [`stdin`](crate::io::stdin) has an example.
            pub fn is_terminal(&self) -> bool {
                std::io::IsTerminal::is_terminal(&$which.fd())
            }
        }

        impl std::os::fd::AsFd for $handle {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                $which.fd()
            }
        }

        impl std::os::fd::AsRawFd for $handle {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                $which as _
            }
        }

        impl std::fmt::Debug for $handle {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($handle)).finish_non_exhaustive()
            }
        }
    };
}
pub(super) use descriptor_traits;
