//! The jobs that are ready and can run on one worker only.

use std::collections::VecDeque;

use crate::context::{Runnable, WaitReason};

/// Entries that an empty queue keeps room for.
const KEPT_CAPACITY: usize = 4096;
/// Jobs whose stacks are touched together.
const TOUCH_BATCH: usize = 8;

#[derive(Default)]
pub(super) struct Pinned {
    line: VecDeque<Runnable>,
    /// Jobs that have woken from a sleep. They go to the front of the line, a share at a time, so
    /// that a long line does not make timers late and timers cannot stop the line.
    due: VecDeque<Runnable>,
    /// How many of the stacks that were last touched are still to come.
    touched: usize,
}

impl Pinned {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.line.len() + self.due.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, job: Runnable) {
        if job.reason() == WaitReason::Timer { &mut self.due } else { &mut self.line }
            .push_back(job);
    }

    /// Moves up to `most` jobs that have slept to the front, and says how many.
    #[inline]
    pub(super) fn admit_due(&mut self, most: usize) -> usize {
        let count = most.min(self.due.len());
        if count > 0 {
            self.due.drain(..count).rev().for_each(|job| self.line.push_front(job));
        }
        count
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Runnable> {
        let job = self.line.pop_front();
        if let Some(next) = self.line.front() {
            if self.touched == 0 {
                self.touched = self.touch_ahead();
            }
            self.touched -= 1;
            next.prefetch();
        }
        job
    }

    /// A page walk holds up the processor, but those that are started together overlap.
    #[inline(never)]
    fn touch_ahead(&self) -> usize {
        self.line.iter().take(TOUCH_BATCH).inspect(|job| job.berth().touch()).count()
    }

    /// Gives back what a burst has left.
    pub(super) fn shrink(&mut self) {
        self.line.shrink_to(KEPT_CAPACITY);
        self.due.shrink_to(KEPT_CAPACITY);
    }

    pub(super) fn into_jobs(self) -> impl Iterator<Item = Runnable> {
        self.due.into_iter().chain(self.line)
    }
}
