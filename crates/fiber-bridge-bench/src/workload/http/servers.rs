//! A job for each connection, on each system.

use std::io::{self, Read, Write};

use anyhow::Result;
use fiber_bridge::{fiber, net};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::protocol::{self, ANY_PORT, Announce, BUFFER, RESPONSE, Requests};
use crate::setup::Setup;
use crate::system::{Async, Blocking, Fibers, May, RunOnTokio, Tasks, Tokio, Value};

pub fn fibers(setup: Setup, announce: Announce) -> Result<()> {
    Fibers::start(setup, move || {
        let listener = net::TcpListener::bind(ANY_PORT)?;
        announce.send(listener.local_addr()?)?;
        accept::<Fibers, _>(listener.incoming())
    })
}

pub fn may(setup: Setup, announce: Announce) -> Result<()> {
    May::start(setup, move || {
        let listener = may::net::TcpListener::bind(ANY_PORT)?;
        announce.send(listener.local_addr()?)?;
        accept::<May, _>(listener.incoming())
    })
}

pub fn threads<S: Blocking>(setup: Setup, announce: Announce) -> Result<()> {
    S::start(setup, move || {
        let listener = std::net::TcpListener::bind(ANY_PORT)?;
        protocol::lengthen_backlog(&listener)?;
        announce.send(listener.local_addr()?)?;
        accept::<S, _>(listener.incoming())
    })
}

pub fn run_on_tokio(setup: Setup, announce: Announce) -> Result<()> {
    RunOnTokio::start(setup, move || {
        let listener = tokio_listener(&announce)?;
        let next = || Ok(Bridged(fiber::block_on(listener.accept())?.0));
        accept::<RunOnTokio, _>(std::iter::repeat_with(next))
    })
}

fn accept<S: Blocking, C: Read + Write + Value>(
    incoming: impl Iterator<Item = io::Result<C>>,
) -> Result<()> {
    for stream in incoming {
        let stream = stream?;
        S::spawn(|| respond(stream));
    }
    Ok(())
}

fn respond(mut stream: impl Read + Write) -> io::Result<()> {
    let (mut buffer, mut requests) = ([0; BUFFER], Requests::default());
    while let length @ 1.. = stream.read(&mut buffer)? {
        for _ in 0..requests.ending_in(&buffer[..length]) {
            stream.write_all(RESPONSE)?;
        }
    }
    Ok(())
}

pub fn tasks(setup: Setup, announce: Announce) -> Result<()> {
    async fn respond(stream: net::TcpStream) -> io::Result<()> {
        let (mut buffer, mut requests) = ([0; BUFFER], Requests::default());
        while let length @ 1.. = stream.read_async(&mut buffer).await? {
            for _ in 0..requests.ending_in(&buffer[..length]) {
                stream.write_all_async(RESPONSE).await?;
            }
        }
        Ok(())
    }

    Tasks::start(setup, async move {
        let listener = net::TcpListener::bind_async(ANY_PORT).await?;
        announce.send(listener.local_addr()?)?;
        loop {
            Tasks::spawn(respond(listener.accept_async().await?.0));
        }
    })
}

pub fn tokio(setup: Setup, announce: Announce) -> Result<()> {
    Tokio::start(setup, serve_on_tokio(announce))
}

pub async fn serve_on_tokio(announce: Announce) -> Result<()> {
    async fn respond(mut stream: tokio::net::TcpStream) -> io::Result<()> {
        let (mut buffer, mut requests) = ([0; BUFFER], Requests::default());
        while let length @ 1.. = stream.read(&mut buffer).await? {
            for _ in 0..requests.ending_in(&buffer[..length]) {
                stream.write_all(RESPONSE).await?;
            }
        }
        Ok(())
    }

    let listener = tokio_listener(&announce)?;
    loop {
        Tokio::spawn(respond(listener.accept().await?.0));
    }
}

fn tokio_listener(announce: &Announce) -> Result<tokio::net::TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(ANY_PORT.parse()?)?;
    let listener = socket.listen(protocol::BACKLOG as u32)?;
    announce.send(listener.local_addr()?)?;
    Ok(listener)
}

/// tokio's socket, as a fiber uses it.
struct Bridged(tokio::net::TcpStream);

impl Read for Bridged {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        fiber::block_on(self.0.read(buffer))
    }
}

impl Write for Bridged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        fiber::block_on(self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
