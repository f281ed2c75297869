//! The standard library, and the example.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use integration_tests::{eventually, example};

use crate::http_server::{Server, body_of, request};
use crate::overlap::{CALLS, alone, overlap};

#[test]
fn tcp_streams_overlap() {
    alone(|| {
        let server = Server::plain();
        let port = server.port();
        let call = move |index| {
            let (mut stream, mut answer) =
                (TcpStream::connect(("127.0.0.1", port)).unwrap(), vec![]);
            stream.write_all(request(index).as_bytes()).unwrap();
            stream.read_to_end(&mut answer).unwrap();
            body_of(&answer)
        };
        overlap(call, || server.answer_together(CALLS));
    });
}

#[test]
fn sleeps_overlap() {
    let asleep = Arc::new(AtomicUsize::new(0));
    let call = move |index| {
        asleep.fetch_add(1, SeqCst);
        while asleep.load(SeqCst) < CALLS {
            thread::sleep(Duration::from_millis(10));
        }
        index
    };
    alone(|| overlap(call, || {}));
}

#[test]
fn commands_overlap() {
    alone(|| {
        let (input, gate) = std::io::pipe().unwrap();
        let (input, started) = (Arc::new(input), Arc::new(AtomicUsize::new(0)));
        let count = started.clone();
        let call = move |index: usize| {
            let mut shell = Command::new("sh");
            shell.arg("-c").stdin(input.try_clone().unwrap());
            count.fetch_add(1, SeqCst);
            // One waits in `waitpid`, and the other in `poll` first.
            if index.is_multiple_of(2) {
                shell.arg(format!("read line; exit {index}")).status().unwrap().code().unwrap() as _
            } else {
                body_of(&shell.arg(format!("read line; echo {index}")).output().unwrap().stdout)
            }
        };
        overlap(call, || {
            eventually("every command has started", || started.load(SeqCst) == CALLS);
            drop(gate);
        });
    });
}

#[test]
fn the_example_makes_its_calls() {
    let mut program = example("legacy_client");
    let output = alone(move || program.output().unwrap());
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.starts_with("1000 calls"), "{output:?}");
}
