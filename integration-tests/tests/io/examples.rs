//! The examples of a screenful.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};

use integration_tests::{Listening, example, with_deadline};

fn stdout_of(name: &str) -> String {
    let mut command = example(name);
    let output = with_deadline(move || command.output().unwrap());
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn block_on_in_async_adds_up_every_task() {
    assert!(stdout_of("block_on_in_async").starts_with("total 4002000,"));
}

#[test]
fn promise_from_pool_counts_primes() {
    let expected =
        "a thread got 9592\na fiber got 168\na task got 1229\nand then: Err(BrokenPromise)\n";
    assert_eq!(stdout_of("promise_from_pool"), expected);
}

#[test]
fn echo_server_serves_clients_side_by_side() {
    let server = Listening::start(example("echo_server").arg("127.0.0.1:0"));
    let address = server.address;
    with_deadline(move || {
        let clients: Vec<_> = (0..50).map(|_| TcpStream::connect(address).unwrap()).collect();
        for (number, mut client) in clients.into_iter().enumerate().rev() {
            write!(client, "client {number}").unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(io::read_to_string(client).unwrap(), format!("client {number}"));
        }
    });
}
