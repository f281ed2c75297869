//! Jobs send and receive in random ways, under random timeouts, drops and cancellations.
//! Every message whose send was `Ok` is received once, and no other is received at all.
//!
//! A seed decides what each job does, though not how they interleave. `ACCOUNTING_SEED` picks one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use fiber_bridge::channel::{self, Receiver, Select, Sender, select, select_async};
use fiber_bridge::{JoinHandle, Runtime, fiber, task, time};
use futures::future::Either;
use futures::{FutureExt, StreamExt};
use integration_tests::with_deadline;

const SEEDS: u64 = 24;
const JOBS: usize = 6;
const CANCELS: usize = 40;

/// Two channels, and a record of what each side has reported.
#[derive(Clone)]
struct World {
    senders: [Sender<u64>; 2],
    receivers: [Receiver<u64>; 2],
    sent: Arc<Mutex<Vec<u64>>>,
    received: Arc<Mutex<Vec<u64>>>,
}

fn limit(rng: &mut Rng) -> Duration {
    Duration::from_micros([0, 0, 20, 1000][rng.usize(..4)])
}

/// Polls `future`, lets others run, and drops it if it has not ended by a second poll or without one.
async fn briefly<F: Future + Unpin>(mut future: F, polls_again: bool) -> Option<F::Output> {
    if polls_again {
        let first = futures::future::select(future, Box::pin(task::yield_now())).await;
        return if let Either::Left((output, _)) = first { Some(output) } else { None };
    }
    let output = (&mut future).now_or_never();
    if output.is_none() {
        task::yield_now().await;
    }
    output
}

impl World {
    fn send(&self, rng: &mut Rng, n: u64) -> bool {
        let ([a, b], one, limit) = (&self.senders, &self.senders[rng.usize(..2)], limit(rng));
        match rng.u8(..6) {
            0 => one.try_send(n).is_ok(),
            1 => one.send_timeout(n, limit).is_ok(),
            2 => fiber::timeout(limit, || one.send(n)).is_ok(),
            3 => select!(send(a, n) -> _ => true, send(b, n) -> _ => true, default(limit) => false),
            4 => fiber::timeout(limit, || select!(send(a, n) -> _ => (), send(b, n) -> _ => ()))
                .is_ok(),
            _ => one.send(n).is_ok(),
        }
    }

    async fn send_async(&self, rng: &mut Rng, n: u64) -> bool {
        let ([a, b], one, limit) = (&self.senders, &self.senders[rng.usize(..2)], limit(rng));
        let either = async { select_async!(send(a, n) -> _ => (), send(b, n) -> _ => ()) };
        match rng.u8(..5) {
            0 => briefly(one.send_async(n), rng.bool()).await.is_some(),
            1 => one.send_timeout_async(n, limit).await.is_ok(),
            2 => time::timeout(limit, one.send_async(n)).await.is_ok(),
            3 => briefly(Box::pin(either), rng.bool()).await.is_some(),
            _ => time::timeout(limit, either).await.is_ok(),
        }
    }

    fn receive(&self, rng: &mut Rng) -> Option<u64> {
        let ([a, b], one, limit) = (&self.receivers, &self.receivers[rng.usize(..2)], limit(rng));
        match rng.u8(..6) {
            0 => one.try_recv().ok(),
            1 => one.recv_timeout(limit).ok(),
            2 => fiber::timeout(limit, || one.recv()).ok()?.ok(),
            3 => select!(recv(a) -> n => n.ok(), recv(b) -> n => n.ok(), default(limit) => None),
            4 => {
                let mut select = Select::new();
                let _indexes = (select.recv(a), select.recv(b));
                let operation = select.select_timeout(limit).ok()?;
                let receiver = &self.receivers[operation.index()];
                operation.recv(receiver).ok()
            }
            _ => select!(recv(a) -> n => n.ok(), recv(b) -> n => n.ok()),
        }
    }

    async fn receive_async(&self, rng: &mut Rng) -> Option<u64> {
        let ([a, b], one, limit) = (&self.receivers, &self.receivers[rng.usize(..2)], limit(rng));
        let either = async { select_async!(recv(a) -> n => n.ok(), recv(b) -> n => n.ok()) };
        match rng.u8(..6) {
            0 => briefly(one.recv_async(), rng.bool()).await?.ok(),
            1 => one.recv_timeout_async(limit).await.ok(),
            2 => time::timeout(limit, one.recv_async()).await.ok()?.ok(),
            3 => time::timeout(limit, one.clone().next()).await.ok()?,
            4 => briefly(Box::pin(either), rng.bool()).await?,
            _ => either.await,
        }
    }

    /// Starts a job that goes on until it is cancelled. Its `role` says whether it sends, and how.
    fn start(&self, role: usize, mut rng: Rng) -> JoinHandle<()> {
        let world = self.clone();
        let record = |list: &Mutex<Vec<u64>>, n: Option<u64>| list.lock().unwrap().extend(n);
        let sends = role.is_multiple_of(2);
        if role % 4 < 2 {
            return fiber::spawn(move || {
                loop {
                    let n = rng.u64(..);
                    match sends {
                        true => record(&world.sent, world.send(&mut rng, n).then_some(n)),
                        false => record(&world.received, world.receive(&mut rng)),
                    }
                }
            });
        }
        task::spawn(async move {
            loop {
                let n = rng.u64(..);
                match sends {
                    true => record(&world.sent, world.send_async(&mut rng, n).await.then_some(n)),
                    false => record(&world.received, world.receive_async(&mut rng).await),
                }
            }
        })
    }
}

fn play(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let [a, b] = [[0, 0], [0, 1], [1, 4]][seed as usize % 3].map(channel::bounded);
    let (sent, received) = Default::default();
    let world = World { senders: [a.0, b.0], receivers: [a.1, b.1], sent, received };
    let stop = |job: JoinHandle<()>| {
        job.cancel();
        assert!(job.join().unwrap_err().is_cancelled(), "seed {seed}");
    };
    let mut jobs = Vec::from_iter((0..JOBS).map(|role| world.start(role, rng.fork())));
    for _ in 0..CANCELS {
        let target = world.sent.lock().unwrap().len() + rng.usize(1..10);
        while world.sent.lock().unwrap().len() < target {
            fiber::yield_now();
        }
        let role = rng.usize(..JOBS);
        stop(std::mem::replace(&mut jobs[role], world.start(role, rng.fork())));
    }
    jobs.into_iter().for_each(stop);

    let [mut sent, mut received] =
        [world.sent, world.received].map(|it| it.lock().unwrap().clone());
    received.extend(world.receivers.iter().flat_map(Receiver::try_iter));
    sent.sort_unstable();
    received.sort_unstable();
    assert!(sent == received, "seed {seed}: {} sent, {} received", sent.len(), received.len());
}

#[test]
fn every_message_is_accounted_for_exactly_once() {
    let chosen = std::env::var("ACCOUNTING_SEED").map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        with_deadline(move || {
            let runtime = Runtime::builder().workers(2).build().unwrap();
            runtime.spawn_fiber(move || play(seed)).join().unwrap();
        });
    }
}
