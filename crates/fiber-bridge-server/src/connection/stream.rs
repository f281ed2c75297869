//! A handler reads from and writes to a `Connection`, and lends out `Writer`s.

use std::io::{self, BufRead, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::socket::with_stream;
use super::transport::Transport;
use crate::Address;

/// The most that is read ahead. A read of this size or more goes straight to the socket.
const READ_BUFFER: usize = 4096;

/// A client's connection, as its handler gets it. Dropping it closes the connection. If the client
/// has sent more than was read, that waits until what was written has arrived.
///
/// Reads are buffered and writes are not. Both fail with `TimedOut` under the server's
/// [timeouts](crate::Builder::idle_timeout), and with `ECANCELED` once a
/// [stop](crate::Server::stop) has reached its deadline.
///
/// ```
/// use std::io::{self, BufRead, Write};
/// use std::net::{Shutdown, TcpStream};
/// use fiber_bridge_server::{Connection, Server};
///
/// fn shout(mut connection: Connection) -> io::Result<()> {
///     while connection.wait_for_request()? && !connection.is_stopping() {
///         let mut line = String::new();
///         connection.read_line(&mut line)?;
///         connection.write_all(line.to_uppercase().as_bytes())?;
///     }
///     Ok(())
/// }
///
/// let server = Server::bind("127.0.0.1:0", shout)?;
/// let mut client = TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
/// client.write_all(b"hello\n")?;
/// client.shutdown(Shutdown::Write)?;
/// assert_eq!(io::read_to_string(client)?, "HELLO\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Connection {
    /// It grows only to the most that has come at once.
    buffer: Vec<u8>,
    consumed: usize,
    writer: Writer,
}

impl Connection {
    pub(super) fn new(transport: Transport) -> Connection {
        Connection { buffer: Vec::new(), consumed: 0, writer: Writer(Arc::new(transport)) }
    }

    /// Empties the buffer if all of it has been consumed, and says whether it is empty.
    fn is_drained(&mut self) -> bool {
        if self.consumed == self.buffer.len() {
            self.buffer.clear();
            self.consumed = 0;
        }
        self.buffer.is_empty()
    }

    /// Waits until there is something to read. Returns `false` if instead the client closes its
    /// side, the idle timeout passes or the server begins to stop. The I/O timeout does not apply.
    ///
    /// A handler that calls this between requests lets a stop end idle connections at once.
    /// [`Connection`] has an example.
    ///
    /// # Errors
    ///
    /// If the connection has failed, or the handler is cancelled.
    #[track_caller]
    pub fn wait_for_request(&mut self) -> io::Result<bool> {
        if self.is_drained() {
            let transport = &self.writer.0;
            transport.between_requests(transport.append(&mut self.buffer, READ_BUFFER))?;
        }
        Ok(!self.buffer.is_empty())
    }

    /// Whether the server has begun to stop, so that the handler should finish.
    /// [`Connection`] has an example.
    pub fn is_stopping(&self) -> bool {
        self.writer.0.stop.try_wait()
    }

    /// The client's address. [`Writer`] has an example.
    pub fn peer_addr(&self) -> &Address {
        &self.writer.0.peer
    }

    /// A handle through which to write while this one reads, also from other fibers and threads.
    /// [`Writer`] has an example.
    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    /// Sends up to `count` bytes of a file from `offset` without copying them, and returns how
    /// many: see [`TcpStream::send_file`](fiber_bridge::net::TcpStream::send_file).
    ///
    /// ```
    /// use std::fs::File;
    /// use std::net::{Shutdown, TcpStream};
    ///
    /// let server = fiber_bridge_server::Server::bind("127.0.0.1:0", |mut connection| {
    ///     connection.send_file(&File::open(std::env::current_exe()?)?, 0, 4)?;
    ///     connection.shutdown(Shutdown::Write)
    /// })?;
    /// let mut client = TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
    /// assert_eq!(std::io::copy(&mut client, &mut std::io::sink())?, 4);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for a write, or if the file cannot be read.
    #[track_caller]
    pub fn send_file(&mut self, file: &impl AsFd, offset: u64, count: usize) -> io::Result<usize> {
        let transport = &self.writer.0;
        with_stream!(&transport.socket, |stream| {
            transport.send(stream.send_file_async(file, offset, count))
        })
    }

    /// Ends reading, writing or both. [`Connection`] has an example.
    ///
    /// # Errors
    ///
    /// `NotConnected` if the client has reset the connection.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        with_stream!(&self.writer.0.socket, |stream| stream.shutdown(how))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.writer.0.linger();
        // Any other reference is a writer, which would keep the socket open.
        if Arc::strong_count(&self.writer.0) > 1 {
            let _closed_already = self.shutdown(Shutdown::Both);
        }
    }
}

impl Read for Connection {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        if buffer.len() >= READ_BUFFER && self.is_drained() {
            return self.writer.0.receive(self.writer.0.read(buffer));
        }
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Connection {
    #[track_caller]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.is_drained() {
            let transport = &self.writer.0;
            transport.receive(transport.append(&mut self.buffer, READ_BUFFER))?;
        }
        Ok(&self.buffer[self.consumed..])
    }

    fn consume(&mut self, count: usize) {
        self.consumed = self.consumed.saturating_add(count).min(self.buffer.len());
    }
}

impl Write for Connection {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    #[track_caller]
    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writer.write_vectored(buffers)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// For socket options, through a crate such as `socket2`.
impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        with_stream!(&self.writer.0.socket, |stream| stream.as_fd())
    }
}

/// Writes to a [`Connection`], from [`Connection::writer`].
///
/// Once the connection is dropped, writes fail with `BrokenPipe`. Its descriptor is closed with
/// the last writer.
///
/// ```
/// use std::io::{self, Write};
/// use std::net::TcpStream;
///
/// let server = fiber_bridge_server::Server::bind("127.0.0.1:0", |connection| {
///     let (mut writer, peer) = (connection.writer(), connection.peer_addr().clone());
///     fiber_bridge::fiber::spawn(move || write!(writer, "{peer}")).join()?
/// })?;
/// let client = TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
/// assert_eq!(io::read_to_string(&client)?, client.local_addr()?.to_string());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Writer(Arc<Transport>);

impl Write for Writer {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        with_stream!(&self.0.socket, |stream| self.0.send(stream.write_async(bytes)))
    }

    #[track_caller]
    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        with_stream!(&self.0.socket, |stream| self.0.send(stream.write_vectored_async(buffers)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
