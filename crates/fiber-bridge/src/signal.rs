//! Waiting to be asked to stop.
//!
//! A [`Termination`] catches `SIGINT` and `SIGTERM` for as long as it exists, and a job waits on it
//! as on a socket.

#![forbid(unsafe_code)]

use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io};

use crate::context::block_on_io;
use crate::driver::{Direction, Source};
use crate::io::Operation;
use crate::sys::signal::Catcher;

/// A signal that asks the process to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGINT`, which Ctrl-C sends.
    Interrupt,
    /// `SIGTERM`, which `kill` and service managers send.
    Terminate,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Signal::Interrupt => "SIGINT",
            Signal::Terminate => "SIGTERM",
        })
    }
}

/// Catches `SIGINT` and `SIGTERM` from the moment that it is made.
///
/// Make it before saying that a service is up, so that no signal comes too early. There may be
/// several, and each sees every signal, as does a handler that was installed before, such as
/// tokio's. Once the last is dropped the signals do what they did before, so a second Ctrl-C can
/// end a slow clean-up.
///
/// ```
/// use fiber_bridge::signal::{Signal, Termination};
///
/// let mut termination = Termination::new()?;
/// # unsafe { libc::raise(libc::SIGTERM) };
/// let signal = termination.wait()?;
/// println!("stopping on {signal}");
/// # assert_eq!(signal, Signal::Terminate);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Termination {
    // First, so that it is dropped while the descriptor is still open.
    source: Source,
    _notifier: OwnedFd,
    catchers: [(Signal, Catcher); 2],
}

impl Termination {
    /// Starts to catch the signals.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> io::Result<Termination> {
        let catchers = [
            (Signal::Interrupt, Catcher::new(libc::SIGINT)?),
            (Signal::Terminate, Catcher::new(libc::SIGTERM)?),
        ];
        let notifier = catchers[0].1.notifier()?;
        Ok(Termination { source: Source::new(notifier.as_raw_fd()), _notifier: notifier, catchers })
    }

    /// Waits for a signal that it has not returned yet. Repeats that come before it looks count as one.
    ///
    /// # Errors
    ///
    /// `ECANCELED` if the job is cancelled. No signal is lost by that.
    #[track_caller]
    pub fn wait(&mut self) -> io::Result<Signal> {
        block_on_io(self.wait_async())
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> io::Result<Signal> {
        let take = |_| {
            let mut catchers = self.catchers.iter_mut();
            let caught = catchers.find_map(|(signal, catcher)| catcher.take().then_some(*signal));
            caught.ok_or(ErrorKind::WouldBlock.into())
        };
        Operation::new(&self.source, Direction::Read, None, take).await
    }
}

impl fmt::Debug for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Termination").finish_non_exhaustive()
    }
}
