//! The part of a job that does not depend on its future, and the two kinds of reference to it.

use std::cell::{Cell, UnsafeCell};
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, thread};

use futures::task::AtomicWaker;

use super::error::JoinError;
use super::info::{JobId, JobInfo, JobKind, JobState, Label, Priority, WaitReason};
use super::locals::Locals;
use super::plan::{Options, Plan};
use super::state::{State, WakeBits, Woke};
use super::virtual_thread::ThreadPart;
use crate::carrier::{Footprint, Note, Slot, Spec};
use crate::integrations::Inherited;
use crate::sys::Parker;

const NO_WORKER: u16 = u16::MAX;

/// Puts woken jobs in a queue.
pub(crate) trait Schedule: Send + Sync {
    fn schedule(&self, job: Runnable);

    /// Lets go of a job that has ended. `key` is what it was given with its home.
    fn forget(&self, key: u32);
}

/// Who gets a parked job running again.
pub(crate) enum Home {
    /// A runtime, which knows the job by `key`.
    Scheduler { scheduler: Arc<dyn Schedule>, key: u32 },
    /// Whoever resumes a coroutine.
    Resumer(Arc<AtomicWaker>),
}

/// What follows a job's header: its future, its output, or nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Running,
    Finished,
    Empty,
}

/// The operations that depend on the type of the future.
pub(crate) struct VTable {
    /// Polls the future. If it is ready, this sets the flag, drops it, and keeps its output.
    pub(crate) poll: unsafe fn(NonNull<Header>, &mut Context<'_>, &Cell<bool>) -> Poll<()>,
    /// Drops the future or the output, and keeps this error, if any, as the output.
    pub(crate) replace: unsafe fn(NonNull<Header>, Option<JoinError>) -> thread::Result<()>,
    pub(super) free: unsafe fn(NonNull<Header>),
}

#[repr(C)]
pub(crate) struct Header {
    pub(crate) state: State,
    pub(crate) vtable: &'static VTable,
    pub(crate) id: JobId,
    pub(crate) site: &'static Location<'static>,
    pub(crate) options: Option<Box<Options>>,
    /// Rule 7.
    pub(super) home: UnsafeCell<Option<Home>>,
    /// Rule 6.
    pub(crate) join_waker: UnsafeCell<Option<Waker>>,
    /// Any thread may trace or trim the carrier in it.
    pub(crate) carrier: Slot,
    /// Rule 2, as for every cell below but the last.
    pub(crate) locals: UnsafeCell<Option<Box<Locals>>>,
    pub(crate) inherited: UnsafeCell<Option<Box<Inherited>>>,
    /// What it sleeps on when it holds its thread.
    pub(crate) parker: Parker,
    /// When it last parked, in its runtime's milliseconds.
    pub(super) parked_at: AtomicU32,
    /// The footprint of its suspended carrier, kept here so that a prefetch need not read the stack.
    pub(crate) footprint: Cell<Footprint>,
    /// The worker that it was last suspended on.
    pub(crate) suspended_on: AtomicU16,
    pub(crate) reason: AtomicU8,
    pub(crate) kind: JobKind,
    /// What it is to be parked for; nothing if it only yields.
    pub(crate) listen: Cell<WakeBits>,
    /// Whether it has spent its budget since its runner last asked.
    pub(crate) exhausted: Cell<bool>,
    pub(crate) started: Cell<bool>,
    /// It belongs to whoever owns the future or the output.
    pub(super) stage: Cell<Stage>,
}

/// A counted reference to a job (rule 1).
pub(crate) struct Job(NonNull<Header>);

// SAFETY: by rules 2, 5, 6 and 7, a mere reference reaches only atomics and what never changes.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

/// The right to run a job. Dropping it leaks the job, which then never ends.
#[must_use]
pub(crate) struct Runnable(pub(super) ManuallyDrop<Job>);

impl Runnable {
    /// # Safety
    ///
    /// The caller must have the right to run the job, and the reference that goes with it.
    #[inline]
    pub(crate) unsafe fn from_raw(header: NonNull<Header>) -> Runnable {
        // SAFETY: passed on to the caller.
        Runnable(ManuallyDrop::new(unsafe { Job::from_raw(header) }))
    }
}

impl Header {
    #[inline]
    pub(super) fn new(
        state: State,
        vtable: &'static VTable,
        id: JobId,
        plan: Plan,
        stage: Stage,
    ) -> Header {
        Header {
            state,
            vtable,
            id,
            site: plan.site,
            options: plan.options,
            home: UnsafeCell::new(None),
            join_waker: UnsafeCell::new(None),
            carrier: Slot::default(),
            locals: UnsafeCell::new(None),
            inherited: UnsafeCell::new(None),
            parker: Parker::default(),
            parked_at: AtomicU32::new(0),
            footprint: Cell::default(),
            suspended_on: AtomicU16::new(NO_WORKER),
            reason: AtomicU8::new(WaitReason::Future as u8),
            kind: plan.kind,
            listen: Cell::new(WakeBits::NONE),
            exhausted: Cell::new(false),
            started: Cell::new(false),
            stage: Cell::new(stage),
        }
    }

