//! The queue server and client over TCP.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;
use std::{iter, thread};

use fiber_bridge::channel::TryRecvError;
use fiber_bridge::{Runtime, fiber, task};
use fiber_bridge_server::queue::{Builder, Event, Protocol, Server, Session};
use integration_tests::{
    DEADLINE, eventually, on_every_host, passes_in_child, process, with_deadline,
};

use crate::fixture::*;

/// More than the kernel's buffers hold on both sides of a connection that nobody reads.
const LARGE: usize = 16 << 20;

/// A server, its one session, and the other end of that.
fn pair(settings: Builder) -> (Server, Session, TcpStream) {
    let server = settings.build().unwrap();
    let peer = connect(server.listen_tcp(ANY_PORT).unwrap());
    let session = server.connected();
    (server, session, peer)
}

fn everything_from(session: &Session) -> Vec<u8> {
    iter::from_fn(|| session.recv_timeout(DEADLINE).unwrap()).collect::<Vec<_>>().concat()
}

on_every_host! {
    fn tells_of_connect_data_and_close() {
        let server = Server::new();
        let client = Session::connect_tcp(server.listen_tcp(ANY_PORT).unwrap()).unwrap();
        let session = server.connected();
        assert_eq!((session.protocol(), server.sessions()), (Protocol::Tcp, 1));

        for byte in [b"a", b"b"] {
            client.send(byte).unwrap();
            assert_eq!(server.data(), session);
            assert_eq!([session.try_recv(), session.try_recv()], [Some(byte.to_vec()), None]);
            session.send(byte).unwrap();
            assert_eq!(client.recv().unwrap().unwrap(), byte);
        }
        drop(client);
        assert_eq!(server.closed(), session);
        assert_eq!(session.recv().unwrap(), None);
        assert!(server.stop(DEADLINE).is_clean());
        assert!(server.next_event().is_none());
    }
}

#[test]
fn tasks_use_the_async_forms() {
    let exchange = task::spawn(async {
        let server = Server::new();
        let address = server.listen_tcp_async(ANY_PORT).await?;
        let client = Builder::new().connect_tcp_async(address).await?;
        client.send_async(b"a").await?;
        client.flush_async().await?;
        let session = server.next_event_async().await.unwrap().session().clone();
        session.recv_async().await
    });
    assert_eq!(with_deadline(|| exchange.join()).unwrap().unwrap().unwrap(), b"a");
}

#[test]
fn a_full_inbound_queue_holds_the_peer_back_and_loses_nothing() {
    let (_server, session, mut peer) = pair(Builder::new().inbound_bytes(5_000));
    let bytes = pattern(LARGE);
    peer.set_write_timeout(Some(BRIEF)).unwrap();
    let mut written = 0;
    while let Ok(length @ 1..) = peer.write(&bytes[written..]) {
        written += length;
    }
    assert!(written < LARGE, "the peer was never held back");
    eventually("the queue filled", || session.inbound_bytes() == 5_000);

    peer.set_write_timeout(Some(DEADLINE)).unwrap();
    let rest = bytes[written..].to_vec();
    thread::spawn(move || peer.write_all(&rest).unwrap());
    let mut received = Vec::new();
    while let Some(message) = session.recv_timeout(DEADLINE).unwrap() {
        assert!(message.len() <= 5_000);
        received.extend(message);
    }
    assert!(received == bytes);
}

/// Sends until neither the kernel nor the queue takes more, and returns what went in.
fn fill(session: &Session) -> Vec<u8> {
    let bytes = pattern(LARGE);
    let is_taken =
        |piece: &&[u8]| fiber::timeout(4 * BRIEF, || session.send(piece).unwrap_or(())).is_ok();
    let sent = bytes.chunks(32 * 1024).take_while(is_taken).collect::<Vec<_>>().concat();
    assert!(sent.len() < LARGE, "the sender was never held back");
    sent
}

#[test]
fn a_full_outbound_queue_holds_the_sender_back_and_a_close_sends_it_all() {
    let (server, session, mut peer) = pair(Builder::new().outbound_bytes(100_000).linger(DEADLINE));
    let mut sent = fill(&session);
    while session.try_send(b"12345").is_ok() {
        sent.extend(b"12345");
    }
    assert!(session.outbound_bytes() <= 100_000);
    assert_fails(session.try_send(&[0; 100_001]), ErrorKind::InvalidInput, "outbound_bytes");

    session.close();
    assert_fails(session.send(b"late"), ErrorKind::BrokenPipe, "closed");
    // Bytes that nobody will read must not make the close a reset.
    peer.write_all(&pattern(1 << 20)).unwrap();
    assert!(rest_of(peer) == sent);
    session.flush().unwrap();
    server.closed();
}

