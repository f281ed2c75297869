//! Starts a server, checks its answers, and measures it under `wrk`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::protocol::{Announce, RESPONSE};
use super::wrk;
use crate::child::Server;
use crate::row::Metric;
use crate::sample::Sample;
use crate::setup::Setup;
use crate::{gauge, tool};

pub const CPU: Metric = Metric::new("CPU", "ns a request");
pub const RATE: Metric = Metric::rate("rate", "requests a second");
pub const LATENCY: Metric = Metric::new("p99 latency", "µs");

/// Measures a server that runs in this process.
pub fn here(setup: Setup, serve: fn(Setup, Announce) -> Result<()>) -> Result<Sample> {
    let (announce, address) = mpsc::channel();
    let server = on_server_cores(setup, || thread::spawn(move || serve(setup, announce)));
    match address.recv() {
        Ok(address) => load(setup, address, process::id()),
        Err(closed) => server.join().expect("the server panicked").and(Err(closed.into())),
    }
}

pub fn go(setup: Setup) -> Result<Sample> {
    let mut command = tool::go_command("http", setup)?;
    let mut server = on_server_cores(setup, || Server::start(command.stdout(Stdio::piped())))?;
    let output = BufReader::new(server.0.stdout.take().expect("it is piped"));
    let address = output.lines().next().context("the Go server did not start")??;
    load(setup, address.parse()?, server.0.id())
}

/// Calls `start` on the server's cores, and leaves this thread on the others.
fn on_server_cores<T>(setup: Setup, start: impl FnOnce() -> T) -> T {
    let cores = gauge::cores();
    let Some((servers, others @ [_, ..])) = cores.split_at_checked(setup.workers) else {
        return start();
    };
    gauge::confine_to(servers);
    let server = start();
    gauge::confine_to(others);
    server
}

fn load(setup: Setup, address: SocketAddr, server: u32) -> Result<Sample> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(2))?;
    let mut responses = vec![0; 2 * RESPONSE.len()];
    stream.read_exact(&mut responses)?;
    ensure!(responses == RESPONSE.repeat(2), "a wrong response: {}", responses.escape_ascii());

    let before = gauge::cpu_time_of(server)?;
    let load = wrk::run(address, setup.size, setup.workers.min(gauge::cores().len()))?;
    let cpu = (gauge::cpu_time_of(server)? - before).as_nanos() as f64 / load.requests;
    Ok(Sample::of([(CPU.name, cpu), (RATE.name, load.rate), (LATENCY.name, load.p99_micros)]))
}
