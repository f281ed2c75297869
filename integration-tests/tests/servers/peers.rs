//! Peers that are slow, and peers that are gone.

use std::io::{ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, iter, thread};

use fiber_bridge::net::TcpListener;
use fiber_bridge_server::queue::{self, Session};
use fiber_bridge_server::{Connection, Server};
use integration_tests::{DEADLINE, eventually, passes_in_child};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::fixture::*;

/// More than the kernel's buffers hold.
const TOTAL: usize = 8 << 20;
/// The timeout under test. A slow reader pauses for a hundredth of it.
const LIMIT: Duration = Duration::from_secs(2);

/// For longer than [`LIMIT`], reads too slowly for a full socket to become writable. Then it
/// hurries.
fn read_slowly(address: SocketAddr) -> thread::JoinHandle<Vec<u8>> {
    // A small window opens in small steps.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(16 << 10).and(socket.set_read_timeout(Some(DEADLINE))).unwrap();
    socket.connect(&address.into()).unwrap();
    thread::spawn(move || {
        let mut received = Vec::new();
        for _ in 0..200 {
            received.extend(rest_of((&socket).take(2 << 10)));
            thread::sleep(LIMIT / 100);
        }
        [received, rest_of(socket)].concat()
    })
}

#[test]
fn a_slow_reader_outlasts_a_sessions_linger_and_its_idle_timeout() {
    let settings = queue::Builder::new();
    thread::scope(|scope| {
        for settings in [settings.outbound_bytes(TOTAL).linger(LIMIT), settings.idle_timeout(LIMIT)]
        {
            scope.spawn(move || {
                let (server, bytes) = (settings.build().unwrap(), pattern(TOTAL));
                let reader = read_slowly(server.listen_tcp(ANY_PORT).unwrap());
                server.connected().send(&bytes).unwrap();
                assert!(server.stop(DEADLINE).is_clean());
                assert!(reader.join().unwrap() == bytes);
            });
        }
    });
}

#[test]
fn a_slow_reader_outlasts_a_connections_timeouts() {
    let (settings, bytes) =
        (Server::builder().idle_timeout(LIMIT).io_timeout(LIMIT), pattern(TOTAL));
    let served = serve(settings, move |mut connection| connection.write_all(&bytes));
    assert!(read_slowly(served.address).join().unwrap() == pattern(TOTAL));
}

#[test]
fn input_that_a_handler_leaves_unread_does_not_destroy_its_reply() {
    let (report, written) = mpsc::channel();
    let served = serve(Server::builder(), move |mut connection| {
        // A direct read, so that the rest stays with the kernel.
        connection.read_exact(&mut [0; 8_192])?;
        SockRef::from(&connection).set_write_timeout(Some(BRIEF))?;
        report.send(iter::from_fn(|| connection.write(&[1; 50_000]).ok()).sum()).unwrap();
        Ok(())
    });
    let mut client = connect(served.address);
    client.write_all(&[0; 10_000]).unwrap();
    let written: usize = written.recv_timeout(DEADLINE).unwrap();
    assert_eq!(rest_of(client).len(), written);
}

#[test]
fn a_reply_that_is_sent_at_once_ends_without_a_reset_though_input_is_unread() {
    for length in [10_000, TOTAL] {
        let served = serve(Server::builder(), |mut connection| {
            connection.read_exact(&mut [0; 8_192])?;
            eventually("more input came", || {
                SockRef::from(&connection).peek(&mut [MaybeUninit::uninit()]).is_ok()
            });
            connection.write_all(b"too long")
        });
        let mut client = connect(served.address);
        // The server may close before it has taken all of this.
        let _refused = client.write_all(&vec![0; length]);
        assert_eq!(rest_of(client), b"too long");
    }
}

#[test]
fn a_reset_frees_a_session_whose_queue_is_full_and_unread() {
    let server = queue::Builder::new().inbound_bytes(100).build().unwrap();
    let mut peer = connect(server.listen_tcp(ANY_PORT).unwrap());
    let session = server.connected();
    peer.write_all(&pattern(5_000)).unwrap();
    eventually("the queue filled", || session.inbound_bytes() == 100);
    reset(peer);
    eventually("the session ended", || server.sessions() == 0);
    assert!(session.recv().unwrap().unwrap() == pattern(5_000));
    assert_fails(session.recv(), ErrorKind::ConnectionReset, "");
}

/// After how much silence a socket begins to probe its peer.
fn keepalive(socket: SockRef<'_>) -> Option<Duration> {
    socket.keepalive().unwrap().then(|| socket.tcp_keepalive_time().unwrap())
}

#[test]
fn connections_have_keepalive_and_the_users_own_is_kept() {
    for (own, expected) in [(None, 60), (Some(7), 7)] {
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        if let Some(seconds) = own {
            let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(seconds));
            SockRef::from(&listener).set_tcp_keepalive(&keepalive).unwrap();
        }
        let address = listener.local_addr().unwrap();
        let tell = |mut connection: Connection| {
            let time = keepalive(SockRef::from(&connection));
            connection.write_all(&[time.unwrap_or_default().as_secs() as u8])
        };
        let queued_before = connect(address);
        let _server = Server::builder().serve(listener, tell).unwrap();
        assert_eq!([queued_before, connect(address)].map(rest_of), [[expected]; 2]);
    }
}

#[test]
fn incoming_and_outgoing_sessions_have_keepalive() {
    passes_in_child(|| {
        let server = queue::Server::new();
        let address = server.listen_tcp(ANY_PORT).unwrap();
        let _sessions = (Session::connect_tcp(address).unwrap(), server.connected());
        let plain = TcpStream::connect(address).unwrap();
        let _accepted = server.connected();

        let mut times = Vec::new();
        for entry in fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap) {
            if fs::read_link(entry.path())
                .is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
            {
                let fd: RawFd = entry.file_name().to_str().unwrap().parse().unwrap();
                // SAFETY: no socket of this process is closed before the test ends.
                let fd = unsafe { BorrowedFd::borrow_raw(fd) };
                if SockRef::from(&fd).peer_addr().is_ok_and(|peer| peer.is_ipv4()) {
                    times.push(keepalive(SockRef::from(&fd)).map(|time| time.as_secs()));
                }
            }
        }
        times.sort();
        assert_eq!(keepalive(SockRef::from(&plain)), None);
        assert_eq!(times, [None, Some(60), Some(60), Some(60)]);
    });
}
