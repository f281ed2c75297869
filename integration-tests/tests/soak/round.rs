//! One runtime's life.

use std::io;
use std::time::Duration;

use fastrand::Rng;
use fiber_bridge::{BlockingGet, JoinError, JoinHandle, Runtime, fiber, task, time};
use integration_tests::{DEADLINE, eventually};

use crate::chores::{Books, Chores, Planned, Value};

const MOST_JOBS: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub returned: usize,
    pub panicked: usize,
    pub cancelled: usize,
    pub refused: usize,
    pub values: usize,
    pub messages: usize,
    pub flushes: usize,
}

struct Job {
    handle: JoinHandle<io::Result<Value>>,
    number: u64,
    /// Whether anything may cut it short.
    disturbed: bool,
}

/// In a calm round every job is waited for, and must succeed unless it is cancelled by name. In any
/// other the runtime is short of stacks, or is stopped in mid-work.
pub fn play(seed: u64, mut totals: Totals) -> Totals {
    let (mut random, books) = (Rng::with_seed(seed), Books::new());
    let (calm, use_caller) = (random.bool(), random.u8(..4) == 0);
    let runtime = Runtime::builder()
        .workers(random.usize(1..=4))
        .use_caller(use_caller)
        .stack_size([256 << 10, 1 << 20][random.usize(..2)])
        .max_fibers(if calm || random.bool() { usize::MAX } else { random.usize(4..40) })
        .build()
        .unwrap();

    let mut jobs = runtime.block_on(async {
        let count = random.usize(1..=MOST_JOBS);
        let mut jobs: Vec<_> = (0..count).map(|_| start(&mut random, &books, calm)).collect();
        for job in &mut jobs {
            match random.u8(..16) {
                0 => time::sleep(Duration::from_micros(random.u64(..1500))).await,
                1..4 => task::yield_now().await,
                4..7 => {
                    job.handle.cancel();
                    job.disturbed = true;
                }
                _ => {}
            }
        }
        jobs.retain(|_| random.u8(..8) > 0);
        for mut job in jobs.extract_if(.., |_| calm) {
            let ending = (&mut job.handle).await;
            judge(&job, ending, &mut totals);
        }
        // What is pinned to a caller gets only a second to end, which a slow machine may not meet.
        while use_caller && runtime.handle().metrics().live > 1 {
            time::sleep(Duration::from_millis(1)).await;
        }
        jobs
    });

    let (handle, limit) = (runtime.handle().clone(), Duration::from_micros(random.u64(..5000)));
    match random.u8(..3) {
        0 => assert!(runtime.shutdown(DEADLINE).remaining.is_empty()),
        1 => drop(runtime.shutdown(limit)),
        _ => drop(runtime.drain(limit)),
    }
    eventually("every job ended", || {
        let metrics = handle.metrics();
        metrics.live == 0 && metrics.blocking_jobs == 0
    });
    for job in &mut jobs {
        assert!(job.handle.is_finished());
        let ending = (&mut job.handle).blocking_get();
        judge(job, ending, &mut totals);
    }
    books.close(&mut totals);
    totals
}

fn start(random: &mut Rng, books: &Books, calm: bool) -> Job {
    let number = random.u64(..);
    let chores = Chores::new(number, books);
    let handle = match random.u8(..7) {
        0 | 1 => fiber::spawn(|| chores.run()),
        2 => task::spawn(async { chores.run() }),
        3 => task::spawn(chores.run_async()),
        4 => task::spawn_blocking(|| chores.run()),
        5 => fiber::spawn(|| fiber::run(|| chores.run()).blocking_get()),
        _ => fiber::Builder::new().stack_size(128 << 10).spawn(|| chores.run()).unwrap(),
    };
    Job { handle, number, disturbed: !calm }
}

fn judge(job: &Job, ending: Result<io::Result<Value>, JoinError>, totals: &mut Totals) {
    let (count, is_normal, what) = match ending {
        Ok(Ok(value)) => {
            assert_eq!(value.number, job.number);
            (&mut totals.returned, true, String::new())
        }
        Ok(Err(error)) => (&mut totals.cancelled, false, error.to_string()),
        Err(error) if error.is_cancelled() => (&mut totals.cancelled, false, error.to_string()),
        Err(error) if error.to_string().contains("max_fibers") => {
            (&mut totals.refused, false, error.to_string())
        }
        Err(error) => {
            let text = error.to_string();
            assert_eq!(error.into_panic().downcast_ref(), Some(&Planned(job.number)), "{text}");
            (&mut totals.panicked, true, text)
        }
    };
    assert!(is_normal || job.disturbed, "a job that was left alone failed: {what}");
    *count += 1;
}
