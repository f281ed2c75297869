//! Waiting to be asked to stop.

#![forbid(unsafe_code)]

use std::os::unix::net::UnixStream;
use std::{fmt, io};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::context::block_on_io;
use crate::io::Async;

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
/// several, and each sees every signal, as do other users of the `signal-hook` crates such as tokio.
/// The two signals no longer end the process, even after this is dropped.
///
/// ```
/// use fiber_bridge::signal::{Signal, Termination};
///
/// let mut termination = Termination::new()?;
/// # signal_hook::low_level::raise(signal_hook::consts::SIGTERM)?;
/// let signal = termination.wait()?;
/// println!("stopping on {signal}");
/// # assert_eq!(signal, Signal::Terminate);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Termination(SignalDelivery<Async<UnixStream>, SignalOnly>);

impl Termination {
    /// Starts to catch the signals.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> io::Result<Termination> {
        let (reader, writer) = UnixStream::pair()?;
        SignalDelivery::with_pipe(Async::new(reader)?, writer, SignalOnly, [SIGINT, SIGTERM])
            .map(Termination)
    }

    /// Waits for a signal that it has not returned yet. Repeats that come before it looks count as one.
    ///
    /// # Errors
    ///
    /// `ECANCELED` if the job is cancelled. No signal is lost by that.
    pub fn wait(&mut self) -> io::Result<Signal> {
        block_on_io(self.wait_async())
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> io::Result<Signal> {
        loop {
            match self.0.pending().next() {
                Some(SIGINT) => return Ok(Signal::Interrupt),
                Some(_) => return Ok(Signal::Terminate),
                None => self.0.get_read().readable_async().await?,
            }
        }
    }
}
