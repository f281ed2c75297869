//! Many connections: what they leave behind, and how they spread over workers.

use std::env;
use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use fiber_bridge::net::TcpListener;
use fiber_bridge::{Runtime, fiber};
use fiber_bridge_server::Server;
use integration_tests::probe::crowd;
use integration_tests::{eventually, passes_in_child, process};

use crate::fixture::*;

const CONNECTIONS: usize = 10_000;
const SERVER: &str = "SERVER_OF_THE_CLIENTS";

#[test]
fn ten_thousand_connections_are_served_and_leave_nothing_behind() {
    passes_in_child(|| {
        process::set_limit(libc::RLIMIT_NOFILE, CONNECTIONS + 100);
        if let Ok(address) = env::var(SERVER) {
            return be_the_clients(address.parse().unwrap());
        }
        let runtime = Runtime::builder().workers(2).build().unwrap();
        let served = runtime.handle().enter(|| {
            serve(Server::builder(), |mut connection| {
                while connection.wait_for_request()? {
                    let mut line = String::new();
                    connection.read_line(&mut line)?;
                    connection.write_all(line.as_bytes())?;
                }
                Ok(())
            })
        });
        let (descriptors, memory, heap) =
            (process::descriptors(), process::memory(), heap_in_use());

        // Both ends of so many would be more descriptors than one process may commonly have.
        let mut clients = Command::new(env::current_exe().unwrap());
        clients.args(env::args().skip(1)).env(SERVER, served.address.to_string());
        let mut clients = clients.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        eventually("all were connected", || {
            assert_eq!(clients.try_wait().unwrap(), None, "the clients have failed");
            served.server.connections() == crowd(CONNECTIONS)
        });
        assert!(clients.wait().unwrap().success());

        eventually("all had ended", || served.server.connections() == 0);
        assert_eq!(process::descriptors(), descriptors);
        assert!(served.incidents.try_recv().is_err());
        // Their stacks alone take 40 MiB or more. glibc keeps some of the heap that they have freed.
        eventually("the stacks came back", || process::memory() < memory + (32 << 20));
        // The tables of sockets and timers keep their room.
        eventually("the heap was freed", || heap_in_use() < heap + (4 << 20));
    });
}

fn heap_in_use() -> usize {
    // SAFETY: `mallinfo2` has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// Holds all connections until standard input ends, and uses each both before and after that.
fn be_the_clients(server: SocketAddr) {
    let mut clients = Vec::new();
    // In batches that the shortest of backlogs can hold.
    while clients.len() < crowd(CONNECTIONS) {
        let batch: Vec<_> = (0..100).map(|_| connect(server)).collect();
        assert_each_echoes(&batch, "first");
        clients.extend(batch);
    }
    rest_of(io::stdin());
    assert_each_echoes(&clients, "second");
}

fn assert_each_echoes(clients: &[TcpStream], word: &str) {
    let line = |client: &TcpStream| format!("{word} from {}\n", client.local_addr().unwrap());
    for mut client in clients {
        client.write_all(line(client).as_bytes()).unwrap();
    }
    for client in clients {
        assert_eq!(rest_of(client.take(line(client).len() as u64)), line(client).as_bytes());
    }
}

/// Connects clients in batches until both workers have served some.
#[track_caller]
fn assert_both_workers_serve(address: SocketAddr) {
    let mut has_served = [false; 2];
    eventually("both workers had served", || {
        for client in [(); 8].map(|()| connect(address)) {
            has_served[usize::from(rest_of(client.take(1))[0])] = true;
        }
        has_served == [true; 2]
    });
}

/// Computes for a moment, so that there is work to share.
fn tell_worker(mut connection: impl Read + Write) -> io::Result<()> {
    std::hint::black_box(pattern(100_000));
    connection.write_all(&[fiber::current_worker().unwrap() as u8])?;
    connection.read(&mut [0]).map(drop)
}

#[test]
fn the_server_spreads_connections_over_two_workers() {
    let runtime = Runtime::builder().workers(2).build().unwrap();
    let served = runtime.handle().enter(|| serve(Server::builder(), tell_worker));
    assert_both_workers_serve(served.address);
}

#[test]
fn connections_accepted_by_one_fiber_spread_over_two_workers() {
    let runtime = Runtime::builder().workers(2).build().unwrap();
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn_fiber(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            fiber::spawn(|| tell_worker(stream));
        }
    });
    assert_both_workers_serve(address);
}
