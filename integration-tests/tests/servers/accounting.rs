//! Random timeouts and drops on both servers, after which every byte must have come exactly once.
//!
//! Bytes go from a client's session through an echoing handler and back. Each party believes only
//! what its calls report.

use std::io::{self, Read, Write};
use std::time::Duration;

use fastrand::Rng;
use fiber_bridge::{fiber, time};
use fiber_bridge_server::queue::Builder;
use fiber_bridge_server::{Connection, Server};
use futures::FutureExt;
use integration_tests::probe::Count;
use integration_tests::{DEADLINE, with_deadline};

use crate::fixture::*;

const QUEUE: usize = 8_000;

fn limit(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..1_000).saturating_sub(500))
}

/// Repeats a blocking call under short timeouts until it succeeds.
fn insist<T>(rng: &mut Rng, interrupted: &Count, mut call: impl FnMut() -> io::Result<T>) -> T {
    loop {
        match fiber::timeout(limit(rng), &mut call) {
            Ok(result) => return result.unwrap(),
            Err(_elapsed) => interrupted.bump(),
        }
    }
}

/// Makes futures, and drops them in one way or another, until one succeeds.
fn insist_async<T, F: Future<Output = io::Result<T>>>(
    rng: &mut Rng,
    interrupted: &Count,
    mut call: impl FnMut() -> F,
) -> T {
    loop {
        let outcome = match rng.u8(..3) {
            0 => return insist(rng, interrupted, || fiber::try_block_on(call())?),
            1 => fiber::block_on(time::timeout(limit(rng), call())).ok(),
            _ => call().now_or_never(),
        };
        match outcome {
            Some(result) => return result.unwrap(),
            None => interrupted.bump(),
        }
    }
}

fn echo_in_haste(mut connection: Connection, rng: &mut Rng, interrupted: &Count) {
    loop {
        let mut buffer = vec![0; rng.usize(1..10_000)];
        let length = insist(rng, interrupted, || connection.read(&mut buffer));
        if length == 0 {
            return;
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            rest = &rest[insist(rng, interrupted, || connection.write(rest))..];
        }
    }
}

fn round_trip(seed: u64, interrupted: Count) {
    let (mut rng, count) = (Rng::with_seed(seed), interrupted.clone());
    let served = serve(Server::builder(), move |connection| {
        echo_in_haste(connection, &mut Rng::with_seed(!seed), &count);
        Ok(())
    });
    let queues = Builder::new().inbound_bytes(QUEUE).outbound_bytes(QUEUE);
    let session = queues.connect_tcp(served.address).unwrap();

    let (sender, count, mut other) = (session.clone(), interrupted.clone(), rng.fork());
    let sending = fiber::spawn(move || {
        let mut rest = &pattern(1 << 20)[..];
        while !rest.is_empty() {
            let message = rest.split_off(..other.usize(1..=QUEUE).min(rest.len())).unwrap();
            insist_async(&mut other, &count, || sender.send_async(message));
        }
        sender.finish();
    });
    let next = || insist_async(&mut rng, &interrupted, || session.recv_async());
    assert!(std::iter::from_fn(next).collect::<Vec<_>>().concat() == pattern(1 << 20));
    sending.join().unwrap();
    assert!(served.server.stop(DEADLINE).is_clean());
}

#[test]
fn sessions_and_connections_deliver_each_byte_once() {
    let interrupted = Count::new();
    for seed in 0..8 {
        println!("seed {seed}");
        let interrupted = interrupted.clone();
        with_deadline(move || fiber::spawn(move || round_trip(seed, interrupted)).join().unwrap());
    }
    assert!(interrupted.get() > 0, "no call was interrupted");
}
