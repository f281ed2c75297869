//! The threads that play workers, and how a role reaches one.
//!
//! A thread that has lost its role becomes a *spare* once its job lets go. The spare that has
//! waited least is used first, so that the others retire. There is no limit on their number but
//! the system's, since any limit could be a deadlock.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use super::role::{Role, Term};
use super::run_loop;
use super::shared::{Scheduler, Spare};
use super::tuning::SPARE_KEEP_ALIVE;
use crate::sys::critical;
use crate::sys::thread::{CpuSet, has_children};

impl Scheduler {
    /// Gives a vacant role a thread.
    pub(crate) fn fill(self: &Arc<Self>, index: usize) -> io::Result<()> {
        self.assign(index, Role::claim).map(drop)
    }

    /// Takes a role from the thread that has it in this term, and says whether that was in time.
    pub(crate) fn hand_over(self: &Arc<Self>, index: usize, held: Term) -> io::Result<bool> {
        let is_done = self.assign(index, |role| role.hand_over(held))?;
        self.hand_overs.fetch_add(is_done.into(), Relaxed);
        Ok(is_done)
    }

    /// The thread comes first, so that a role is never left without one.
    fn assign(
        self: &Arc<Self>,
        index: usize,
        begin: impl FnOnce(&Role) -> Option<Term>,
    ) -> io::Result<bool> {
        let waiting = self.spares.lock().pop();
        let spare = waiting.map_or_else(|| self.start_spare(index), Ok)?;
        let Some(term) = begin(&self.workers[index].role) else {
            self.spares.lock().push(spare);
            return Ok(false);
        };
        *spare.role.lock() = Some((index, term));
        spare.parker.unpark();
        Ok(true)
    }

    fn start_spare(self: &Arc<Self>, index: usize) -> io::Result<Arc<Spare>> {
        let spare = Arc::new(Spare::default());
        let (scheduler, own) = (self.clone(), spare.clone());
        self.start_thread(index, move || {
            scheduler.config.thread_hooks.around(|| {
                while let Some((index, term)) = scheduler.wait_as_spare(&own) {
                    if !run_loop::play(&scheduler, index, term) {
                        // They may be other jobs' children, and have asked for `PR_SET_PDEATHSIG`.
                        while has_children() && !scheduler.is_terminated() {
                            thread::sleep(SPARE_KEEP_ALIVE);
                        }
                        break;
                    }
                    scheduler.spares.lock().push(own.clone());
                }
            })
        })?;
        Ok(spare)
    }

    /// Returns `None` when the thread is to exit.
    fn wait_as_spare(&self, spare: &Arc<Spare>) -> Option<(usize, Term)> {
        let mut has_waited = false;
        loop {
            if let Some(role) = spare.role.lock().take() {
                return Some(role);
            }
            // A child that asked for `PR_SET_PDEATHSIG` would die with this thread.
            if self.is_terminated() || has_waited && !has_children() {
                let mut spares = self.spares.lock();
                // One that is not listed is about to be given a role.
                if let Some(position) = spares.iter().position(|other| Arc::ptr_eq(other, spare)) {
                    spares.remove(position);
                    return None;
                }
            }
            has_waited = !spare.parker.park_for(Some(SPARE_KEEP_ALIVE));
        }
    }

    pub(crate) fn spare_threads(&self) -> usize {
        self.spares.lock().len()
    }

    /// Has the spares see that the runtime has terminated.
    pub(crate) fn dismiss_spares(&self) {
        self.spares.lock().iter().for_each(|spare| spare.parker.unpark());
    }

    /// Starts one of the runtime's threads, which a shutdown will wait for.
    pub(crate) fn start_thread(
        &self,
        duty: impl Display,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let (name, cpus) = (format!("{}-{duty}", self.config.name), self.config.cpus);
        let thread = critical::start_thread(thread::Builder::new().name(name), move || {
            let _taken_away_since_the_start = cpus.map(CpuSet::confine_this_thread);
            body();
        })?;
        self.threads.lock().push(thread);
        self.reap_threads();
        Ok(())
    }

    /// Lets go of threads that have exited, which frees their stacks.
    pub(crate) fn reap_threads(&self) {
        self.threads.lock().retain(|thread| !thread.is_finished());
    }
}
