//! A job can wait for signals.
//!
//! [`Signals`] catches any signals for as long as it exists, and a job waits on it as on a socket.
//! [`Termination`] is that for the two which ask a process to stop.

#![forbid(unsafe_code)]

use std::borrow::Borrow;
use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{fmt, io};

pub use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1,
    SIGUSR2, SIGWINCH,
};

use crate::context::block_on_io;
use crate::driver::{Direction, Source};
use crate::io::Operation;
use crate::sys::signal::Catcher;

/// Catches a set of signals from the moment that it is made.
///
/// There may be several, and each sees every signal, as does a handler that was installed before.
/// Once the last one for a signal is dropped, the signal does what it did before.
///
/// ```
/// use fiber_bridge::signal::{SIGHUP, SIGUSR1, Signals};
///
/// let mut signals = Signals::new([SIGHUP, SIGUSR1])?;
/// assert_eq!(signals.try_wait(), None);
/// # unsafe { libc::raise(SIGHUP) };
/// assert_eq!(signals.wait()?, SIGHUP); // After `kill -HUP`.
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Signals {
    // First, so that it is dropped while the descriptor is still open.
    source: Source,
    _notifier: OwnedFd,
    /// One that has been returned goes to the back, so that a storm of it hides no other.
    catchers: VecDeque<Catcher>,
}

impl Signals {
    /// Starts to catch the signals with these numbers. [`Signals`] has an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if there is none, or one is no signal, cannot be caught, or reports a fault,
    /// as `SIGSEGV`, `SIGBUS`, `SIGILL` and `SIGFPE` do. Otherwise if the process is out of descriptors.
    pub fn new(signals: impl IntoIterator<Item: Borrow<i32>>) -> io::Result<Signals> {
        let signals: BTreeSet<i32> = signals.into_iter().map(|signal| *signal.borrow()).collect();
        let catchers =
            signals.into_iter().map(Catcher::new).collect::<io::Result<VecDeque<_>>>()?;
        let none = || io::Error::new(ErrorKind::InvalidInput, "there is no signal to catch");
        let notifier = catchers.front().ok_or_else(none)?.notifier()?;
        Ok(Signals { source: Source::new(notifier.as_raw_fd()), _notifier: notifier, catchers })
    }

    /// Waits for a signal that it has not returned yet.
    ///
    /// As in the kernel, repeats that come before it looks count as one, unless they are of a
    /// real-time signal. [`Signals`] has an example.
    ///
    /// # Errors
    ///
    /// `ECANCELED` if the job is cancelled. No signal is lost by that.
    #[track_caller]
    pub fn wait(&mut self) -> io::Result<i32> {
        block_on_io(self.wait_async())
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> io::Result<i32> {
        let caught = |_| take(&mut self.catchers).ok_or(ErrorKind::WouldBlock.into());
        Operation::new(&self.source, Direction::Read, None, caught).await
    }

    /// [`wait`](Self::wait) that gives `None` in place of waiting. [`Signals`] has an example.
    pub fn try_wait(&mut self) -> Option<i32> {
        take(&mut self.catchers)
    }
}

fn take(catchers: &mut VecDeque<Catcher>) -> Option<i32> {
    let index = catchers.iter_mut().position(Catcher::take)?;
    catchers.rotate_left(index + 1);
    catchers.back().map(Catcher::signal)
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signals: BTreeSet<_> = self.catchers.iter().map(Catcher::signal).collect();
        f.debug_tuple("Signals").field(&signals).finish()
    }
}

/// A signal that asks the process to stop. [`Termination`] has an example.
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
pub struct Termination(Signals);

impl Termination {
    /// Starts to catch the signals. [`Termination`] has an example.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> io::Result<Termination> {
        Signals::new([SIGINT, SIGTERM]).map(Termination)
    }

    /// Waits for a signal that it has not returned yet. Repeats that come before it looks count as one.
    /// [`Termination`] has an example.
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
        Ok(match self.0.wait_async().await? {
            SIGINT => Signal::Interrupt,
            _ => Signal::Terminate,
        })
    }
}

impl fmt::Debug for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Termination").finish_non_exhaustive()
    }
}
