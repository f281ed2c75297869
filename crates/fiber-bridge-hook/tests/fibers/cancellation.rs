//! How a cancellation, a timeout and a shutdown reach a hooked call.

use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::fiber;
use integration_tests::{DEADLINE, eventually, with_deadline};
use libc::{EAGAIN, ECANCELED, EPIPE};
use socket2::{Domain, SockRef, Socket, Type};

use crate::fixture::*;

const BRIEF: Duration = Duration::from_millis(10);

fn cancelled<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let fiber = blocked_in(call);
    fiber.cancel();
    fiber.join().unwrap()
}

#[test]
fn a_cancelled_connection_gives_no_answer_whether_that_came_before_or_after() {
    // None of these is ended by the five bytes below.
    let waits: [fn(&TcpStream) -> Option<i32>; 3] = [
        |mut stream| errno(stream.write(&vec![0; 64 << 20])).err(),
        |stream| {
            let whole = &mut [MaybeUninit::uninit(); 6];
            errno(SockRef::from(stream).recv_with_flags(whole, libc::MSG_WAITALL)).err()
        },
        |stream| poll_for(&[stream.as_raw_fd()], libc::POLLPRI).err(),
    ];
    for wait in waits {
        in_fiber(move || {
            let (near, mut far) = tcp();
            far.write_all(b"stale").unwrap();
            let (error, mut near) = cancelled(move || (wait(&near), near));
            assert_eq!(error, Some(ECANCELED));
            assert_eq!((errno(near.write(b"next")), read_byte(&near)), (Err(EPIPE), Ok(None)));
            far.write_all(b"late").unwrap();
            assert!(!matches!(read_byte(&near), Ok(Some(_))));
        });
    }
}

#[test]
fn a_connect_is_cancelled() {
    in_fiber(|| {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        listener.listen(0).unwrap();
        let address = listener.local_addr().unwrap().as_socket().unwrap();
        let _fills_the_backlog = TcpStream::connect(address).unwrap();
        poll(&[listener.as_raw_fd()]).unwrap();
        assert_eq!(cancelled(move || errno(TcpStream::connect(address)).err()), Some(ECANCELED));
    });
}

#[test]
fn a_socket_with_no_peer_is_still_usable() {
    in_fiber(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (error, listener) = cancelled(|| (errno(listener.accept()).err(), listener));
        assert_eq!(error, Some(ECANCELED));
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.accept().unwrap();

        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (error, socket) = cancelled(|| (errno(socket.recv(&mut [0])), socket));
        assert_eq!(error, Err(ECANCELED));
        socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
        assert_eq!(errno(socket.recv(&mut [0])), Ok(1));
    });
}

#[test]
fn a_pair_that_is_polled_beside_a_connection_is_spared() {
    in_fiber(|| {
        let ((near, far), (wake_up, mut waker)) = (tcp(), UnixStream::pair().unwrap());
        let fds = [near.as_raw_fd(), wake_up.as_raw_fd()];
        assert_eq!(cancelled(move || poll(&fds)), Err(ECANCELED));
        assert_eq!((read_byte(&far), errno(waker.write(b"x"))), (Ok(None), Ok(1)));
    });
}

#[test]
fn a_nonblocking_descriptor_is_never_failed_or_suspended() {
    in_fiber(|| {
        let (near, mut far) = tcp();
        near.set_nonblocking(true).unwrap();
        let seen = cancelled(move || {
            thread::sleep(BRIEF);
            let neighbour = fiber::spawn(|| {});
            let refused = (0..2000).all(|_| read_byte(&near) == Err(EAGAIN));
            (fiber::is_cancelled(), refused, neighbour.is_finished(), errno((&near).write(b"x")))
        });
        assert_eq!(seen, (true, true, false, Ok(1)));
        far.read_exact(&mut [0]).unwrap();
    });
}

#[test]
fn a_sleep_runs_to_its_end() {
    in_fiber(|| {
        let sleep = || {
            let start = Instant::now();
            thread::sleep(BRIEF);
            start.elapsed() >= BRIEF
        };
        assert!(cancelled(sleep));
        assert_eq!(fiber::timeout(BRIEF / 2, || hooked(sleep)), Ok(true));
    });
}

#[test]
fn a_command_that_has_to_fork_starts_in_a_cancelled_fiber() {
    in_fiber(|| {
        let linger = || {
            thread::sleep(BRIEF);
            Ok(())
        };
        // SAFETY: a sleep is safe after a fork.
        let start = move || unsafe { Command::new("true").pre_exec(linger).spawn().unwrap() };
        assert!(cancelled(start).wait().unwrap().success());
    });
}

#[test]
fn a_timeout_interrupts_from_outside_and_from_inside() {
    in_fiber(|| {
        let ((first, _a), (second, _b), mut seen) = (tcp(), tcp(), vec![]);
        let outer = fiber::timeout(BRIEF, || hooked(|| seen.push(read_byte(&first))));
        let inner = hooked(|| fiber::timeout(BRIEF, || seen.push(read_byte(&second))));
        assert_eq!((outer, inner), (Err(fiber::Elapsed), Err(fiber::Elapsed)));
        assert_eq!(seen, [Err(ECANCELED); 2]);
    });
}

#[test]
fn a_shield_keeps_the_connection() {
    in_fiber(|| {
        let (near, mut far) = tcp();
        let client = blocked_in(move || fiber::shield(|| read_byte(&near)));
        client.cancel();
        fiber::sleep(BRIEF);
        far.write_all(b"x").unwrap();
        assert_eq!(client.join().unwrap(), Ok(Some(b'x')));
    });
}

#[test]
fn a_loop_that_never_has_to_wait_shares_the_worker_and_is_cancelled() {
    in_fiber(|| {
        let (near, mut far) = tcp();
        far.write_all(b"x").unwrap();
        let peeks =
            move || std::iter::repeat_with(|| errno(near.peek(&mut [0]))).find(Result::is_err);
        assert_eq!(cancelled(peeks), Some(Err(ECANCELED)));
    });
}

#[test]
fn a_loop_that_ignores_the_cancellation_shares_the_worker() {
    in_fiber(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stubborn = blocked_in(move || while listener.accept().is_err() {});
        stubborn.cancel();
        fiber::sleep(BRIEF);
        let _client = TcpStream::connect(address).unwrap();
        stubborn.join().unwrap();
    });
}

#[test]
fn a_shutdown_fails_the_call() {
    with_deadline(|| {
        let (runtime, (near, _far)) = (one_worker(), tcp());
        let client = runtime.spawn_fiber(move || hooked(|| read_byte(&near)));
        eventually("it waits", || runtime.handle().metrics().workers[0].descriptors == 1);
        assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
        assert_eq!(client.join().unwrap(), Err(ECANCELED));
    });
}
