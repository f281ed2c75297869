//! A stop reports what became of the connections that were open.

/// Counts the connections or sessions that were open when a stop began, by how they ended.
///
/// ```
/// use std::io::{Read, Write};
/// use std::time::Duration;
///
/// let server = fiber_bridge_server::Server::bind("127.0.0.1:0", |mut connection| {
///     connection.write_all(b"?")?;
///     connection.read_exact(&mut [0])
/// })?;
/// let mut silent = std::net::TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
/// silent.read_exact(&mut [0])?;
/// let report = server.stop(Duration::ZERO);
/// assert!(report.finished == 0 && !report.is_clean());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopReport {
    /// Those that ended by themselves in time, with or without an error.
    pub finished: usize,
    /// Those that ended in time, but gave up on bytes or datagrams that were to be sent,
    /// because the peer had stopped reading or had gone. They do not count as finished.
    pub truncated: usize,
    /// Those that were cancelled at the deadline, and then ended.
    pub cancelled: usize,
    /// Handlers that were still running 1.25 seconds after they were cancelled, because they do not
    /// wait or are [shielded](fiber_bridge::fiber::shield). They run on.
    pub remaining: usize,
}

impl StopReport {
    /// Whether all of them finished in time, with nothing left unsent.
    /// [`StopReport`] has an example.
    pub fn is_clean(&self) -> bool {
        self.truncated == 0 && self.cancelled == 0 && self.remaining == 0
    }
}
