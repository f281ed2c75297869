//! The blocking `redis` crate against a real server. Each caller counts a key of its own up, on a
//! connection of its own or on one from an `r2d2` pool.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{Client, Commands};

use crate::child::{self, Server};
use crate::gauge;
use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::Sample;
use crate::setup::{Setup, System};
use crate::system::{Blocking, Threads, Value};
use crate::tool::{self, Tool};
use crate::workload::crowd::Held;

const RATE: Metric = Metric::rate("rate", "requests a second");
const MEMORY: Metric = Metric::new("memory", "bytes a caller");
const CPU: Metric = Metric::new("CPU", "ns a request");

pub const OWN_CONNECTIONS: Workload = Workload {
    name: "legacy",
    size: (1_000, "callers"),
    tools: &[Tool::Redis],
    metrics: &[
        RATE.target(Target::Peer(System::Threads, 1.2)),
        MEMORY.target(Target::Peer(System::Threads, 3.0)),
        CPU,
    ],
    entries: &[
        Entry::new(System::Hooked, |setup| tool::hooked(OWN_CONNECTIONS.name, setup)),
        Entry::new(System::Threads, own_connections::<Threads>).up_to(Threads::MOST_JOBS),
    ],
    ..Workload::DEFAULT
};

pub const POOLED: Workload = Workload {
    name: "r2d2",
    metrics: &[RATE.target(Target::Peer(System::Threads, 1.5)), CPU],
    entries: &[
        Entry::new(System::Hooked, |setup| tool::hooked(POOLED.name, setup)),
        Entry::new(System::Threads, pooled::<Threads>).up_to(Threads::MOST_JOBS),
    ],
    ..OWN_CONNECTIONS
};

const REQUESTS: u64 = 100;
const CALLERS_A_CONNECTION: usize = 10;

pub fn own_connections<S: Blocking>(setup: Setup) -> Result<Sample> {
    let (_server, address) = start_redis(setup.size)?;
    measure::<S>(setup, move |key, hold| {
        let connect = || {
            let mut connection = client(address)?.get_connection()?;
            // One request first, so that the memory measured is that of a connection in use.
            anyhow::Ok(connection.set(key, 0).map(|()| connection)?)
        };
        let connection = connect();
        hold();
        let mut connection = connection?;
        count_up(|| Ok(connection.incr(key, 1)?))
    })
}

/// The pool has its default settings, so it sends a `PING` before it lends a connection.
pub fn pooled<S: Blocking>(setup: Setup) -> Result<Sample> {
    let connections = setup.size.div_ceil(CALLERS_A_CONNECTION);
    let (_server, address) = start_redis(connections)?;
    let pool = r2d2::Pool::builder().max_size(connections.try_into()?).build(client(address)?)?;
    let pool = &*Box::leak(Box::new(pool));
    measure::<S>(setup, move |key, hold| {
        hold();
        count_up(|| Ok(pool.get()?.incr(key, 1)?))
    })
}

/// Times the callers from the moment when all have called their `hold`.
fn measure<S: Blocking>(
    setup: Setup,
    caller: impl Fn(u64, &mut dyn FnMut()) -> Result<u64> + Copy + Value,
) -> Result<Sample> {
    let before = gauge::memory();
    S::start(setup, move || {
        let callers = Held::<S, _>::start(setup.size, caller)?;
        let memory = (gauge::memory() - before) / setup.size as f64;

        let (start, cpu) = (Instant::now(), gauge::cpu_time());
        let answered = callers.finish().into_iter().sum::<Result<u64>>()?;
        let requests = setup.size as u64 * REQUESTS;
        let rate = requests as f64 / start.elapsed().as_secs_f64();
        let cpu = (gauge::cpu_time() - cpu).as_nanos() as f64 / requests as f64;
        Sample::of([(RATE.name, rate), (MEMORY.name, memory), (CPU.name, cpu)])
            .check(answered, requests)
    })
}

/// Makes one caller's requests, and returns how many of the answers were right.
fn count_up(mut increment: impl FnMut() -> Result<u64>) -> Result<u64> {
    (1..=REQUESTS).map(|count| Ok(u64::from(count == increment()?))).sum()
}

fn client(address: SocketAddr) -> Result<Client> {
    Ok(Client::open(format!("redis://{address}"))?)
}

fn start_redis(connections: usize) -> Result<(Server, SocketAddr)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (port, clients) = (address.port().to_string(), (connections + 16).to_string());
    let mut redis = child::command(Tool::Redis.program());
    redis.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
    redis.args(["--maxclients", &clients, "--tcp-backlog", &clients]).stdout(Stdio::null());
    let mut server = Server::start(&mut redis)?;
    while TcpStream::connect(address).is_err() {
        ensure!(server.0.try_wait()?.is_none(), "redis-server ended at its start");
        thread::sleep(Duration::from_millis(10));
    }
    Ok((server, address))
}
