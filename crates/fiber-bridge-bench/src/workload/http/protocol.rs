//! What all the servers have in common: how they listen, what they parse and what they answer.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::mpsc;

pub const ANY_PORT: &str = "127.0.0.1:0";
/// The libraries' own backlogs differ, and a short one would drop connections as `wrk` starts.
pub const BACKLOG: i32 = 4096;
pub const BUFFER: usize = 1024;
pub const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\nContent-Type: text/plain\r\n\r\nHello, world!";

/// All the parsing that the servers do: it finds the empty line at the end of each request.
#[derive(Default)]
pub struct Requests {
    line_ends: u8,
}

impl Requests {
    pub fn ending_in(&mut self, bytes: &[u8]) -> usize {
        let mut ended = 0;
        for byte in bytes {
            match (byte, self.line_ends) {
                (b'\r', _) => {}
                (b'\n', 0) => self.line_ends = 1,
                (b'\n', _) => (self.line_ends, ended) = (0, ended + 1),
                _ => self.line_ends = 0,
            }
        }
        ended
    }
}

pub fn lengthen_backlog(listener: impl AsFd) -> io::Result<()> {
    Ok(rustix::net::listen(listener, BACKLOG)?)
}

/// Where a server says on which address it listens.
pub type Announce = mpsc::Sender<SocketAddr>;