    /// Whether dropping it would do nothing, as for most jobs that never wait.
    #[inline(always)]
    pub(super) fn owns_nothing(&mut self) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        #[rustfmt::skip]
        let Header {
            options, home, join_waker, locals, inherited,
            state: _, vtable: _, id: _, site: _, carrier: _, parker: _, parked_at: _, footprint: _,
            suspended_on: _, reason: _, kind: _, listen: _, exhausted: _, started: _, stage: _,
        } = self;
        options.is_none()
            && home.get_mut().is_none()
            && join_waker.get_mut().is_none()
            && locals.get_mut().is_none()
            && inherited.get_mut().is_none()
    }

    pub(crate) fn id(&self) -> JobId {
        self.id
    }

    pub(crate) fn kind(&self) -> JobKind {
        self.kind
    }

    pub(crate) fn site(&self) -> &'static Location<'static> {
        self.site
    }

    /// Most jobs have none, and the code that runs them is laid out for that.
    #[inline(always)]
    fn options(&self) -> Option<&Options> {
        self.options.as_deref().inspect(|_| cold_path())
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.options()?.name.as_ref()
    }

    pub(crate) fn label(&self) -> Label<'_> {
        Label {
            kind: self.kind,
            id: self.id,
            name: self.name().map(|name| &**name),
            site: self.site,
        }
    }

    /// Its name, or that which it has now as a virtual thread.
    pub(crate) fn present_name(&self) -> Option<Arc<str>> {
        self.thread().map(|thread| thread.name.with(|name| name.into())).or(self.name().cloned())
    }

    #[inline]
    pub(crate) fn thread(&self) -> Option<&ThreadPart> {
        self.options()?.thread.as_deref()
    }

    /// The carrier that it asked for, if not its runtime's usual one.
    #[inline]
    pub(crate) fn own_carrier(&self) -> Option<Spec> {
        self.options()?.carrier
    }

    /// The worker that it is bound to.
    #[inline]
    pub(crate) fn worker(&self) -> Option<usize> {
        self.options()?.worker
    }

    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        self.options().map_or(Priority::Normal, |options| options.priority)
    }

    #[inline]
    pub(crate) fn root(&self) -> Option<&Parker> {
        self.options()?.root.as_ref()
    }

    pub(crate) fn is_daemon(&self) -> bool {
        self.options().is_some_and(|options| options.daemon)
    }

    #[inline]
    pub(crate) fn is_cancellable(&self) -> bool {
        !self.options().is_some_and(|options| options.uncancellable)
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.state.is_parked()
    }

    #[inline]
    pub(crate) fn reason(&self) -> WaitReason {
        WaitReason::from_byte(self.reason.load(Relaxed))
    }

    #[inline]
    pub(crate) fn waits_for(&self, reason: WaitReason) -> bool {
        self.reason.load(Relaxed) == reason as u8
    }

    #[inline]
    pub(crate) fn set_reason(&self, reason: WaitReason) {
        self.reason.store(reason as u8, Relaxed);
    }

    /// # Safety
    ///
    /// The caller must be the runner, or have ended the job's parking (rule 7).
    #[inline]
    pub(crate) unsafe fn home(&self) -> Option<&Home> {
        // SAFETY: passed on to the caller.
        unsafe { &*self.home.get() }.as_ref()
    }

    /// The time since it last parked. `now` is in its runtime's milliseconds.
    pub(crate) fn waited(&self, now: u32) -> Duration {
        let millis = now.wrapping_sub(self.parked_at.load(Relaxed));
        // It may have parked since `now` was read.
        Duration::from_millis(if millis > u32::MAX - 3_600_000 { 0 } else { millis.into() })
    }

    /// Describes the job as if it were not running. `now` is in its runtime's milliseconds.
    pub(crate) fn info(&self, now: u32) -> JobInfo {
        let (state, waiting_for) = match (self.is_parked(), self.kind) {
            (true, JobKind::Blocking) => (JobState::Waiting(self.reason()), None),
            (true, _) => (JobState::Waiting(self.reason()), Some(self.waited(now))),
            (false, _) => (JobState::Ready, None),
        };
        JobInfo {
            id: self.id,
            kind: self.kind,
            name: self.present_name(),
            spawned_at: self.site,
            state,
            waiting_for,
            worker: self.worker(),
        }
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.thread() {
            Some(thread) => {
                thread.name.with(|name| Label { name: Some(name), ..self.label() }.fmt(f))
            }
            None => self.label().fmt(f),
        }
    }
}

