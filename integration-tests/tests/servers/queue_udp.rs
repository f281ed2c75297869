//! The queue server and client over UDP.

use std::io::ErrorKind;
use std::iter;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use fiber_bridge::{fiber, test, time};
use fiber_bridge_server::queue::{Builder, Event, Protocol, Server, Session};
use integration_tests::{DEADLINE, eventually, on_every_host, passes_in_child};

use crate::fixture::*;

on_every_host! {
    fn datagrams_keep_their_boundaries() {
        let server = Server::new();
        let client = Session::connect_udp(server.listen_udp(ANY_PORT).unwrap()).unwrap();
        let datagrams = [1, 0, 300, 65_507, 2].map(pattern);
        datagrams.iter().for_each(|datagram| client.send(datagram).unwrap());

        let session = server.connected();
        assert_eq!((server.data(), session.protocol()), (session.clone(), Protocol::Udp));
        for datagram in &datagrams {
            assert!(session.recv().unwrap().as_ref() == Some(datagram));
            session.send(datagram).unwrap();
        }
        for datagram in datagrams {
            assert!(client.recv().unwrap() == Some(datagram));
        }
        assert_fails(client.send(&pattern(65_508)), ErrorKind::InvalidInput, "65507");
    }
}

#[test]
fn each_peer_has_a_session_of_its_own() {
    let server = Server::new();
    let address = server.listen_udp(ANY_PORT).unwrap();
    let peers = [(); 3].map(|()| connect_udp(address));
    let sessions = peers.each_ref().map(|peer| {
        peer.send(b"hello").unwrap();
        (server.connected(), server.data()).0
    });
    for (peer, session) in peers.iter().zip(&sessions).rev() {
        assert_eq!(session.peer_addr(), peer.local_addr().unwrap());
        session.send(&session.id().to_le_bytes()).unwrap();
        assert_eq!(datagram(peer), session.id().to_le_bytes());
    }
}

#[test]
fn what_a_full_queue_drops_is_counted_and_empty_datagrams_are_bounded_too() {
    for (length, kept) in [(300, 3), (0, 31), (1_001, 0)] {
        let server = Builder::new().inbound_bytes(1_000).build().unwrap();
        let peer = connect_udp(server.listen_udp(ANY_PORT).unwrap());
        (0..40).for_each(|number| assert_eq!(peer.send(&vec![number; length]).unwrap(), length));

        let session = server.connected();
        eventually("the rest were dropped", || server.dropped().queue_full == 40 - u64::from(kept));
        assert_eq!(session.dropped(), server.dropped());
        let first: Vec<_> = (0..kept).map(|number| vec![number; length]).collect();
        assert_eq!(iter::from_fn(|| session.try_recv()).collect::<Vec<_>>(), first);
    }
}

#[test]
fn new_peers_beyond_the_limit_are_counted_until_a_session_ends() {
    let server = Builder::new().max_sessions(1).build().unwrap();
    let address = server.listen_udp(ANY_PORT).unwrap();
    let [first, second] = [(); 2].map(|()| connect_udp(address));
    first.send(b"1").unwrap();
    second.send(b"2").unwrap();
    eventually("the second was dropped", || server.dropped().no_session == 1);

    server.connected();
    server.data().close();
    server.closed();
    eventually("the second got in", || {
        second.send(b"2").is_ok() && server.try_next_event().is_ok()
    });
    assert_eq!(server.data().peer_addr(), second.local_addr().unwrap());
}

#[test]
fn a_silent_peer_expires_after_a_minute_and_may_come_back() {
    test::run_paused(|| {
        let server = Server::new();
        let peer = connect_udp(server.listen_udp(ANY_PORT).unwrap());
        let say = || {
            peer.send(b"hello").unwrap();
            iter::from_fn(|| server.next_event()).find(|event| matches!(event, Event::Data(_)))
        };
        let (session, start) = (say().unwrap().session().clone(), time::now());
        fiber::sleep(Duration::from_secs(45));
        assert_eq!(say().unwrap().session(), &session);
        fiber::sleep(Duration::from_secs(45));
        session.send(b"what we send does not keep it").unwrap();

        assert_fails(server.error(), ErrorKind::TimedOut, "idle_timeout");
        assert_eq!((time::now() - start).as_secs(), 45 + 60);
        assert_eq!(server.closed(), session);
        assert_fails(session.send(b"late"), ErrorKind::BrokenPipe, "closed");
        assert_ne!(say().unwrap().session(), &session);
        assert_eq!(server.sessions(), 1);
    });
}

#[test]
fn a_close_or_a_stop_sends_what_is_queued_and_an_abort_counts_it() {
    // One worker, which this fiber holds from the first send until the end.
    let end_with = |end: fn(&Server, &Session)| {
        test::run_paused(move || {
            let server = Builder::new().outbound_bytes(300).build().unwrap();
            let peer = UdpSocket::bind(ANY_PORT).unwrap();
            let session = server.connect_udp(peer.local_addr().unwrap()).unwrap();
            (0..3).for_each(|number| session.try_send(&[number; 100]).unwrap());
            assert_fails(session.try_send(b""), ErrorKind::WouldBlock, "full");
            assert_fails(session.send(&[0; 301]), ErrorKind::InvalidInput, "outbound_bytes");
            end(&server, &session);
            let flushed = session.flush().is_ok();
            if flushed {
                (0..3).for_each(|number| assert_eq!(datagram(&peer), [number; 100]));
            }
            (flushed, server.dropped().unsent)
        })
    };
    assert_eq!(end_with(|_, session| session.close()), (true, 0));
    assert_eq!(end_with(|server, _| assert!(server.stop(DEADLINE).is_clean())), (true, 0));
    assert_eq!(end_with(|_, session| session.abort()), (false, 3));
}

#[test]
fn a_stop_frees_the_port_and_a_client_is_told_that_nothing_listens() {
    passes_in_child(|| {
        let server = Server::new();
        let address = server.listen_udp(ANY_PORT).unwrap();
        let client = Session::connect_udp(address).unwrap();
        client.send(b"hello").unwrap();
        let _session = server.connected();
        assert_eq!(server.stop(DEADLINE).finished, 1);
        drop(UdpSocket::bind(address).unwrap());

        client.send(b"anybody?").unwrap();
        assert_fails(client.recv(), ErrorKind::ConnectionRefused, "");
    });
}

/// A connected client takes datagrams only from the address that it has called.
#[test]
fn a_wildcard_listener_answers_from_the_address_that_was_called() {
    let server = Server::new();
    let port = server.listen_udp("0.0.0.0:0").unwrap().port();
    let client = connect_udp(([127, 0, 0, 1], port).into());
    for host in [2, 1, 3] {
        client.connect((Ipv4Addr::new(127, 0, 0, host), port)).unwrap();
        client.send(b"?").unwrap();
        server.connected().send(&[host]).unwrap();
        server.data();
        assert_eq!(datagram(&client), [host]);
    }
}
