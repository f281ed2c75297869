//! The record of a job that is running, and how it waits.

use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::time::Duration;
use std::{fmt, hint, thread};

use super::ambient::{Spans, TokioGuard};
use super::cancel::Trigger;
use super::state::{Park, Signals};
use super::terms::{NO_TERMS, Terms};
use super::{Job, JobKind, budget, cell, local};
use crate::stack::{Running, StackError};

/// How often a thread looks for its wake-up before it sleeps: a few microseconds.
const THREAD_SPINS: u32 = 100;
/// How often a job that must wait, and can have no stack, looks for its wake-up.
const STACKLESS_PAUSE: Duration = Duration::from_micros(200);

thread_local! {
    /// Rule 7.
    static CURRENT: Cell<*const Frame> = const { Cell::new(ptr::null()) };
    static THREAD_JOB: ThreadJob = ThreadJob(cell::create_for_thread());
}

/// What a job is being polled on.
#[derive(Clone, Copy)]
pub(crate) enum Footing<'a> {
    /// A stack that can be suspended.
    Stack,
    /// A thread that can be parked.
    Thread,
    /// A worker's own stack, because no other could be had. A wait there is refused if it can be.
    Denied(&'a StackError),
}

/// One poll of a job. It lives on the stack that the poll runs on.
pub(super) struct Frame {
    /// Borrowed from the runner.
    job: ManuallyDrop<Job>,
    terms: NonNull<Terms>,
    /// Its lifetime is that of the call that made the frame.
    footing: Footing<'static>,
    /// With [`Footing::Stack`].
    stack: Option<Running>,
    /// This thread's `CURRENT`, and what was in it.
    slot: Cell<*const Cell<*const Frame>>,
    parent: Cell<*const Frame>,
    /// The runtime that `with_runtime` has entered.
    runtime: Cell<Option<NonNull<dyn Any>>>,
    /// The innermost deadline that applies.
    pub(super) trigger: Cell<*const Trigger>,
    pub(super) budget: Cell<i16>,
    /// Whether a `block_on` is under way, so that another would be nested.
    pub(super) waiting: Cell<bool>,
    pub(super) shielded: Cell<bool>,
    pub(super) no_unwind: Cell<bool>,
    /// Whether libc's blocking calls may suspend the job.
    pub(super) interposed: Cell<bool>,
    /// Whether the job's destructors are running. They may wait, but must not be unwound.
    pub(super) ending: Cell<bool>,
    seated: Cell<bool>,
    tokio: TokioGuard,
    spans: Spans,
}

// Thread-locals are reached through functions that are never inlined, so that no address of one
// is kept across a switch, after which a migratable fiber may be on another thread.
#[inline(never)]
fn current() -> *const Frame {
    CURRENT.get()
}

/// Returns the address of `CURRENT` and its old value. It writes, so that no two calls are merged.
#[inline(never)]
fn replace_current(frame: *const Frame) -> (*const Cell<*const Frame>, *const Frame) {
    CURRENT.with(|slot| (ptr::from_ref(slot), slot.replace(frame)))
}

/// Calls `f` with the running job's frame, if there is one.
#[inline]
pub(super) fn try_with<R>(f: impl FnOnce(Option<&Frame>) -> R) -> R {
    // SAFETY: rule 7. The frame is further up this stack, so it outlives the call.
    f(unsafe { current().as_ref() })
}

/// Calls `f` with the running job's frame, or else with one for this thread.
#[inline(always)]
pub(super) fn with<R>(f: impl FnOnce(&Frame) -> R) -> R {
    // SAFETY: as in `try_with`.
    match unsafe { current().as_ref() } {
        Some(frame) => f(frame),
        None => as_thread(f),
    }
}

#[cold]
#[inline(never)]
fn as_thread<R>(f: impl FnOnce(&Frame) -> R) -> R {
    let lasting = THREAD_JOB.try_with(|job| job.0.as_raw()).ok();
    // A thread that is destroying its thread-locals gets a job for this call alone.
    let passing = lasting.is_none().then(|| ThreadJob(cell::create_for_thread()));
    let job = lasting.or(passing.as_ref().map(|job| job.0.as_raw())).expect("one of them is set");
    // SAFETY: the job outlives this call, and its thread is its runner.
    unsafe { Frame::enter(&ManuallyDrop::new(Job::from_raw(job)), &NO_TERMS, Footing::Thread, f) }
}

