//! What a job's runner does with it between turns (rule 2).

use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use super::header::{Home, Job, Runnable};
use super::state::{Park, WakeBits};

impl Runnable {
    /// Whether it is in the middle of a poll, and so is to be resumed.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.carrier.is_occupied()
    }

    /// Whether its last turn ended because its budget was spent.
    #[inline]
    pub(crate) fn take_exhausted(&self) -> bool {
        let is_exhausted = self.exhausted.get();
        if is_exhausted {
            cold_path();
            self.exhausted.set(false);
        }
        is_exhausted
    }

    #[inline]
    pub(crate) fn home(&self) -> Option<&Home> {
        // SAFETY: this is the runner.
        unsafe { self.0.home() }
    }

    /// Sets who wakes it. This must come before it first parks.
    #[inline]
    pub(crate) fn set_home(&mut self, home: Home) {
        assert!(self.home().is_none(), "a job has one home");
        // SAFETY: rule 7. Without a home it has never parked, so no waker reads this.
        unsafe { self.0.home.get().write(Some(home)) };
    }

    /// Leaves the job to its wakers (rule 3), or hands it back if it has been woken already.
    /// `now` is in its runtime's milliseconds.
    #[inline]
    pub(crate) fn park(self, now: u32) -> Option<Runnable> {
        if self.listen.get() == WakeBits::NONE {
            return Some(self);
        }
        assert!(matches!(self.home(), Some(Home::Scheduler { .. })));
        self.parked_at.store(now, Relaxed);
        (!self.listen()).then_some(self)
    }

    /// Parks a job whose resumer keeps the runner, unless it has been woken already.
    pub(crate) fn park_for_resumer(&self) {
        assert!(matches!(self.home(), Some(Home::Resumer(_))));
        self.listen();
    }

    /// Parks the job for what it last asked for, and says whether it did. If a scheduler is its
    /// home, it may then be freed at any moment.
    #[inline]
    fn listen(&self) -> bool {
        let listen = self.listen.get();
        listen != WakeBits::NONE && self.state.park(listen) == Park::Parked
    }

    /// Lets go of a job that has finished.
    #[inline]
    pub(crate) fn release(self) {
        if let Some(Home::Scheduler { scheduler, key }) = self.home() {
            scheduler.forget(*key);
        }
        drop(ManuallyDrop::into_inner(self.0));
    }
}

impl Deref for Runnable {
    type Target = Job;

    #[inline]
    fn deref(&self) -> &Job {
        &self.0
    }
}
