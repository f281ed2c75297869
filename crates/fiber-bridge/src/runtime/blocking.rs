//! The pool of threads for work that blocks in the kernel. It grows on demand up to a limit, and
//! shrinks when idle.

use std::cell::Cell;
use std::sync::Arc;
use std::{io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use slab::Slab;

use super::Handle;
use super::shared::Shared;
use crate::context::{self, Footing, Home, Job, Runnable};

thread_local! {
    static ON_POOL: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread belongs to some runtime's blocking pool.
#[inline(never)]
pub(crate) fn on_pool() -> bool {
    ON_POOL.get()
}

pub(super) struct Pool {
    state: Mutex<State>,
    receiver: Receiver<(usize, Runnable)>,
}

struct State {
    /// `None` once the pool is closed.
    sender: Option<Sender<(usize, Runnable)>>,
    /// Those that are queued or running.
    jobs: Slab<Job>,
    threads: usize,
}

/// The pool could not take a job: because it is closed, or else for this reason.
pub(crate) struct Rejected(pub(crate) Runnable, pub(crate) Option<io::Error>);

impl Pool {
    pub(super) fn new() -> Pool {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let state = State { sender: Some(sender), jobs: Slab::new(), threads: 0 };
        Pool { state: Mutex::new(state), receiver }
    }

    /// Takes no more jobs. Each thread exits when none is queued.
    pub(super) fn close(&self) {
        self.state.lock().sender = None;
    }

    pub(super) fn threads(&self) -> usize {
        self.state.lock().threads
    }

    pub(super) fn job_count(&self) -> usize {
        self.state.lock().jobs.len()
    }

    pub(super) fn jobs(&self) -> Vec<Job> {
        self.state.lock().jobs.iter().map(|(_, job)| job.clone()).collect()
    }

    /// Whether every thread that has a job is parked in `block_on`.
    pub(super) fn all_waiting(&self) -> bool {
        let state = self.state.lock();
        let parked = state.jobs.iter().filter(|(_, job)| job.is_parked()).count();
        parked == state.jobs.len().min(state.threads)
    }
}

/// Queues a job, which must be a `Send` closure.
pub(super) fn submit(shared: &Arc<Shared>, job: Runnable) -> Result<(), Rejected> {
    let mut state = shared.blocking.state.lock();
    let Some(sender) = state.sender.clone() else { return Err(Rejected(job, None)) };
    if state.jobs.len() >= state.threads && state.threads < shared.config.max_blocking_threads {
        let handle = Handle { shared: shared.clone() };
        match shared.start_thread("pool", move || serve(&handle)) {
            Ok(()) => state.threads += 1,
            Err(_) if state.threads > 0 => {}
            Err(error) => {
                let message = format!("cannot start a thread for the blocking pool: {error}");
                return Err(Rejected(job, Some(io::Error::new(error.kind(), message))));
            }
        }
    }
    let key = state.jobs.insert(Job::clone(&job));
    drop(state);
    let _always_connected = sender.send((key, job));
    Ok(())
}

fn serve(handle: &Handle) {
    ON_POOL.set(true);
    let (shared, pool) = (&*handle.shared, &handle.shared.blocking);
    loop {
        match pool.receiver.recv_timeout(shared.config.blocking_keep_alive) {
            Ok((key, job)) => {
                job.set_home(Home::Thread(thread::current()));
                // SAFETY: the job is a new closure that is `Send`, so one poll anywhere ends it.
                let poll = || unsafe { job.poll(&shared.terms, Footing::Thread) };
                let _finished = context::with_runtime(handle, poll);
                pool.state.lock().jobs.remove(key);
                shared.terminate_if_done();
            }
            Err(error) => {
                let mut state = pool.state.lock();
                if error == RecvTimeoutError::Disconnected || state.jobs.len() < state.threads {
                    state.threads -= 1;
                    return;
                }
            }
        }
    }
}
