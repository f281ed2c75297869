//! Serving connections: the limit, the timeouts, and failures that the server survives.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use fiber_bridge::net::TcpListener;
use fiber_bridge::runtime::{JobKind, JobState, WaitReason};
use fiber_bridge::{Runtime, fiber, test, time};
use fiber_bridge_server::{Connection, Incident, Server};
use integration_tests::{DEADLINE, eventually, on_every_host, passes_in_child, process};

use crate::fixture::*;

on_every_host! {
    fn serves_and_stops() {
        let served = serve(Server::builder(), echo);
        let client = fiber_bridge::net::TcpStream::connect(served.address).unwrap();
        assert_echoes(client, &pattern(20_000));
        assert!(served.server.stop(DEADLINE).is_clean());
    }
}

#[test]
fn a_dump_says_that_a_handler_waits_for_its_socket_and_not_for_its_timeouts() {
    let runtime = Runtime::new().unwrap();
    let settings = Server::builder().io_timeout(DEADLINE).idle_timeout(DEADLINE);
    let served = runtime.handle().enter(|| serve(settings, echo));
    let (_silent, mut deaf) = (connect(served.address), connect(served.address));
    thread::spawn(move || io::copy(&mut io::repeat(0), &mut deaf));
    eventually("one reads and one writes", || {
        let jobs = runtime.handle().jobs();
        let fibers = || jobs.iter().filter(|job| job.kind == JobKind::Fiber);
        [WaitReason::Readable, WaitReason::Writable]
            .into_iter()
            .all(|reason| fibers().any(|job| job.state == JobState::Waiting(reason)))
    });
}

#[test]
fn serves_a_unix_socket() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let server = Server::builder().serve(UnixListener::bind(&path).unwrap(), echo).unwrap();
    assert_eq!(server.local_addr().to_string(), path.to_str().unwrap());

    let client = UnixStream::connect(&path).unwrap();
    client.set_read_timeout(Some(DEADLINE)).unwrap();
    assert_echoes(client, b"hello");
}

#[test]
fn a_handler_runs_in_a_fiber_and_knows_its_peer() {
    let served = serve(Server::builder(), |mut connection| {
        let reply = format!("{} {}", fiber::is_fiber(), connection.peer_addr());
        connection.write_all(reply.as_bytes())
    });
    let client = connect(served.address);
    assert_eq!(rest_of(&client), format!("true {}", client.local_addr().unwrap()).as_bytes());
}

#[test]
fn buffered_and_direct_reads_keep_the_order() {
    let served = serve(Server::builder(), |mut connection| {
        for size in [1, 0, 5_000, 100, 4_096, 20_000].into_iter().cycle() {
            let mut bytes = vec![0; size];
            if !connection.wait_for_request()? {
                break;
            }
            let length = connection.read(&mut bytes)?;
            connection.write_all(&bytes[..length])?;
            let length = connection.read(&mut bytes)?;
            connection.write_all(&bytes[..length])?;
        }
        Ok(())
    });
    assert_echoes(connect(served.address), &pattern(50_000));
}

#[test]
fn the_limit_holds_accepts_back() {
    let served = serve(Server::builder().max_connections(2), echo);
    let [first, second, mut third] = [(); 3].map(|()| connect(served.address));
    third.write_all(b"3").unwrap();
    for _ in 0..20 {
        assert_echoes(&first, b"1");
        assert_echoes(&second, b"2");
    }
    third.set_read_timeout(Some(BRIEF)).unwrap();
    assert_fails(third.read(&mut [0]), ErrorKind::WouldBlock, "");
    assert_eq!(served.server.connections(), 2);

    drop(first);
    third.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut reply = [0];
    third.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"3");
}

#[test]
fn a_panic_or_an_error_ends_one_connection_and_is_reported() {
    let served = serve(Server::builder().max_connections(2), |mut connection| {
        match connection.fill_buf()? {
            b"panic" => panic!("out of tea"),
            b"error" => Err(io::Error::other("out of milk")),
            _ => echo(connection),
        }
    });
    let bystander = connect(served.address);
    assert_echoes(&bystander, b"before");
    for (request, cause) in [("panic", "panicked: out of tea"), ("error", "out of milk")] {
        let mut client = connect(served.address);
        client.write_all(request.as_bytes()).unwrap();
        assert_eq!(rest_of(&client), b"");

        let (incident, peer) = (served.incident(), client.local_addr().unwrap().to_string());
        assert_eq!(matches!(incident, Incident::Panic(..)), request == "panic");
        assert!(incident.to_string().contains(&peer) && incident.to_string().ends_with(cause));
    }
    assert_echoes(&bystander, b"after");
    assert_echoes(connect(served.address), b"new");
}

#[test]
fn an_incident_goes_to_standard_error_by_default() {
    let stderr = passes_in_child(|| {
        let server = Server::bind(ANY_PORT, |_| Err(io::Error::other("out of milk"))).unwrap();
        rest_of(connect(server.local_addr().as_tcp().unwrap()));
        server.stop(DEADLINE);
    });
    assert!(stderr.contains("connection from 127.0.0.1:") && stderr.contains("out of milk"));
}

#[test]
fn a_reporter_that_panics_does_not_end_the_server() {
    let settings = Server::builder().max_connections(1).on_incident(|_| panic!("out of ink"));
    let handler =
        |mut connection: Connection| connection.write_all(b"!").and(Err(io::Error::other("")));
    let server = settings.serve(TcpListener::bind(ANY_PORT).unwrap(), handler).unwrap();
    for _ in 0..3 {
        assert_eq!(rest_of(connect(server.local_addr().as_tcp().unwrap())), b"!");
    }
}

