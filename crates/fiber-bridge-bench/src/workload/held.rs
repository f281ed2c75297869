//! An echo server's latency while other jobs sit in `std::thread::sleep`, against that with none.
//!
//! tokio has no entry: its workers would sleep too, and the server would never answer.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::row::{Entry, Metric, Target, Workload};
use crate::sample::{Sample, percentile};
use crate::setup::{Setup, System};
use crate::system::{Blocking, Fibers, Threads};
use crate::tool;

pub const WORKLOAD: Workload = Workload {
    name: "held",
    size: (100, "sleepers"),
    metrics: &[
        Metric::new("p99 latency", "µs"),
        Metric::new("slowdown", "times the p99 with none").target(Target::AtMost(2.0)),
    ],
    entries: &[
        Entry::new(System::Fibers, |setup| {
            let listener = fiber_bridge::net::TcpListener::bind(ANY_PORT)?;
            measure::<Fibers, _>(setup, listener.local_addr()?, move || Ok(listener.accept()?.0))
        }),
        Entry::new(System::Threads, |setup| {
            let listener = std::net::TcpListener::bind(ANY_PORT)?;
            measure::<Threads, _>(setup, listener.local_addr()?, move || Ok(listener.accept()?.0))
        }),
        Entry::new(System::Go, |setup| tool::go("held", setup)),
    ],
    ..Workload::DEFAULT
};

const ANY_PORT: &str = "127.0.0.1:0";
const PHASE: Duration = Duration::from_millis(500);
/// The sleepers come back to their system this often, so hand-overs go on throughout.
const SLEEP: Duration = Duration::from_millis(200);

/// The server starts the sleepers when it is sent a one.
fn measure<S: Blocking, C: Read + Write>(
    setup: Setup,
    address: SocketAddr,
    accept: impl FnOnce() -> io::Result<C> + Send + 'static,
) -> Result<Sample> {
    let sleeper = || loop {
        thread::sleep(SLEEP);
        S::sleep(Duration::from_millis(1));
    };
    let serve = move || -> io::Result<()> {
        let (mut connection, mut byte) = (accept()?, [0]);
        while connection.read(&mut byte)? == 1 {
            (0..setup.size * usize::from(byte[0])).for_each(|_| drop(S::spawn::<()>(sleeper)));
            connection.write_all(&byte)?;
        }
        Ok(())
    };
    thread::spawn(move || S::start(setup, serve));
    let mut client = TcpStream::connect(address)?;
    let mut round_trip = |sent: u8| {
        let (start, mut byte) = (Instant::now(), [sent]);
        client.write_all(&byte)?;
        client.read_exact(&mut byte)?;
        ensure!(byte == [sent], "the echo is wrong");
        Ok(start.elapsed())
    };
    let mut p99 = |first| {
        let (start, mut latencies) = (Instant::now(), vec![round_trip(first)?]);
        while start.elapsed() < PHASE {
            latencies.push(round_trip(0)?);
        }
        anyhow::Ok(percentile(&mut latencies, 99).as_secs_f64() * 1e6)
    };
    let (free, held) = (p99(0)?, p99(1)?);
    Ok(Sample::of([("p99 latency", held), ("slowdown", held / free)]))
}
