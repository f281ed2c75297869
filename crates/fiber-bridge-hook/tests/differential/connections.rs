//! `connect` and `accept`.

use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;

use libc::{EAGAIN, EALREADY, ECONNREFUSED, EINPROGRESS, EINVAL, EISCONN};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::harness::{BRIEF, alike, blocked_in, timing_out, when_blocked};
use crate::sys::*;

fn socket(domain: Domain) -> Socket {
    Socket::new(domain, Type::STREAM, None).unwrap()
}

/// A socket with an address of the kernel's choosing, which does not listen yet.
fn bound(domain: Domain) -> (Socket, SockAddr) {
    let socket = socket(domain);
    let any = match domain {
        Domain::UNIX => SockAddr::unix("").unwrap(),
        _ => SocketAddr::from(([127, 0, 0, 1], 0)).into(),
    };
    socket.bind(&any).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A listener whose backlog is full, with the connection that fills it.
fn full(domain: Domain) -> (Socket, SockAddr, Socket) {
    let ((listener, address), first) = (bound(domain), socket(domain));
    listener.listen(0).unwrap();
    first.connect(&address).unwrap();
    let mut entry = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    call!(poll(&mut entry, 1, -1)).unwrap();
    (listener, address, first)
}

fn connect(socket: &Socket, to: &SockAddr) -> Outcome {
    let before = flags_of(socket);
    let outcome = call!(connect(socket.as_raw_fd(), to.as_ptr().cast(), to.len()));
    assert_eq!(flags_of(socket), before);
    outcome
}

const DOMAINS: [Domain; 2] = [Domain::IPV4, Domain::UNIX];

#[test]
fn a_refused_socket_can_connect_later_but_only_once() {
    for domain in DOMAINS {
        let seen = alike(move || {
            let ((listener, address), client) = (bound(domain), socket(domain));
            let refusals = [connect(&client, &address), connect(&client, &address)];
            listener.listen(8).unwrap();
            (refusals, connect(&client, &address), connect(&client, &address))
        });
        assert_eq!(seen, ([Err(ECONNREFUSED); 2], Ok(0), Err(EISCONN)));
    }
}

#[test]
fn a_full_backlog_is_waited_out() {
    for domain in DOMAINS {
        let seen = alike(move || {
            let (listener, address, _first) = full(domain);
            let server = when_blocked(move || (listener.accept(), listener));
            (connect(&socket(domain), &address), server.join().0.is_ok())
        });
        assert_eq!(seen, (Ok(0), true));
    }
}

#[test]
fn a_full_backlog_meets_the_send_timeout_and_the_callers_nonblocking() {
    let seen = DOMAINS.map(|domain| {
        alike(move || {
            let (_listener, address, _first) = full(domain);
            let (timed, eager) = (socket(domain), socket(domain));
            timed.set_write_timeout(Some(BRIEF)).unwrap();
            eager.set_nonblocking(true).unwrap();
            let timed = [(); 2].map(|()| timing_out(|| connect(&timed, &address)));
            (timed, [(); 2].map(|()| connect(&eager, &address)))
        })
    });
    let (tcp, unix) = ([Err(EINPROGRESS), Err(EALREADY)], [Err(EAGAIN); 2]);
    assert_eq!(seen, [(tcp, tcp), (unix, unix)]);
}

#[test]
fn a_shutdown_ends_a_connect() {
    let seen = alike(|| {
        let ((_listener, address, _first), client) = (full(Domain::IPV4), socket(Domain::IPV4));
        let clone = client.try_clone().unwrap();
        when_blocked(move || clone.shutdown(Shutdown::Both));
        connect(&client, &address)
    });
    assert_eq!(seen, Err(libc::ECONNRESET));
}

#[test]
fn several_parties_accept_from_one_listener() {
    for domain in DOMAINS {
        let seen = alike(move || {
            let (listener, address) = bound(domain);
            listener.listen(8).unwrap();
            let listener = Arc::new(listener);
            let servers = [0, libc::SOCK_NONBLOCK, 0, libc::SOCK_NONBLOCK].map(|flags| {
                let listener = listener.clone();
                blocked_in(move || match flags {
                    0 => flags_of(&listener.accept_raw().unwrap().0),
                    _ => flags_of(&listener.accept4(flags).unwrap().0),
                })
            });
            let clients = [(); 4].map(|()| socket(domain));
            clients.iter().for_each(|client| client.connect(&address).unwrap());
            servers.map(|server| server.join().unwrap() as i32 & libc::O_NONBLOCK != 0)
        });
        assert_eq!(seen, [false, true, false, true]);
    }
}

#[test]
fn accept_fails_as_the_kernel_says() {
    for domain in DOMAINS {
        let seen = alike(move || {
            let (listener, _) = bound(domain);
            let (fd, null) = (listener.as_raw_fd(), ptr::null_mut());
            let accept = |flags| call!(accept4(fd, null, ptr::null_mut(), flags));
            let not_listening = accept(0);
            listener.listen(1).unwrap();
            let bad_flags = accept(1);
            listener.set_nonblocking(true).unwrap();
            let eager = accept(0);
            listener.set_nonblocking(false).unwrap();
            listener.set_read_timeout(Some(BRIEF)).unwrap();
            let timed = timing_out(|| accept(0));
            listener.set_read_timeout(None).unwrap();
            let clone = listener.try_clone().unwrap();
            when_blocked(move || clone.shutdown(Shutdown::Both));
            [not_listening, bad_flags, eager, timed, accept(0)]
        });
        assert_eq!(seen, [EINVAL, EINVAL, EAGAIN, EAGAIN, EINVAL].map(Err));
    }
}
