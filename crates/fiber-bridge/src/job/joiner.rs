//! The right to a job's output (rules 5 and 6).

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::task::{Poll, Waker};

use super::content::take_output;
use super::state::Join;
use super::{Job, JoinError, Output};

const TAKEN: &str = "a JoinHandle was polled after it gave its result";

/// Dropping it detaches the job.
pub(crate) struct Joiner<T> {
    job: Job,
    output: PhantomData<T>,
}

// SAFETY: nothing that takes `&self` reaches the output.
unsafe impl<T: Send> Sync for Joiner<T> {}

impl<T> Joiner<T> {
    /// # Safety
    ///
    /// The job's output must be a `T`, and this its only joiner.
    #[inline]
    pub(super) unsafe fn new(job: Job) -> Self {
        Joiner { job, output: PhantomData }
    }

    #[inline]
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// Takes the output of a job that has been seen to be finished.
    #[inline]
    fn take(&mut self) -> Option<Output<T>> {
        // SAFETY: by rule 5 the output is this joiner's, and it has the joiner's type.
        unsafe { take_output(&self.job) }
    }

    /// # Panics
    ///
    /// If the job has not finished, or this has been called before.
    #[inline]
    pub(crate) fn join(&mut self) -> Output<T> {
        assert!(self.job.state.is_done());
        self.take().expect(TAKEN).map_err(JoinError::joined)
    }

    /// [`join`](Self::join) for the last use, which leaves nothing to detach. If the job has not
    /// finished, the joiner comes back.
    #[inline(always)]
    pub(crate) fn into_output(self) -> Result<Output<T>, Self> {
        if !self.job.state.is_done() {
            return Err(self);
        }
        let mut this = ManuallyDrop::new(self);
        let output = this.take();
        // SAFETY: the reference is moved out once, and the joiner is not dropped.
        drop(unsafe { ptr::read(&this.job) });
        Ok(output.expect(TAKEN).map_err(JoinError::joined))
    }

    #[inline]
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Output<T>> {
        self.poll_finished(waker).map(|()| self.join())
    }

    /// Leaves the output where it is.
    #[inline]
    pub(crate) fn poll_finished(&mut self, waker: &Waker) -> Poll<()> {
        let (state, slot) = (&self.job.state, self.job.join_waker.get());
        if state.claim_join_waker() == Join::Running {
            let waker = waker.clone();
            // SAFETY: rule 6.
            let _stale = unsafe { slot.replace(Some(waker)) };
            if state.publish_join_waker() == Join::Running {
                return Poll::Pending;
            }
            // SAFETY: rule 6; the bit was not set.
            drop(unsafe { slot.replace(None) });
        }
        Poll::Ready(())
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        match self.job.state.detach() {
            // SAFETY: rule 6; detaching cleared the bit.
            Join::Running => drop(unsafe { self.job.join_waker.get().replace(None) }),
            Join::Finished => drop(self.take()),
        }
    }
}
