//! The ways in which a connection server ends.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, thread};

use fiber_bridge::channel::RecvTimeoutError;
use fiber_bridge::sync::Latch;
use fiber_bridge::{Runtime, fiber};
use fiber_bridge_server::{Connection, Server, StopReport, queue};
use integration_tests::{DEADLINE, eventually, passes_in_child, process, with_deadline};

use crate::fixture::*;

fn counts(report: StopReport) -> [usize; 3] {
    [report.finished, report.cancelled, report.remaining]
}

/// Acknowledges the start of each line with a dot, and answers it when it is whole.
fn lines(mut connection: Connection) -> io::Result<()> {
    while connection.wait_for_request()? {
        connection.write_all(b".")?;
        let mut line = String::new();
        connection.read_line(&mut line)?;
        let reply = format!("{} stopping: {}", line.trim(), connection.is_stopping());
        connection.write_all(reply.as_bytes())?;
    }
    Ok(())
}

/// In a process of its own, where no other test can fork with the listener open or take its port.
#[test]
fn a_stop_closes_the_listener_and_idle_connections_and_lets_requests_finish() {
    passes_in_child(|| {
        let Served { server, address, incidents } = serve(Server::builder(), lines);
        let (idle, mut busy) = (connect(address), connect(address));
        assert_echoes(&busy, b".");

        let stop = thread::spawn(|| server.stop(DEADLINE));
        assert_eq!(rest_of(idle), b"");
        assert_fails(TcpStream::connect(address), io::ErrorKind::ConnectionRefused, "");
        busy.write_all(b"..\n").unwrap();
        assert_eq!(rest_of(busy), b"... stopping: true");
        assert_eq!(counts(stop.join().unwrap()), [2, 0, 0]);
        assert!(incidents.try_recv().is_err());
    });
}

#[test]
fn at_the_deadline_the_rest_are_cancelled_in_any_wait() {
    let served = serve(Server::builder(), |mut connection| {
        if connection.fill_buf()? == b"sleep" {
            connection.write_all(b"sleep")?;
            fiber::sleep(Duration::MAX);
        }
        echo(connection)
    });
    let clients = ["read", "sleep"].map(|request| {
        let client = connect(served.address);
        assert_echoes(&client, request.as_bytes());
        client
    });
    let [finished, cancelled, remaining] = counts(with_deadline(|| served.server.stop(BRIEF)));
    // On a busy machine they may take longer to unwind than the stop waits for.
    assert_eq!((finished, cancelled + remaining), (0, 2));
    assert_eq!(clients.map(rest_of), [b"", b""]);
    assert!(served.incidents.try_recv().is_err(), "a cancellation is no incident");
}

#[test]
fn a_cancelled_handler_still_flushes() {
    let served = serve(Server::builder(), |mut connection| {
        let mut farewell = io::BufWriter::new(connection.writer());
        farewell.write_all(b"goodbye")?;
        io::copy(&mut connection, &mut farewell.get_ref().clone()).map(drop)
    });
    let client = connect(served.address);
    assert_echoes(&client, b"hello");
    assert!(!with_deadline(|| served.server.stop(BRIEF)).is_clean());
    assert_eq!(rest_of(client), b"goodbye");
}

#[test]
fn a_handler_that_cannot_be_cancelled_does_not_hold_up_the_stop() {
    let release = Arc::new(Latch::new(1));
    let released = release.clone();
    let served = serve(Server::builder(), move |mut connection| {
        fiber::shield(|| {
            connection.write_all(b".")?;
            released.wait();
            connection.write_all(b"done")
        })
    });
    let client = connect(served.address);
    client.peek(&mut [0]).unwrap();
    let report = with_deadline(|| served.server.stop(Duration::ZERO));
    assert_eq!((counts(report), report.is_clean()), ([0, 0, 1], false));
    release.count_down();
    assert_eq!(rest_of(client), b".done");
}

#[test]
fn dropping_the_server_cancels_its_handlers() {
    passes_in_child(|| {
        let served = serve(Server::builder(), echo);
        let client = connect(served.address);
        assert_echoes(&client, b"hello");
        drop(served.server);
        assert_eq!(rest_of(client), b"");
        eventually("the listener closed", || TcpStream::connect(served.address).is_err());
    });
}

#[test]
fn a_shutdown_of_the_runtime_ends_the_server() {
    let runtime = Runtime::builder().workers(2).build().unwrap();
    let served = runtime.handle().enter(|| serve(Server::builder(), echo));
    let client = connect(served.address);
    assert_echoes(&client, b"hello");
    assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
    assert_eq!(rest_of(client), b"");
    with_deadline(|| served.server.wait());
}

