//! The right to run a job (rule 2).

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use super::frame::{self, Footing, Frame};
use super::job::{Header, Home};
use super::state::{Park, Signals};
use super::terms::{NO_TERMS, Terms};
use super::{Job, JobKind, JoinError, WaitReason};
use crate::stack::{self, Note, Stack, Step};

/// The bytes of frames that are prefetched for any job, and for one that has waited long.
const HOT_FRAMES: usize = 384;
const COLD_FRAMES: usize = 3072;

/// The right to run a job. Dropping it leaks the job, which then never ends.
#[must_use]
pub(crate) struct Runnable(ManuallyDrop<Job>);

/// How one poll ended.
#[must_use]
pub(crate) enum Polled {
    Finished,
    /// The future is pending, and the job is to be [parked](Runnable::park).
    Pending(Runnable),
}

/// Why control came back from a stack.
#[must_use]
pub(crate) enum Switch {
    /// The closure returned this.
    Returned(Stack, Option<Runnable>),
    /// This job has kept the stack, and is to be [parked](Runnable::park).
    Suspended(Runnable),
}

/// Calls `body` on `stack`, where it may poll jobs with [`Footing::Stack`].
#[inline]
pub(crate) fn run_on(stack: Stack, body: impl FnOnce() -> Option<Runnable> + 'static) -> Switch {
    stack::describe_overflows_with(frame::describe_current);
    switched(stack.run(move || body().map_or(ptr::null(), |job| job.note())))
}

#[inline(always)]
fn switched(step: Step) -> Switch {
    let from_note = |note: Note| {
        // SAFETY: each note is a runnable that the stack has given up: for good if it returned it, and
        // until it is resumed if it comes from `Frame::suspend`.
        NonNull::new(note.cast_mut()).map(|job| unsafe { Runnable::from_raw(job.cast()) })
    };
    match step {
        Step::Returned(stack, note) => Switch::Returned(stack, from_note(note)),
        Step::Suspended(stack, note) => {
            let job = from_note(note).expect("only a job suspends a stack");
            job.depth.set(stack.depth());
            job.stack.put(stack);
            Switch::Suspended(job)
        }
    }
}

