//! `r2d2`, from more fibers than it has connections.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Barrier};
use std::thread;

use integration_tests::DEADLINE;
use r2d2::ManageConnection;

use crate::overlap::{alone, overlap};

const CONNECTIONS: usize = 4;

struct Connector(SocketAddr);

impl ManageConnection for Connector {
    /// A stream, and whether it is broken.
    type Connection = (TcpStream, bool);
    type Error = io::Error;

    fn connect(&self) -> io::Result<Self::Connection> {
        Ok((TcpStream::connect(self.0)?, false))
    }

    fn is_valid(&self, (stream, _): &mut Self::Connection) -> io::Result<()> {
        echo(stream, u8::MAX).map(drop)
    }

    fn has_broken(&self, (_, broken): &mut Self::Connection) -> bool {
        *broken
    }
}

fn echo(stream: &mut TcpStream, byte: u8) -> io::Result<u8> {
    let mut bytes = [byte];
    stream.write_all(&bytes)?;
    stream.read_exact(&mut bytes).map(|()| bytes[0])
}

/// Echoes requests only when one has come on every connection, and validity checks at once.
fn serve(listener: &TcpListener, connections: usize) {
    let all_busy = Arc::new(Barrier::new(CONNECTIONS));
    for stream in listener.incoming().take(connections) {
        let (mut stream, all_busy, mut byte) = (stream.unwrap(), all_busy.clone(), [0]);
        thread::spawn(move || {
            while stream.read_exact(&mut byte).is_ok() {
                if byte != [u8::MAX] {
                    all_busy.wait();
                }
                stream.write_all(&byte).unwrap();
            }
        });
    }
}

#[test]
fn two_hundred_fibers_keep_four_connections_busy() {
    alone(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connector = Connector(listener.local_addr().unwrap());
        let pool = r2d2::Pool::builder().max_size(CONNECTIONS as u32).connection_timeout(DEADLINE);
        let pool = pool.build(connector).unwrap();
        let call = move |index: usize| {
            let (stream, broken) = &mut *pool.get().unwrap();
            *broken = index % 50 == 10;
            echo(stream, index as u8).unwrap().into()
        };
        // Four of the calls break their connection.
        thread::spawn(move || serve(&listener, CONNECTIONS + 4));
        overlap(call, || {});
    });
}