#[test]
fn sends_larger_than_the_queue_arrive_whole_and_unmixed() {
    let (_server, session, peer) = pair(Builder::new().outbound_bytes(1_000));
    let send = |byte| {
        let session = session.clone();
        fiber::spawn(move || (0..5).for_each(|_| session.send(&[byte; 30_000]).unwrap()))
    };
    let _senders = [1, 2, 3, 4].map(send);
    let received = rest_of(peer.take(4 * 5 * 30_000));
    assert!(received.chunks(30_000).all(|message| message == [message[0]; 30_000]));
    assert_eq!(received.iter().map(|&byte| usize::from(byte)).sum::<usize>(), 10 * 5 * 30_000);
}

#[test]
fn a_peer_that_has_finished_is_answered_until_the_last_handle_goes() {
    let (server, session, mut peer) = pair(Builder::new());
    peer.write_all(b"?").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    server.data();
    server.closed();
    assert_eq!(everything_from(&session), b"?");
    session.send(b"!").unwrap();
    drop(session);
    assert_eq!(rest_of(peer), b"!");
    eventually("the session ended", || server.sessions() == 0);
}

#[test]
fn a_client_can_finish_and_go_on_receiving() {
    let served = serve(fiber_bridge_server::Server::builder(), echo);
    let client = Session::connect_tcp(served.address).unwrap();
    client.send(&pattern(100_000)).unwrap();
    client.finish();
    assert!(everything_from(&client) == pattern(100_000));
}

#[test]
fn an_outgoing_session_has_events() {
    let (listener, server) = (TcpListener::bind(ANY_PORT).unwrap(), Server::new());
    let session = server.connect_tcp(listener.local_addr().unwrap()).unwrap();
    assert_eq!(session.peer_addr(), listener.local_addr().unwrap());
    listener.accept().unwrap().0.write_all(b"!").unwrap();
    assert_eq!(
        [server.connected(), server.data(), server.closed()],
        [(); 3].map(|()| session.clone())
    );
}

#[test]
fn a_reset_is_told_after_the_data_that_came_before_it() {
    let (server, session, mut peer) = pair(Builder::new());
    peer.write_all(b"!").unwrap();
    server.data();
    reset(peer);
    assert_fails(server.error(), ErrorKind::ConnectionReset, "");
    server.closed();
    assert_eq!(session.recv().unwrap().unwrap(), b"!");
    assert_fails(session.recv(), ErrorKind::ConnectionReset, "");
    eventually("sends failed", || session.send(b"late").is_err());
}

#[test]
fn a_failed_send_does_not_lose_what_the_kernel_has_received() {
    let (_server, session, mut peer) = pair(Builder::new().inbound_bytes(100));
    peer.write_all(&pattern(5_000)).unwrap();
    eventually("the queue filled", || session.inbound_bytes() == 100);
    reset(peer);
    eventually("sends failed", || session.send(b"late").is_err());
    let received: Vec<_> = iter::from_fn(|| session.recv().ok()?).collect();
    assert!(received.concat() == pattern(5_000));
}

#[test]
fn a_close_gives_up_on_a_peer_that_takes_nothing() {
    let (server, session, _peer) = pair(Builder::new().outbound_bytes(LARGE).linger(BRIEF));
    session.send(&vec![0; LARGE]).unwrap();
    let sender = session.clone();
    let blocked = thread::spawn(move || sender.send(&vec![0; LARGE]));
    session.close();
    assert_fails(blocked.join().unwrap(), ErrorKind::BrokenPipe, "closed");
    assert_fails(server.error(), ErrorKind::TimedOut, "linger");
    server.closed();
    assert_fails(session.flush(), ErrorKind::TimedOut, "linger");
}

#[test]
fn a_silent_peer_expires() {
    let (server, _session, peer) = pair(Builder::new().idle_timeout(BRIEF));
    assert_fails(server.error(), ErrorKind::TimedOut, "idle_timeout");
    server.closed();
    assert_eq!(rest_of(peer), b"");
}