#[test]
fn a_connection_beyond_max_fibers_is_closed_and_reported() {
    let runtime = Runtime::builder().workers(1).max_fibers(1).build().unwrap();
    let served = runtime.handle().enter(|| serve(Server::builder(), echo));
    let first = connect(served.address);
    assert_echoes(&first, b"1");

    assert_eq!(rest_of(connect(served.address)), b"");
    let incident = served.incident();
    assert!(matches!(incident, Incident::Refused(..)), "{incident}");
    assert!(incident.to_string().contains("max_fibers"), "{incident}");
    assert_echoes(&first, b"2");
}

#[test]
fn out_of_descriptors_it_backs_off_and_recovers() {
    passes_in_child(|| {
        let served = serve(Server::builder(), echo);
        assert_echoes(connect(served.address), b"warm");
        eventually("the connection ended", || served.server.connections() == 0);

        process::set_limit(libc::RLIMIT_NOFILE, 64);
        let client =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        client.connect(&served.address.into()).unwrap();
        let Incident::Accept(error) = served.incident() else { panic!("another incident") };
        assert_eq!(error.raw_os_error(), Some(libc::EMFILE));

        // A loop that spins never lets its worker sleep, and so would use all of this time.
        let (start, before) = (Instant::now(), cpu_time());
        thread::sleep(Duration::from_millis(500));
        assert!(cpu_time() - before < start.elapsed() / 5);
        assert!(served.incidents.try_recv().is_err(), "it is reported once");

        drop(hoard);
        assert_echoes(client, b"served at last");
    });
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn a_silent_client_meets_the_idle_timeout() {
    let served = serve(Server::builder().idle_timeout(BRIEF), echo);
    let start = Instant::now();
    assert_eq!(rest_of(connect(served.address)), b"");
    assert!(start.elapsed() >= BRIEF);
    assert_fails(served.error(), ErrorKind::TimedOut, "idle_timeout");
}

#[test]
fn a_client_that_does_not_read_meets_the_io_timeout() {
    let flood =
        |mut connection: Connection| io::copy(&mut io::repeat(0), &mut connection).map(drop);
    let served = serve(Server::builder().io_timeout(BRIEF), flood);
    let _client = connect(served.address);
    assert_fails(served.error(), ErrorKind::TimedOut, "io_timeout");
}

/// How long `wait` lasts on a paused clock, and what it gives, with an idle timeout of 60 s and a
/// client that sends nothing. Another fiber writes to the client every 10 s, `writes` times.
fn waited(
    io_timeout: u64,
    writes: u32,
    wait: fn(&mut Connection) -> io::Result<bool>,
) -> (u64, io::Result<bool>) {
    test::run_paused(move || {
        let (report, outcome) = fiber_bridge::channel::bounded(1);
        let settings = Server::builder()
            .idle_timeout(Duration::from_secs(60))
            .io_timeout(Duration::from_secs(io_timeout));
        // Connected first, so that the clock does not run ahead of the accept.
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let _client = connect(listener.local_addr().unwrap());
        let server = settings.serve(listener, move |mut connection| {
            let (start, mut writer) = (time::now(), connection.writer());
            let _writing = fiber::spawn(move || {
                for _ in 0..writes {
                    fiber::sleep(Duration::from_secs(10));
                    writer.write_all(b".").unwrap();
                }
            })
            .cancel_on_drop();
            let outcome = wait(&mut connection);
            report.send(((time::now() - start).as_secs(), outcome)).map_err(io::Error::other)
        });
        let _server = server.unwrap();
        outcome.recv().unwrap()
    })
}

#[test]
fn writes_put_off_the_idle_timeout_but_not_the_io_timeout() {
    let read = |connection: &mut Connection| connection.read(&mut [0]).map(|length| length > 0);
    let (seconds, outcome) = waited(1_000, 9, read);
    assert_eq!(seconds, 90 + 60);
    assert_fails(outcome, ErrorKind::TimedOut, "idle_timeout");

    let (seconds, outcome) = waited(25, 9, read);
    assert_eq!(seconds, 25);
    assert_fails(outcome, ErrorKind::TimedOut, "io_timeout");
}

#[test]
fn between_requests_only_the_idle_timeout_applies_and_is_no_error() {
    let (seconds, outcome) = waited(5, 0, Connection::wait_for_request);
    assert_eq!((seconds, outcome.unwrap()), (60, false));
}

#[test]
fn a_writer_does_not_keep_its_connection_open() {
    let (keep, kept) = mpsc::channel();
    let served = serve(Server::builder(), move |connection| {
        keep.send(connection.writer()).map_err(io::Error::other)
    });
    assert_eq!(rest_of(connect(served.address)), b"");
    let mut writer = kept.recv().unwrap();
    assert_fails(writer.write(b"late"), ErrorKind::BrokenPipe, "");
}

#[test]
fn a_setting_of_zero_is_refused_by_name() {
    for (settings, name) in [
        (Server::builder().max_connections(0), "max_connections"),
        (Server::builder().idle_timeout(Duration::ZERO), "idle_timeout"),
        (Server::builder().io_timeout(Duration::ZERO), "io_timeout"),
    ] {
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        assert_fails(settings.serve(listener, echo), ErrorKind::InvalidInput, name);
    }
}

#[test]
fn the_largest_settings_are_no_limit() {
    let settings = Server::builder().max_connections(usize::MAX).idle_timeout(Duration::MAX);
    let served = serve(settings, echo);
    assert_echoes(connect(served.address), b"hello");
    assert!(served.server.stop(Duration::MAX).is_clean());
}
