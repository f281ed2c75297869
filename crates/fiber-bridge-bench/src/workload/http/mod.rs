//! `wrk` keeps connections to a server busy with small requests. Where the machine has more cores
//! than the server has workers, the two share none.

mod epoll;
mod servers;
mod wrk;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::{Entry, Metric, Sample, Setup, Target, Workload};
use crate::child::Server;
use crate::gauge;
use crate::system::{System, Threads};
use crate::tool::{self, Tool};

const CPU: Metric = Metric::new("CPU", "ns a request");
const RATE: Metric = Metric::rate("rate", "requests a second");
const LATENCY: Metric = Metric::new("p99 latency", "µs");

pub const WORKLOAD: Workload = Workload {
    name: "http",
    size: (500, "connections"),
    workers: 1,
    tools: &[Tool::Wrk],
    metrics: &[
        CPU.target(Target::Peer(System::Tokio, 1.0)),
        RATE,
        LATENCY.target(Target::Peer(System::Tokio, 1.0)),
    ],
    entries: &[
        FIBERS,
        Entry::new(System::SharedLocals, FIBERS.measure),
        Entry::new(System::KernelThreads, FIBERS.measure),
        TASKS,
        Entry::new(System::RunOnTokio, |setup| here(setup, servers::run_on_tokio)),
        TOKIO,
        MAY,
        THREADS,
        GO,
        Entry::new(System::Epoll, |setup| here(setup, epoll::serve)),
    ],
    ..Workload::DEFAULT
};

pub const TWO_WORKERS: Workload = Workload {
    name: "http-two",
    workers: 2,
    metrics: &[CPU, RATE, LATENCY],
    entries: &[FIBERS, TASKS, TOKIO, MAY, THREADS, GO],
    ..WORKLOAD
};

const FIBERS: Entry = Entry::new(System::Fibers, |setup| here(setup, servers::fibers));
const TASKS: Entry = Entry::new(System::Tasks, |setup| here(setup, servers::tasks));
const TOKIO: Entry = Entry::new(System::Tokio, |setup| here(setup, servers::tokio));
const MAY: Entry = Entry::new(System::May, |setup| here(setup, servers::may));
const THREADS: Entry =
    Entry::new(System::Threads, |setup| here(setup, servers::threads)).up_to(Threads::MOST_JOBS);
const GO: Entry = Entry::new(System::Go, go);

const ANY_PORT: &str = "127.0.0.1:0";
/// The libraries' own backlogs differ, and a short one would drop connections as `wrk` starts.
const BACKLOG: i32 = 4096;
const BUFFER: usize = 1024;
const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\nContent-Type: text/plain\r\n\r\nHello, world!";

/// All the parsing that the servers do: it finds the empty line at the end of each request.
#[derive(Default)]
struct Requests {
    line_ends: u8,
}

impl Requests {
    fn ending_in(&mut self, bytes: &[u8]) -> usize {
        let mut ended = 0;
        for byte in bytes {
            match (byte, self.line_ends) {
                (b'\r', _) => {}
                (b'\n', 0) => self.line_ends = 1,
                (b'\n', _) => (self.line_ends, ended) = (0, ended + 1),
                _ => self.line_ends = 0,
            }
        }
        ended
    }
}

fn lengthen_backlog(listener: impl AsFd) -> io::Result<()> {
    Ok(rustix::net::listen(listener, BACKLOG)?)
}

/// Where a server says on which address it listens.
type Announce = mpsc::Sender<SocketAddr>;

fn here(setup: Setup, serve: fn(Setup, Announce) -> Result<()>) -> Result<Sample> {
    let (announce, address) = mpsc::channel();
    let server = on_server_cores(setup, || thread::spawn(move || serve(setup, announce)));
    match address.recv() {
        Ok(address) => load(setup, address, process::id()),
        Err(closed) => server.join().expect("the server panicked").and(Err(closed.into())),
    }
}

fn go(setup: Setup) -> Result<Sample> {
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
