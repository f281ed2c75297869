//! Who is woken, by which reactor, and what is left behind.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};
use std::{pin, thread};

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::net::{Shutdown, TcpStream};
use fiber_bridge::{BlockingGet, Handle, Runtime, task, time};
use integration_tests::{eventually, on_every_host, with_deadline};
use socket2::SockRef;

use crate::fixture::{fill, listener, runtime, tcp_pair, waiting, would_wait};

fn read_byte(mut stream: &TcpStream) -> io::Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).map(|()| byte[0])
}

fn descriptors(runtime: &Handle) -> Vec<usize> {
    runtime.metrics().workers.iter().map(|worker| worker.descriptors).collect()
}

on_every_host! {
    fn each_of_many_readers_gets_a_byte() {
        let (client, mut server) = tcp_pair();
        let client = Arc::new(client);
        let read = |client: Arc<TcpStream>| waiting(move || read_byte(&client).unwrap());
        let readers = [(); 8].map(|()| read(client.clone()));
        (0..8).for_each(|byte| server.write_all(&[byte]).unwrap());
        let mut bytes = readers.map(|reader| reader.join().unwrap());
        bytes.sort();
        assert_eq!(bytes, [0, 1, 2, 3, 4, 5, 6, 7]);
    }

    fn cancelling_one_acceptor_leaves_the_others_their_connections() {
        let listener = Arc::new(listener());
        let [cancelled, others @ ..] = [(); 4].map(|()| {
            let listener = listener.clone();
            waiting(move || listener.accept().map(drop))
        });
        cancelled.cancel();
        assert!(Cancelled::matches(&cancelled.join().unwrap().unwrap_err()));
        let _clients = [(); 3].map(|()| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        others.into_iter().for_each(|acceptor| acceptor.join().unwrap().unwrap());
    }

    fn a_shutdown_wakes_a_reader_and_a_writer() {
        let (client, _server) = tcp_pair();
        let client = Arc::new(client);
        let (one, other) = (client.clone(), client.clone());
        let reader = waiting(move || read_byte(&one).unwrap_err().kind());
        let writer = waiting(move || io::copy(&mut io::repeat(0), &mut &*other).unwrap_err().kind());
        client.shutdown(Shutdown::Both).unwrap();
        assert_eq!(reader.join().unwrap(), ErrorKind::UnexpectedEof);
        assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
    }

    /// The data and the deadline race, many times.
    fn no_byte_is_lost_to_a_deadline() {
        let (client, mut server) = tcp_pair();
        server.set_nodelay(true).unwrap();
        thread::spawn(move || {
            for byte in 0..200 {
                thread::sleep(Duration::from_micros(900));
                server.write_all(&[byte]).unwrap();
            }
        });
        let mut received = Vec::new();
        while received.len() < 200 {
            let read = || received.extend(read_byte(&client));
            let _elapsed = fiber::timeout(Duration::from_millis(1), read);
        }
        assert!(received.into_iter().eq(0..200));
    }
}

/// Runs `send` while a reader on the same worker waits, so that all of it comes as one event.
fn read_after_one_event(send: fn(&TcpStream), expected: &'static [u8]) {
    with_deadline(move || {
        let test = move || {
            let (mut client, server) = tcp_pair();
            server.set_nodelay(true).unwrap();
            let mut received = [0; 64];
            let reader = waiting(move || {
                let mut length = 0;
                while length < expected.len() {
                    length += client.read(&mut received[length..]).unwrap();
                }
                assert_eq!(&received[..length], expected);
                client
            });
            send(&server);
            let client = reader.join().unwrap();
            drop(server);
            assert_eq!(io::read_to_string(client).unwrap(), "");
        };
        runtime(1).spawn_fiber(test).join().unwrap();
    });
}

#[test]
fn a_short_read_does_not_hide_the_end_of_the_stream() {
    let send = |mut server: &TcpStream| {
        server.write_all(b"last").and_then(|()| server.shutdown(Shutdown::Write)).unwrap();
    };
    read_after_one_event(send, b"last");
}

#[test]
fn a_short_read_does_not_hide_what_follows_urgent_data() {
    let send = |mut server: &TcpStream| {
        server.write_all(b"one").unwrap();
        SockRef::from(server).send_out_of_band(b"!").unwrap();
        server.write_all(b"two").unwrap();
    };
    read_after_one_event(send, b"onetwo");
}

#[test]
fn data_wins_over_a_timeout_that_passed_before_the_reader_ran() {
    with_deadline(|| {
        let test = || {
            let (client, mut server) = tcp_pair();
            server.set_nodelay(true).unwrap();
            let (limit, mut byte) = (Duration::from_millis(50), [0]);
            client.set_read_timeout(Some(limit)).unwrap();
            let mut read = Box::pin(client.read_async(&mut byte));
            assert!(would_wait(&mut read));
            fiber::sleep(2 * limit);
            server.write_all(&[1]).unwrap();
            assert_eq!(read.blocking_get().unwrap(), 1);

            // The wake-up that lost does not cut the next wait short.
            let start = Instant::now();
            assert_eq!(read_byte(&client).unwrap_err().kind(), ErrorKind::WouldBlock);
            assert!(start.elapsed() >= limit);
            client.set_read_timeout(None).unwrap();
            server.write_all(&[2]).unwrap();
            assert_eq!(read_byte(&client).unwrap(), 2);
            assert_eq!(Handle::current().metrics().workers[0].timers, 0);
        };
        runtime(1).spawn_fiber(test).join().unwrap();
    });
}

#[test]
fn a_socket_that_is_always_ready_lets_a_timer_fire() {
    with_deadline(|| {
        let (runtime, (client, mut server)) = (runtime(1), tcp_pair());
        server.write_all(b"x").unwrap();
        let other = client.try_clone().unwrap();
        // The fiber goes on after it is cancelled, until the second timer has fired.
        let (stop, stopped) = mpsc::channel::<()>();
        let fiber = runtime.spawn_fiber(move || {
            while stopped.try_recv().is_err() {
                _ = client.peek(&mut [0])
            }
        });
        let task = runtime.spawn(async move { while other.peek_async(&mut [0]).await.is_ok() {} });
        let timer = || runtime.spawn(async { time::sleep(Duration::from_millis(10)).await }).join();
        timer().unwrap();
        assert!(!fiber.is_finished() && !task.is_finished());
        fiber.cancel();
        timer().unwrap();
        stop.send(()).unwrap();
    });
}

#[test]
fn a_task_keeps_its_socket_while_that_sockets_worker_is_stuck() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(2).stall_threshold(Duration::MAX).build().unwrap();
        let ((client, mut server), (hold, held)) = (tcp_pair(), mpsc::channel::<()>());
        let (sticking, is_stuck) = mpsc::channel();
        let stuck = move || {
            assert!(would_wait(client.peek_async(&mut [0])));
            task::spawn(async move { futures::io::copy(&client, &mut &client).await });
            sticking.send(()).unwrap();
            held.recv()
        };
        runtime.handle().enter(|| fiber::Builder::new().worker(0).spawn(stuck)).unwrap();
        is_stuck.recv().unwrap();
        for byte in 0..50 {
            server.write_all(&[byte]).unwrap();
            assert_eq!(read_byte(&server).unwrap(), byte);
        }
        drop(hold);
    });
}

