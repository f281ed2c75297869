//! A thread for each job, on as many cores as the others have workers.

use std::sync::{OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::traits::{Blocking, Value};
use crate::gauge;
use crate::setup::Setup;

static STACK_SIZE: OnceLock<usize> = OnceLock::new();

#[derive(Debug)]
pub struct Threads;

impl Threads {
    /// Each of std's threads takes four of the 65,530 mappings that Linux allows by default.
    pub const MOST_JOBS: usize = 10_000;
}

impl Blocking for Threads {
    type Handle<T: Value> = JoinHandle<T>;

    fn start<T: Value>(setup: Setup, main: impl FnOnce() -> T + Value) -> T {
        let mut cores = gauge::cores();
        cores.truncate(setup.workers);
        gauge::confine_to(&cores);
        if let Some(bytes) = setup.stack_size {
            STACK_SIZE.set(bytes).expect("a process takes one sample");
        }
        main()
    }

    fn spawn<T: Value>(job: impl FnOnce() -> T + Value) -> JoinHandle<T> {
        match STACK_SIZE.get() {
            Some(&bytes) => thread::Builder::new().stack_size(bytes).spawn(job).unwrap(),
            None => thread::spawn(job),
        }
    }

    fn join<T: Value>(handle: JoinHandle<T>) -> T {
        handle.join().unwrap()
    }

    #[inline(always)]
    fn yield_now() {
        thread::yield_now();
    }

    fn sleep(duration: Duration) {
        thread::sleep(duration);
    }

    fn promise() -> (impl FnOnce(u64) + Value, impl FnOnce() -> u64 + Value) {
        let (sender, receiver) = mpsc::sync_channel(1);
        (move |value| sender.send(value).unwrap(), move || receiver.recv().unwrap())
    }
}
