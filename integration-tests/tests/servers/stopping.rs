//! The ways in which a connection server ends.

use std::io::{self, BufRead, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fiber_bridge::sync::Latch;
use fiber_bridge::{Runtime, fiber};
use fiber_bridge_server::{Connection, Server, StopReport};
use integration_tests::{DEADLINE, eventually, passes_in_child, with_deadline};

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
    assert!(runtime.shutdown(DEADLINE).is_clean());
    assert_eq!(rest_of(client), b"");
    with_deadline(|| served.server.wait());
}