#[test]
fn an_interrupted_receive_takes_nothing() {
    let (_server, session, mut peer) = pair(Builder::new());
    assert_fails(session.recv_timeout(BRIEF), ErrorKind::WouldBlock, "");
    assert!(fiber::timeout(BRIEF, || session.recv()).is_err());
    peer.write_all(b"!").unwrap();
    assert_eq!(session.recv_timeout(DEADLINE).unwrap().unwrap(), b"!");
}

#[test]
fn a_session_counts_against_the_limit_until_its_events_are_taken() {
    let server = Builder::new().max_sessions(1).build().unwrap();
    let address = server.listen_tcp(ANY_PORT).unwrap();
    let [first, second] = [(); 2].map(|()| connect(address));
    server.connected().abort();
    assert_eq!(rest_of(first), b"");
    thread::sleep(BRIEF);
    assert_eq!(server.sessions(), 0);

    assert_fails(server.error(), ErrorKind::ConnectionAborted, "aborted");
    server.closed();
    assert_eq!(server.connected().peer_addr(), second.local_addr().unwrap());
}

#[test]
fn a_stop_sends_what_is_queued_and_aborts_at_its_deadline() {
    let (server, session, peer) = pair(Builder::new());
    let sent = fill(&session);
    let reader = thread::spawn(|| rest_of(peer));
    let report = server.stop(DEADLINE);
    assert_eq!((report.finished, report.cancelled), (1, 0));
    assert!(reader.join().unwrap() == sent);
    assert_fails(server.listen_tcp(ANY_PORT), ErrorKind::NotConnected, "stopped");

    let (server, _session, _peer_that_stays) = pair(Builder::new().linger(Duration::MAX));
    let report = server.stop(BRIEF);
    assert_eq!((report.finished, report.cancelled), (0, 1));
    assert_fails(server.error(), ErrorKind::ConnectionAborted, "aborted");
    server.closed();
    assert_eq!(server.try_next_event().unwrap_err(), TryRecvError::Disconnected);
}

#[test]
fn dropping_the_server_or_its_runtime_ends_the_sessions() {
    let (server, session, peer) = pair(Builder::new());
    drop(server);
    assert_eq!(rest_of(peer), b"");
    assert_fails(session.recv_timeout(DEADLINE), ErrorKind::ConnectionAborted, "aborted");

    let runtime = Runtime::builder().workers(1).build().unwrap();
    let (server, session, _peer) = runtime.handle().enter(|| pair(Builder::new()));
    assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
    assert_fails(session.recv_timeout(DEADLINE), ErrorKind::ConnectionAborted, "aborted");
    assert_fails(server.error(), ErrorKind::ConnectionAborted, "aborted");
    server.closed();
}

#[test]
fn many_sessions_are_echoed_by_several_threads_and_leave_no_descriptor() {
    passes_in_child(|| {
        let server = Builder::new().inbound_bytes(3_000).build().unwrap();
        let descriptors = process::descriptors();
        let address = server.listen_tcp(ANY_PORT).unwrap();
        let take_events = || {
            while let Some(event) = server.next_event() {
                let Event::Connected(session) = event else { continue };
                fiber::spawn(move || {
                    while let Some(bytes) = session.recv().unwrap() {
                        session.send(&bytes).unwrap();
                    }
                });
            }
        };
        let client = move |number: usize| {
            fiber::spawn(move || {
                let (session, bytes) =
                    (Session::connect_tcp(address).unwrap(), pattern(20_000 + number));
                session.send(&bytes).unwrap();
                session.finish();
                everything_from(&session) == bytes
            })
        };
        thread::scope(|scope| {
            let _takers = [scope.spawn(take_events), scope.spawn(take_events)];
            let clients: Vec<_> = (0..200).map(client).collect();
            let right = clients
                .into_iter()
                .filter_map(|client| client.join().ok())
                .filter(|&right| right)
                .count();
            assert!(server.stop(DEADLINE).is_clean());
            assert_eq!(right, 200);
        });
        eventually("the descriptors were closed", || process::descriptors() == descriptors);
    });
}

#[test]
fn a_setting_of_zero_is_refused_by_name() {
    for (settings, name) in [
        (Builder::new().max_sessions(0), "max_sessions"),
        (Builder::new().inbound_bytes(0), "inbound_bytes"),
        (Builder::new().outbound_bytes(0), "outbound_bytes"),
        (Builder::new().idle_timeout(Duration::ZERO), "idle_timeout"),
        (Builder::new().linger(Duration::ZERO), "linger"),
    ] {
        assert_fails(settings.build(), ErrorKind::InvalidInput, name);
    }
}