struct ThreadJob(Job);

impl Drop for ThreadJob {
    fn drop(&mut self) {
        // SAFETY: a thread is the runner of its own job.
        drop(unsafe { Frame::enter(&self.0, &NO_TERMS, Footing::Thread, local::destroy) });
    }
}

impl Frame {
    /// Calls `f` as `job`.
    ///
    /// # Safety
    ///
    /// The caller must be the job's runner, on its pinned thread if it has one. With
    /// [`Footing::Stack`], it must be directly under [`run_on`](super::run_on).
    #[inline]
    pub(super) unsafe fn enter<R>(
        job: &Job,
        terms: &Terms,
        footing: Footing<'_>,
        f: impl FnOnce(&Frame) -> R,
    ) -> R {
        let frame = Frame {
            // SAFETY: it is never dropped, and `job` outlives it.
            job: ManuallyDrop::new(unsafe { Job::from_raw(job.as_raw()) }),
            terms: NonNull::from(terms),
            // SAFETY: only the lifetime changes, and the frame does not outlive this call.
            footing: unsafe { std::mem::transmute::<Footing<'_>, Footing<'static>>(footing) },
            // SAFETY: passed on to the caller, and the frame does not outlive this call.
            stack: matches!(footing, Footing::Stack).then(|| unsafe { Running::claim(job.note()) }),
            slot: Cell::new(ptr::null()),
            parent: Cell::new(ptr::null()),
            runtime: Cell::new(None),
            trigger: Cell::new(ptr::null()),
            budget: Cell::new(budget::FULL),
            waiting: Cell::new(false),
            shielded: Cell::new(false),
            no_unwind: Cell::new(false),
            interposed: Cell::new(
                terms.interposed && job.kind == JobKind::Fiber && matches!(footing, Footing::Stack),
            ),
            ending: Cell::new(false),
            seated: Cell::new(false),
            tokio: TokioGuard::default(),
            spans: Spans::default(),
        };
        // Made first, because linking may call a tracing subscriber, which may panic.
        let _unlink = OnDrop(|| {
            frame.release_seat();
            frame.unlink();
        });
        frame.link();
        f(&frame)
    }

    #[inline]
    fn link(&self) {
        let (slot, parent) = replace_current(self);
        self.slot.set(slot);
        self.parent.set(parent);
        self.tokio.enter(&self.job.tokio, &self.terms().tokio);
        self.spans.note_hosts(self.can_suspend());
    }

    #[inline]
    fn unlink(&self) {
        self.tokio.exit(self.job());
        // SAFETY: a frame changes threads only while it is unlinked.
        unsafe { (*self.slot.get()).set(self.parent.get()) };
    }

    #[inline]
    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    pub(super) fn terms(&self) -> &Terms {
        // SAFETY: `enter` borrows them for as long as the frame exists.
        unsafe { self.terms.as_ref() }
    }

    #[inline]
    pub(super) fn can_suspend(&self) -> bool {
        self.stack.is_some()
    }

    /// Makes sure that the job may keep the stack it is on.
    #[inline]
    pub(super) fn claim_stack(&self) -> Result<(), StackError> {
        if let Footing::Denied(error) = self.footing {
            return Err(*error);
        }
        if let Some(max) = self.terms().max_fibers
            && !self.seated.get()
        {
            self.terms().take_seat(if self.must_wait() { usize::MAX } else { max })?;
            self.seated.set(true);
        }
        Ok(())
    }

    /// Whether a panic for want of a stack would lose a flush, free a buffer that C code holds, or
    /// abort the process.
    fn must_wait(&self) -> bool {
        self.shielded.get() || self.no_unwind.get() || self.ending.get() || thread::panicking()
    }

    #[inline]
    pub(super) fn release_seat(&self) {
        if self.seated.replace(false) {
            self.terms().release_seat();
        }
    }