#[test]
fn a_socket_is_polled_by_the_worker_that_serves_it() {
    for waited_before in [false, true] {
        with_deadline(move || {
            let (runtime, (client, mut server)) = (runtime(2), tcp_pair());
            let acceptor = move || {
                assert!(!waited_before || would_wait(client.peek_async(&mut [0])));
                let echo = move || io::copy(&mut &client, &mut &client);
                fiber::Builder::new().worker(1).spawn(echo).unwrap()
            };
            let acceptor =
                runtime.handle().enter(|| fiber::Builder::new().worker(0).spawn(acceptor));
            let echo = acceptor.unwrap().join().unwrap();
            eventually("the socket was with worker 1", || {
                server.write_all(b"x").unwrap();
                assert_eq!(read_byte(&server).unwrap(), b'x');
                descriptors(runtime.handle()) == [0, 1]
            });
            drop(server);
            echo.join().unwrap().unwrap();
            assert_eq!(descriptors(runtime.handle()), [0, 0]);
        });
    }
}

#[test]
fn waiters_outlive_the_runtime_that_polled_their_socket() {
    with_deadline(|| {
        let (first, (client, mut server)) = (runtime(1), tcp_pair());
        client.set_nonblocking(true).unwrap();
        let held = fill(&client);
        client.set_nonblocking(false).unwrap();
        first.handle().enter(|| assert!(would_wait(client.peek_async(&mut [0]))));
        assert_eq!(descriptors(first.handle()), [1]);

        let client = Arc::new(client);
        let other = client.clone();
        let reader = waiting(move || read_byte(&client).unwrap());
        let writer = waiting(move || other.write_all_async(&vec![0; held]).blocking_get().unwrap());
        drop(first);
        server.write_all(&[7]).unwrap();
        assert_eq!(reader.join().unwrap(), 7);
        server.read_exact(&mut vec![0; 2 * held]).unwrap();
        writer.join().unwrap();
    });
}

#[test]
fn a_dropped_future_takes_its_waker_back() {
    struct Counted;

    impl Wake for Counted {
        fn wake(self: Arc<Self>) {}
    }

    let ((client, _server), counted, mut byte) = (tcp_pair(), Arc::new(Counted), [0]);
    {
        let (mut read, waker) =
            (pin::pin!(client.read_async(&mut byte)), Waker::from(counted.clone()));
        for _ in 0..3 {
            assert!(read.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
        assert_eq!(Arc::strong_count(&counted), 3);
    }
    assert_eq!(Arc::strong_count(&counted), 1);
}
