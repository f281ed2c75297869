//! The blocking `redis` crate, with a job for each of many connections to a real server.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis::{Client, Commands, RedisResult};

use super::crowd::Held;
use super::{Entry, Metric, Sample, Setup, Target, Workload};
use crate::child::{self, Server};
use crate::gauge;
use crate::system::{Blocking, System, Threads};
use crate::tool::{self, Tool};

pub const WORKLOAD: Workload = Workload {
    name: "legacy",
    size: (1_000, "connections"),
    tools: &[Tool::Redis],
    metrics: &[
        Metric::rate("rate", "requests a second").target(Target::Peer(System::Threads, 1.2)),
        Metric::new("memory", "bytes a connection").target(Target::Peer(System::Threads, 3.0)),
        Metric::new("CPU", "ns a request"),
    ],
    entries: &[
        Entry::new(System::Hooked, |setup| tool::hooked("legacy", setup)),
        Entry::new(System::Threads, |setup| measure::<Threads>(setup, |session| session()))
            .up_to(Threads::MOST_JOBS),
    ],
    ..Workload::DEFAULT
};

const REQUESTS: u64 = 100;

/// Runs one connection's session, under hooks or as it is.
pub type Around = fn(&mut dyn FnMut() -> RedisResult<u64>) -> RedisResult<u64>;

pub fn measure<S: Blocking>(setup: Setup, around: Around) -> Result<Sample> {
    let (_server, address) = start_redis(setup.size)?;
    let before = gauge::memory();
    S::start(setup, move || {
        let sessions = Held::<S, _>::start(setup.size, move |key, hold| {
            around(&mut || session(address, key, hold))
        })?;
        let memory = (gauge::memory() - before) / setup.size as f64;

        let (start, cpu) = (Instant::now(), gauge::cpu_time());
        let answered = sessions.finish().into_iter().sum::<RedisResult<u64>>()?;
        let requests = setup.size as u64 * REQUESTS;
        let rate = requests as f64 / start.elapsed().as_secs_f64();
        let cpu = (gauge::cpu_time() - cpu).as_nanos() as f64 / requests as f64;
        Sample::of([("rate", rate), ("memory", memory), ("CPU", cpu)]).check(answered, requests)
    })
}

/// Counts a key of its own up, and returns how many of the answers were right.
fn session(address: SocketAddr, key: u64, hold: &mut dyn FnMut()) -> RedisResult<u64> {
    let connect = || {
        let mut connection = Client::open(format!("redis://{address}"))?.get_connection()?;
        // One request first, so that the memory measured is that of a connection in use.
        connection.set(key, 0).map(|()| connection)
    };
    let connection = connect();
    hold();
    let mut connection = connection?;
    (1..=REQUESTS).map(|count| Ok(u64::from(count == connection.incr::<_, _, u64>(key, 1)?))).sum()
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