    /// Waits for one of `listen`. With none, it lets other jobs run first.
    ///
    /// # Panics
    ///
    /// If a task can have no stack to keep.
    #[inline(always)]
    pub(super) fn suspend(&self, listen: Signals) {
        let usual = self.stack.filter(|_| self.terms().max_fibers.is_none());
        let Some(stack) = usual.or_else(|| self.claim_or_hold_thread(listen)) else { return };
        let _own_spans = self.spans.set_own_aside();
        self.job.listen.set(listen);
        self.unlink();
        let _link = OnDrop(|| self.link());
        stack.suspend(self.job.note());
        self.budget.set(budget::FULL);
    }

    /// Returns the stack if the job may keep it, and otherwise waits without one.
    #[inline(never)]
    fn claim_or_hold_thread(&self, listen: Signals) -> Option<Running> {
        if let Footing::Thread = self.footing {
            self.park_thread(listen);
        } else if let Err(limit) = self.claim_stack() {
            self.refuse_to_wait(limit);
            thread::sleep(STACKLESS_PAUSE);
        } else {
            return self.stack;
        }
        None
    }

    /// Panics, unless the job must wait. It then holds up its thread instead.
    #[cold]
    #[inline(never)]
    fn refuse_to_wait(&self, limit: StackError) {
        assert!(self.must_wait(), "block_on cannot suspend this task: {limit}");
    }

    fn park_thread(&self, listen: Signals) {
        if listen == Signals::NONE {
            return thread::yield_now();
        }
        if self.job.state.park(listen) == Park::Parked {
            let mut spins = 0..THREAD_SPINS;
            while self.job.state.is_parked() {
                spins.next().map_or_else(thread::park, |_| hint::spin_loop());
            }
        }
    }
}

/// Calls a closure when it goes out of scope.
pub(super) struct OnDrop<F: FnMut()>(pub(super) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Calls `f` with `cell` set to `value`.
#[inline(always)]
pub(super) fn with_value<T: Copy, R>(cell: &Cell<T>, value: T, f: impl FnOnce() -> R) -> R {
    let before = cell.replace(value);
    let _restore = OnDrop(|| cell.set(before));
    f()
}

/// Makes sure that no later wait in this poll panics for want of a stack, or panics now.
pub(crate) fn claim_stack() {
    try_with(|frame| {
        if let Some(frame) = frame.filter(|frame| !matches!(frame.footing, Footing::Thread)) {
            match frame.claim_stack() {
                Ok(()) => frame.stack.into_iter().for_each(Running::assert_suspendable),
                Err(limit) => frame.refuse_to_wait(limit),
            }
        }
    });
}

/// The running job, or the one that stands for this thread.
pub(crate) fn current_job() -> Job {
    with(|frame| frame.job().clone())
}

/// Calls `f` with `runtime` as what [`find_runtime`] finds, for this job and those that it hosts.
pub(crate) fn with_runtime<R>(runtime: &dyn Any, f: impl FnOnce() -> R) -> R {
    with(|frame| with_value(&frame.runtime, Some(NonNull::from(runtime)), f))
}

/// The runtime that was entered last, by the running job or one that hosts it.
#[inline]
pub(crate) fn find_runtime<T: Any + Clone>() -> Option<T> {
    let mut next = current();
    // SAFETY: rule 7; the frames on the chain are running.
    while let Some(frame) = unsafe { next.as_ref() } {
        if let Some(runtime) = frame.runtime.get() {
            // SAFETY: `with_runtime` borrows it for as long as it is set.
            return unsafe { runtime.as_ref() }.downcast_ref().cloned();
        }
        next = frame.parent.get();
    }
    None
}

/// Calls `f` outside any job, as a worker's loop needs to be on a thread that had one.
pub(crate) fn without_job<R>(f: impl FnOnce() -> R) -> R {
    let (_, outer) = replace_current(ptr::null());
    let _restore = OnDrop(|| _ = replace_current(outer));
    f()
}

/// Names the running job, from a signal handler.
pub(super) fn describe_current(out: &mut dyn fmt::Write) -> fmt::Result {
    try_with(|frame| match frame {
        Some(frame) => write!(out, "{}", &**frame.job()),
        None => out.write_str("a fiber"),
    })
}
