//! The floors: one thread, one `epoll` loop, and one read and one write for a request. The second
//! gives each connection a stack to do that on.

use std::io::{self, ErrorKind, Read, Write};

use anyhow::Result;
use generator::Gn;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use super::protocol::{self, ANY_PORT, Announce, BUFFER, RESPONSE, Requests};
use crate::setup::Setup;
use crate::workload::floor::{STACK_WORDS, Switch};

const LISTENER: Token = Token(usize::MAX);

pub fn serve(_: Setup, announce: Announce) -> Result<()> {
    run(announce, |stream| {
        let mut connection = (stream, Requests::default());
        move |buffer: &mut [u8]| respond(&mut connection, buffer).is_ok()
    })
}

pub fn serve_on_stacks(setup: Setup, announce: Announce) -> Result<()> {
    let switch = Switch::new(setup)?;
    run(announce, |stream| {
        let mut coroutine = Gn::new_scoped_opt_local(STACK_WORDS, move |mut scope| {
            let (mut connection, mut buffer) = ((stream, Requests::default()), [0; BUFFER]);
            while respond(&mut connection, &mut buffer).is_ok() {
                switch.wait(&mut scope);
            }
        });
        move |_: &mut [u8]| {
            coroutine.resume();
            !coroutine.is_done()
        }
    })
}

/// `open` returns what handles each event of a connection, and says whether that is still open.
fn run<H: FnMut(&mut [u8]) -> bool>(
    announce: Announce,
    open: impl Fn(TcpStream) -> H,
) -> Result<()> {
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
                    connections.insert(open(stream));
                }
            } else if !connections[key](&mut buffer) {
                drop(connections.remove(key));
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