#[test]
fn a_stop_that_gives_up_on_a_reply_is_not_clean() {
    let served = serve(Server::builder().io_timeout(BRIEF), |mut connection| {
        connection.write_all(b".")?;
        while !connection.is_stopping() {
            fiber::sleep(Duration::from_millis(1));
        }
        io::copy(&mut io::repeat(0), &mut connection).map(drop)
    });
    let client = connect(served.address);
    client.peek(&mut [0]).unwrap();
    let report = served.server.stop(DEADLINE);
    assert_eq!((counts(report), report.truncated, report.is_clean()), ([0, 0, 0], 1, false));
}

#[test]
fn a_handler_that_gives_up_on_a_reply_and_is_then_cancelled_counts_once() {
    let served = serve(Server::builder().io_timeout(BRIEF), |mut connection| {
        let is_stubborn = connection.fill_buf()? == b"stubborn";
        connection.write_all(b".")?;
        while !connection.is_stopping() {
            fiber::sleep(Duration::from_millis(1));
        }
        if is_stubborn {
            io::copy(&mut io::repeat(0), &mut connection).unwrap_err();
            fiber::sleep(Duration::MAX);
        }
        Ok(())
    });
    let _clients = ["stubborn", "polite"].map(|word| {
        let mut client = connect(served.address);
        client.write_all(word.as_bytes()).unwrap();
        client.peek(&mut [0]).unwrap();
        client
    });
    let report = served.server.stop(Duration::from_secs(3));
    assert_eq!((counts(report), report.truncated), ([1, 1, 0], 0));
}

#[cfg(target_os = "linux")]
#[test]
fn a_peer_that_resets_during_a_stop_truncates_only_a_reply_that_it_has_not_taken() {
    use std::io::Read;
    use std::sync::mpsc;

    use socket2::SockRef;

    for takes_it in [true, false] {
        let (report, written) = mpsc::channel();
        let served = serve(Server::builder(), move |mut connection| {
            // A direct read, so that the rest stays with the kernel.
            connection.read_exact(&mut [0; 8_192])?;
            SockRef::from(&connection).set_write_timeout(Some(BRIEF))?;
            report.send(iter::from_fn(|| connection.write(&[1; 50_000]).ok()).sum()).unwrap();
            while !connection.is_stopping() {
                fiber::sleep(Duration::from_millis(1));
            }
            report.send(0).unwrap();
            Ok(())
        });
        let mut client = connect(served.address);
        client.write_all(&[0; 10_000]).unwrap();
        let length: usize = written.recv_timeout(DEADLINE).unwrap();
        let stop = thread::spawn(|| served.server.stop(DEADLINE));
        written.recv_timeout(DEADLINE).unwrap();
        if takes_it {
            assert_eq!(rest_of(&client).len(), length);
            // This sends the acknowledgement that the kernel may be holding back.
            SockRef::from(&client).set_tcp_quickack(true).unwrap();
        }
        reset(client);
        assert_eq!(stop.join().unwrap().is_clean(), takes_it);
    }
}

#[test]
fn a_queue_servers_stop_that_drops_queued_bytes_is_not_clean() {
    let server = queue::Server::builder().outbound_bytes(16 << 20).linger(BRIEF).build().unwrap();
    let _never_reads = connect(server.listen_tcp(ANY_PORT).unwrap());
    server.connected().send(&vec![0; 16 << 20]).unwrap();
    let report = server.stop(DEADLINE);
    assert_eq!((counts(report), report.truncated, report.is_clean()), ([0, 0, 0], 1, false));
}

#[test]
fn a_plain_thread_needs_no_descriptor_to_wait_for_a_server_or_to_stop_it() {
    passes_in_child(|| {
        let runtime = Runtime::builder().workers(1).build().unwrap();
        let start = || (queue::Server::new(), serve(Server::builder(), lines));
        let (server, served) = runtime.handle().enter(start);
        let clients = [server.listen_tcp(ANY_PORT).unwrap(), served.address].map(connect);
        // With no time limit, which might start the default runtime while that is still possible.
        let session = server.next_event().unwrap().session().clone();
        assert_echoes(&clients[1], b".");

        process::set_limit(libc::RLIMIT_NOFILE, 64);
        let _hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_eq!(server.next_event_timeout(BRIEF).unwrap_err(), RecvTimeoutError::Timeout);
        assert_fails(session.recv_timeout(BRIEF), io::ErrorKind::WouldBlock, "");
        assert_eq!(counts(server.stop(BRIEF)), [0, 1, 0]);
        let report = served.server.stop(BRIEF);
        assert_eq!(report.cancelled + report.remaining, 1);
    });
}