impl Runnable {
    /// # Safety
    ///
    /// The caller must have the right to run the job, and the reference that goes with it.
    #[inline]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Runnable {
        // SAFETY: passed on to the caller.
        Runnable(ManuallyDrop::new(unsafe { Job::from_raw(header) }))
    }

    /// Whether it is in the middle of a poll, and so is to be resumed.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.stack.is_occupied()
    }

    /// Starts to load its suspended stack, whose turn is near. The tops of all stacks fall in the
    /// same few sets of the first-level cache, so even a busy job's have left it.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        use WaitReason::{Promise, Readable, Timer, Writable};
        let depth = self.depth.get();
        // A job that has waited for the world outside is seldom in any cache.
        if matches!(self.reason(), Promise | Timer | Readable | Writable) {
            self.stack.prefetch(depth, (depth as usize).clamp(HOT_FRAMES, COLD_FRAMES));
        } else {
            self.stack.prefetch(depth, HOT_FRAMES);
        }
    }

    /// Whether it is a fiber that has not started.
    #[inline]
    pub(crate) fn is_new_fiber(&self) -> bool {
        self.kind == JobKind::Fiber && !self.is_suspended()
    }

    /// Whether its last turn ended because its budget was spent.
    #[inline]
    pub(crate) fn take_exhausted(&self) -> bool {
        self.exhausted.take()
    }

    /// Sets who wakes it. This must come before it first parks.
    pub(crate) fn set_home(&self, home: Home) {
        assert!(self.home.set(home).is_ok(), "a job has one home");
    }

    /// Pins it to a worker for life.
    pub(crate) fn pin(&self, worker: usize) {
        self.local.set(true);
        self.set_worker(Some(worker));
    }

    /// Pins it to the worker that has just run it if it must be (rule 4), and otherwise frees it.
    #[inline]
    pub(crate) fn settle(&self, worker: usize) {
        let tied = self.local.get() || self.is_suspended() && !self.is_migratable();
        self.set_worker(tied.then_some(worker));
    }

    /// Polls the job once on the current stack. A cancelled job is dropped instead.
    ///
    /// # Safety
    ///
    /// The job must not be suspended, and this must be its thread if it has one. With
    /// [`Footing::Stack`], the caller must be directly under [`run_on`].
    #[inline]
    pub(crate) unsafe fn poll(self, terms: &Terms, footing: Footing<'_>) -> Polled {
        let verdict = |frame: &Frame| {
            if frame.is_cancelled() {
                return Some(JoinError::cancelled(frame));
            }
            let refused = (frame.job().kind == JobKind::Fiber).then(|| frame.claim_stack().err());
            refused.flatten().map(|limit| JoinError::refused(frame, limit.into()))
        };
        // SAFETY: passed on to the caller.
        unsafe { self.advance(terms, footing, verdict) }
    }

    /// Ends a job that has never run, on this thread: as refused, or else as cancelled.
    ///
    /// # Safety
    ///
    /// The job must be new, and this must be its thread if it has one.
    #[cold]
    pub(crate) unsafe fn reject(self, limit: Option<io::Error>) {
        let verdict = |frame: &Frame| match limit {
            Some(limit) => JoinError::refused(frame, limit),
            None => JoinError::cancelled(frame),
        };
        self.set_home(Home::Thread(std::thread::current()));
        // SAFETY: passed on to the caller.
        let _finished =
            unsafe { self.advance(&NO_TERMS, Footing::Thread, |frame| Some(verdict(frame))) };
    }

    /// # Safety
    ///
    /// As for [`poll`](Self::poll).
    #[inline]
    unsafe fn advance(
        self,
        terms: &Terms,
        footing: Footing<'_>,
        verdict: impl FnOnce(&Frame) -> Option<JoinError>,
    ) -> Polled {
        self.state.take(Signals::POLL.or(Signals::NUDGE));
        self.set_reason(WaitReason::Future);
        // SAFETY: `self` is the runner, and an unfinished job has its own vtable. If the stack is
        // suspended, `self` lies unused on it until `resume` gives its double up.
        let poll = unsafe {
            Frame::enter(&self, terms, footing, |frame| (self.vtable.poll)(frame, verdict(frame)))
        };
        match poll {
            Poll::Pending => {
                self.listen.set(Signals::POLL.or(Signals::NUDGE));
                Polled::Pending(self)
            }
            Poll::Ready(()) => {
                self.set_worker(None);
                self.tokio.take();
                if let Some(Home::Scheduler { scheduler, key }) = self.home.get() {
                    scheduler.forget(*key);
                }
                drop(ManuallyDrop::into_inner(self.0));
                Polled::Finished
            }
        }
    }

    /// Continues a suspended job.
    ///
    /// # Safety
    ///
    /// This must be the thread that suspended it, unless it is migratable.
    #[inline(always)]
    pub(crate) unsafe fn resume(self) -> Switch {
        // SAFETY: passed on to the caller.
        switched(unsafe { self.stack.take() }.expect("the job is suspended").resume())
    }

    /// Leaves the job to its wakers (rule 3), or hands it back if it has been woken already.
    /// `now` is in its runtime's milliseconds.
    #[inline]
    pub(crate) fn park(self, now: u32) -> Option<Runnable> {
        debug_assert!(matches!(self.home.get(), Some(Home::Scheduler { .. })));
        self.parked_at.store(now, Relaxed);
        (!self.listen()).then_some(self)
    }

    /// Parks the job for what it last asked for, and says whether it did.
    ///
    /// If a scheduler is its home, it may then be freed at any moment.
    #[inline]
    pub(super) fn listen(&self) -> bool {
        let listen = self.listen.get();
        listen != Signals::NONE && self.state.park(listen) == Park::Parked
    }
}

impl Deref for Runnable {
    type Target = Job;

    #[inline]
    fn deref(&self) -> &Job {
        &self.0
    }
}
