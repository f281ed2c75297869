//! Many jobs at once: joining them, and waiting until all have got somewhere.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::system::{Async, Blocking, Value};

/// Starts `count` jobs, joins them, and adds up their results.
pub fn sum<S: Blocking, J: FnOnce() -> u64 + Value>(count: usize, job: impl Fn(u64) -> J) -> u64 {
    let jobs: Vec<_> = (0..count as u64).map(|index| S::spawn(job(index))).collect();
    jobs.into_iter().map(S::join).sum()
}

/// Starts `count` tasks, awaits them, and adds up their results.
pub async fn sum_async<S: Async, T>(count: usize, task: impl Fn(u64) -> T) -> u64
where
    T: Future<Output = u64> + Value,
{
    let tasks: Vec<_> = (0..count as u64).map(|index| S::spawn(task(index))).collect();
    let mut sum = 0;
    for task in tasks {
        sum += task.await.unwrap();
    }
    sum
}

/// Jobs that have each done their preparation, and wait to be let go.
pub struct Held<S: Blocking, T: Value> {
    jobs: Vec<S::Handle<T>>,
    releases: Vec<Box<dyn FnOnce(u64)>>,
}

impl<S: Blocking, T: Value> Held<S, T> {
    /// Each job is given its index, and the function to call when it is ready to wait.
    pub fn start(
        count: usize,
        job: impl Fn(u64, &mut dyn FnMut()) -> T + Copy + Value,
    ) -> Result<Self> {
        let mut held = Held { jobs: Vec::new(), releases: Vec::new() };
        for index in 0..count as u64 {
            let (release, wait) = S::promise();
            let mut wait = Some(wait);
            let mut hold = move || {
                arrive();
                wait.take().expect("a job is held once")();
            };
            held.jobs.push(S::spawn(move || job(index, &mut hold)));
            held.releases.push(Box::new(release));
        }
        all_arrived::<S>(count)?;
        Ok(held)
    }

    /// Lets the jobs go, and joins them.
    pub fn finish(self) -> Vec<T> {
        self.releases.into_iter().for_each(|release| release(0));
        self.jobs.into_iter().map(S::join).collect()
    }
}

static ARRIVED: AtomicUsize = AtomicUsize::new(0);
const POLL: Duration = Duration::from_millis(10);

pub fn arrive() {
    ARRIVED.fetch_add(1, Relaxed);
}

/// Waits until `count` jobs have called [`arrive`].
pub fn all_arrived<S: Blocking>(count: usize) -> Result<()> {
    let mut is_complete = roll_call(count);
    while !is_complete()? {
        S::sleep(POLL);
    }
    Ok(())
}

/// Waits until `count` tasks have called [`arrive`].
pub async fn all_arrived_async<S: Async>(count: usize) -> Result<()> {
    let mut is_complete = roll_call(count);
    while !is_complete()? {
        S::sleep(POLL).await;
    }
    Ok(())
}

/// Says at each call whether all have arrived, and fails once they have stopped coming.
fn roll_call(count: usize) -> impl FnMut() -> Result<bool> {
    let (mut seen, mut since) = (0, Instant::now());
    move || {
        let arrived = ARRIVED.load(Relaxed);
        if arrived != seen {
            (seen, since) = (arrived, Instant::now());
        }
        ensure!(since.elapsed().as_secs() < 20, "only {arrived} of {count} jobs could start");
        Ok(arrived == count)
    }
}
