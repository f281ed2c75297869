//! Random cancels, timeouts and drops, after which every byte must have arrived exactly once.
//!
//! Each side believes only what its calls report.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use fiber_bridge::fiber;
use fiber_bridge::io::Async;
use fiber_bridge::net::{TcpStream, UnixDatagram, UnixStream};
use futures::future::BoxFuture;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt};
use socket2::SockRef;

use crate::fixture::{listener, tcp_pair};
use crate::saboteur::{Call, Saboteur, call, for_each_seed};

call! {
    Put<S>(to: Arc<S>, bytes: Vec<u8>) -> usize where [for<'a> &'a S: Write + AsyncWrite],
    Write::write(&mut &*to, &bytes),
    AsyncWriteExt::write(&mut &*to, &bytes).await
}

call! {
    Get<S>(from: Arc<S>, buf: Vec<u8>) -> Vec<u8> where [for<'a> &'a S: Read + AsyncRead],
    Read::read(&mut &*from, &mut buf).map(|count| buf[..count].to_vec()),
    AsyncReadExt::read(&mut &*from, &mut buf).await.map(|count| buf[..count].to_vec())
}

call! {
    SendNumber(to: Arc<UnixDatagram>, number: u16) -> usize,
    to.send(&number.to_le_bytes()),
    to.send_async(&number.to_le_bytes()).await
}

call! {
    ReceiveNumber(from: Arc<UnixDatagram>, buf: [u8; 2]) -> Option<u16>,
    from.recv(&mut buf).map(|count| (count > 0).then(|| u16::from_le_bytes(buf))),
    from.recv_async(&mut buf).await.map(|count| (count > 0).then(|| u16::from_le_bytes(buf)))
}

call! {
    Accept(from: Arc<fiber_bridge::net::TcpListener>) -> TcpStream,
    from.accept().map(|(stream, _)| stream),
    from.accept_async().await.map(|(stream, _)| stream)
}

/// Sends random bytes from `to` until it is dropped, and compares what `from` gives.
fn stream<W, R>(mut saboteur: Saboteur, to: W, from: R)
where
    W: Send + Sync + 'static,
    R: Send + Sync + 'static,
    for<'a> &'a W: Write + AsyncWrite,
    for<'a> &'a R: Read + AsyncRead,
{
    let mut sent = vec![0; 1 << 20];
    saboteur.rng.fill(&mut sent);
    let (to, from, bytes, mut other) =
        (Arc::new(to), Arc::new(from), sent.clone(), saboteur.fork());
    let writer = fiber::spawn(move || {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let some = |rng: &mut Rng| rest[..rng.usize(1..40_000).min(rest.len())].to_vec();
            rest = &rest[other.insist(|rng| Put::<W>(to.clone(), some(rng)))..];
        }
    });
    let get = |rng: &mut Rng| Get::<R>(from.clone(), vec![0; rng.usize(1..40_000)]);
    let pieces = std::iter::repeat_with(|| saboteur.insist(get));
    let received = pieces.take_while(|piece| !piece.is_empty()).collect::<Vec<_>>().concat();
    writer.join().unwrap();
    assert!(received == sent, "{} of {} bytes came", received.len(), sent.len());
}

fn with_small_buffer<S: AsFd>(socket: S) -> S {
    SockRef::from(&socket).set_send_buffer_size(32 << 10).map(|()| socket).unwrap()
}

#[test]
fn a_tcp_stream_delivers_each_byte_once() {
    for_each_seed(|saboteur| {
        let (to, from) = tcp_pair();
        to.set_nodelay(true).unwrap();
        stream::<TcpStream, TcpStream>(saboteur, with_small_buffer(to), from);
    });
}

#[test]
fn a_unix_stream_with_timeouts_of_its_own_delivers_each_byte_once() {
    for_each_seed(|saboteur| {
        let ((to, from), limit) = (UnixStream::pair().unwrap(), Some(Duration::from_micros(300)));
        to.set_write_timeout(limit).and(from.set_read_timeout(limit)).unwrap();
        stream::<UnixStream, UnixStream>(saboteur, with_small_buffer(to), from);
    });
}

#[test]
fn a_pipe_delivers_each_byte_once() {
    for_each_seed(|saboteur| {
        let (from, to) = io::pipe().unwrap();
        let (to, from) = (Async::new(to).unwrap(), Async::new(from).unwrap());
        stream::<Async<io::PipeWriter>, Async<io::PipeReader>>(saboteur, to, from);
    });
}

#[test]
fn crowds_on_both_ends_deliver_each_datagram_once() {
    for_each_seed(|mut saboteur| {
        let (to, from) = UnixDatagram::pair().unwrap();
        SockRef::from(&to).set_send_buffer_size(0).unwrap();
        let (to, from) = (Arc::new(to), Arc::new(from));
        let senders = [0, 100, 200, 300].map(|first| {
            let (to, mut saboteur) = (to.clone(), saboteur.fork());
            let send =
                move |number| assert_eq!(saboteur.insist(|_| SendNumber(to.clone(), number)), 2);
            fiber::spawn(move || (first..first + 100).for_each(send))
        });
        // One is never interrupted, so it would hang if the others took its wake-up with them.
        let receivers = [true, false, false, false].map(|is_steady| {
            let (from, mut saboteur) = (from.clone(), saboteur.fork());
            let call = move |_: &mut Rng| ReceiveNumber(from.clone(), [0; 2]);
            let next = move || match is_steady {
                true => call(&mut saboteur.rng).blocking().unwrap(),
                false => saboteur.insist(&call),
            };
            fiber::spawn(|| std::iter::from_fn(next).collect::<Vec<_>>())
        });
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        from.shutdown(Shutdown::Read).unwrap();
        let mut numbers = receivers.map(|receiver| receiver.join().unwrap()).concat();
        numbers.sort();
        assert!(numbers.into_iter().eq(0..400));
    });
}

#[test]
fn each_connection_is_accepted_once() {
    for_each_seed(|mut saboteur| {
        let listener = Arc::new(listener());
        let acceptors = [(); 3].map(|()| {
            let (listener, mut saboteur) = (listener.clone(), saboteur.fork());
            let name = move |_| io::read_to_string(saboteur.insist(|_| Accept(listener.clone())));
            fiber::spawn(|| (0..10).map(name).map(Result::unwrap).collect::<Vec<_>>())
        });
        for number in 0..30 {
            fiber::sleep(Duration::from_micros(saboteur.rng.u64(..2_000)));
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            write!(client, "{number:02}").unwrap();
        }
        let mut names = acceptors.map(|acceptor| acceptor.join().unwrap()).concat();
        names.sort();
        assert!(names.into_iter().eq((0..30).map(|number| format!("{number:02}"))));
    });
}