impl Job {
    /// # Safety
    ///
    /// The new value takes over a reference that the caller owns, or is never dropped.
    #[inline]
    pub(crate) unsafe fn from_raw(header: NonNull<Header>) -> Job {
        Job(header)
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    /// The job as a carrier hands it over.
    #[inline]
    pub(crate) fn note(&self) -> Note {
        self.0.as_ptr().cast_const().cast()
    }

    /// Asks the job to end at its next wait.
    pub(crate) fn cancel(&self) {
        if self.is_cancellable() {
            self.deliver(self.state.cancel());
        }
    }

    /// [`cancel`](Self::cancel) on behalf of a shutdown, which reports what it has cut short.
    pub(crate) fn cancel_for_shutdown(&self) {
        if self.is_cancellable() {
            self.deliver(self.state.cancel_for_shutdown());
        }
    }

    /// Leaves a token for `fiber::park`, and wakes the job to look for it.
    pub(crate) fn unpark(&self) {
        self.deliver(self.state.give_unpark_token());
    }

    #[inline]
    pub(crate) fn wake(&self, wakes: WakeBits) {
        self.deliver(self.state.wake(wakes));
    }

    #[inline]
    fn deliver(&self, woke: Woke) {
        match woke {
            Woke::Nothing => {}
            Woke::Thread => self.parker.unpark(),
            // SAFETY: rules 3 and 7. `self` keeps the home alive even if the job ends meanwhile.
            Woke::Parked => unsafe {
                match self.home().expect("a job has a home before it parks") {
                    Home::Scheduler { scheduler, .. } => {
                        scheduler.schedule(Runnable::from_raw(self.0));
                    }
                    Home::Resumer(waker) => waker.wake(),
                }
            },
        }
    }
}

impl Deref for Job {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: rule 1.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for Job {
    #[inline]
    fn clone(&self) -> Job {
        self.state.add_reference();
        Job(self.0)
    }
}

impl Drop for Job {
    #[inline]
    fn drop(&mut self) {
        if self.state.drop_reference() {
            // SAFETY: that was the last reference.
            unsafe { (self.vtable.free)(self.0) }
        }
    }
}
