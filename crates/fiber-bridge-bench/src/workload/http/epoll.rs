//! The floor: one thread, one `epoll` loop, and one read and one write for a request.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::protocol::{self, ANY_PORT, Announce, BUFFER, RESPONSE, Requests};
use crate::setup::Setup;

const LISTENER: Token = Token(usize::MAX);

pub fn serve(_: Setup, announce: Announce) -> Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut listener = TcpListener::bind(ANY_PORT.parse()?)?;
    protocol::lengthen_backlog(&listener)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    announce.send(listener.local_addr()?)?;

    let (mut connections, mut buffer) = (Slab::new(), [0; BUFFER]);
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for token @ Token(key) in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    let token = Token(connections.vacant_key());
                    poll.registry().register(&mut stream, token, Interest::READABLE)?;
                    connections.insert((stream, Requests::default()));
                }
            } else if respond(&mut connections[key], &mut buffer).is_err() {
                connections.remove(key);
            }
        }
    }
}

/// `wrk` reads each response before it asks again, so a write never has to wait.
fn respond((stream, requests): &mut (TcpStream, Requests), buffer: &mut [u8]) -> io::Result<()> {
    loop {
        let length = match stream.read(buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            read => read?,
        };
        for _ in 0..requests.ending_in(&buffer[..length]) {
            stream.write_all(RESPONSE)?;
        }
        if length < buffer.len() {
            return Ok(());
        }
    }
}
