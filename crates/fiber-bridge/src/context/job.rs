//! The part of a job that does not depend on its future, and the wakers that point to it.

use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::thread::Thread;
use std::time::Duration;

use futures::task::{AtomicWaker, WakerRef};

use super::ambient::Tokio;
use super::cell::VTable;
use super::local::Locals;
use super::state::{Signals, State, Woke};
use super::{JobId, JobInfo, JobKind, JobState, Runnable, WaitReason, info};
use crate::stack::{Berth, Note, Spec};

const UNPINNED: u16 = u16::MAX;

/// Puts woken jobs in a queue.
pub(crate) trait Scheduler: Send + Sync {
    fn schedule(&self, job: Runnable);

    /// Lets go of a job that has ended. `key` is what it was given with its home.
    fn forget(&self, key: u32);
}

/// Who gets a parked job running again.
pub(crate) enum Home {
    /// A runtime, which knows the job by `key`.
    Scheduler {
        scheduler: Arc<dyn Scheduler>,
        key: u32,
    },
    /// Whoever polls a `run` or `host` future.
    Host(Arc<AtomicWaker>),
    Thread(Thread),
}

/// What few jobs are spawned with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) stack: Option<Spec>,
    /// Its suspended stack may move between threads, on the word of an `unsafe` call.
    pub(crate) migratable: bool,
    /// It runs to its end whoever cancels it.
    pub(crate) uncancellable: bool,
}

#[repr(C)]
pub(crate) struct Header {
    pub(super) state: State,
    pub(super) vtable: &'static VTable,
    pub(super) id: JobId,
    pub(super) site: &'static Location<'static>,
    pub(super) options: Option<Box<Options>>,
    pub(super) home: OnceLock<Home>,
    /// Rule 6.
    pub(super) join_waker: UnsafeCell<Option<Waker>>,
    /// Rule 2.
    pub(super) stack: Berth,
    /// Rule 2.
    pub(super) locals: UnsafeCell<Option<Box<Locals>>>,
    /// When it last parked, in its runtime's milliseconds.
    pub(super) parked_at: AtomicU32,
    pub(super) worker: AtomicU16,
    pub(super) reason: AtomicU8,
    pub(super) kind: JobKind,
    /// What it is to be parked for; nothing if it only yields. Rule 2.
    pub(super) listen: Cell<Signals>,
    /// Whether it stays pinned between polls. Rule 2.
    pub(super) local: Cell<bool>,
    /// Whether it has spent its budget since its runner last asked. Rule 2.
    pub(super) exhausted: Cell<bool>,
    pub(super) abandoned: AtomicBool,
    /// That of its suspended stack, kept here so that a prefetch need not read the stack. Rule 2.
    pub(super) depth: Cell<u32>,
    /// What it was spawned from. Rule 2.
    pub(super) tokio: Cell<Tokio>,
}

/// A counted reference to a job (rule 1).
pub(crate) struct Job(NonNull<Header>);

// SAFETY: by rules 2, 5 and 6, a mere reference reaches only atomics and what never changes.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Header {
    #[inline]
    pub(super) fn new(
        state: State,
        vtable: &'static VTable,
        kind: JobKind,
        site: &'static Location<'static>,
        options: Option<Box<Options>>,
        locals: Option<Box<Locals>>,
    ) -> Header {
        Header {
            state,
            vtable,
            id: JobId::next(),
            site,
            options,
            home: OnceLock::new(),
            join_waker: UnsafeCell::new(None),
            stack: Berth::default(),
            locals: UnsafeCell::new(locals),
            parked_at: AtomicU32::new(0),
            worker: AtomicU16::new(UNPINNED),
            reason: AtomicU8::new(WaitReason::Future as u8),
            kind,
            listen: Cell::new(Signals::NONE),
            local: Cell::new(false),
            exhausted: Cell::new(false),
            abandoned: AtomicBool::new(false),
            depth: Cell::new(0),
            tokio: Cell::default(),
        }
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

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.options.as_ref()?.name.as_ref()
    }

    /// The stack that it asked for, if not its runtime's.
    #[inline]
    pub(crate) fn own_stack(&self) -> Option<Spec> {
        self.options.as_ref()?.stack
    }

    #[inline]
    pub(crate) fn is_migratable(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.migratable)
    }

    #[inline]
    pub(super) fn is_cancellable(&self) -> bool {
        !self.options.as_ref().is_some_and(|options| options.uncancellable)
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.state.is_parked()
    }

    #[inline]
    pub(crate) fn reason(&self) -> WaitReason {
        WaitReason::from_byte(self.reason.load(Relaxed))
    }

    #[inline]
    pub(super) fn set_reason(&self, reason: WaitReason) {
        self.reason.store(reason as u8, Relaxed);
    }

    /// The worker that it is pinned to (rule 4).
    #[inline]
    pub(crate) fn worker(&self) -> Option<usize> {
        Some(self.worker.load(Relaxed)).filter(|&index| index != UNPINNED).map(usize::from)
    }

    #[inline]
    pub(super) fn set_worker(&self, worker: Option<usize>) {
        self.worker.store(worker.map_or(UNPINNED, |index| index as u16), Relaxed);
    }

    #[inline]
    pub(crate) fn has_home(&self) -> bool {
        self.home.get().is_some()
    }

    /// Marks a job whose thread has stopped being a worker. It must never run again.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// Its suspended stack, which any thread may trace or trim.
    pub(crate) fn berth(&self) -> &Berth {
        &self.stack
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
            (false, JobKind::Blocking) if self.has_home() => (JobState::Running, None),
            (false, _) => (JobState::Ready, None),
        };
        JobInfo {
            id: self.id,
            kind: self.kind,
            name: self.name().cloned(),
            spawned_at: self.site,
            state,
            waiting_for,
            worker: self.worker(),
        }
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        info::write_label(f, self.kind, self.id, self.name().map(|name| &**name), self.site)
    }
}

impl Job {
    /// # Safety
    ///
    /// The new value takes over a reference that the caller owns, or is never dropped.
    #[inline]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Job {
        Job(header)
    }

    #[inline]
    pub(super) fn as_raw(&self) -> NonNull<Header> {
        self.0
    }

    /// The job as a stack hands it over.
    #[inline]
    pub(super) fn note(&self) -> Note {
        self.0.as_ptr().cast_const().cast()
    }

    /// Asks the job to end at its next wait.
    pub(crate) fn cancel(&self) {
        if self.is_cancellable() {
            self.deliver(self.state.cancel());
        }
    }

    /// Leaves a token for `fiber::park`, and wakes the job to look for it.
    pub(crate) fn unpark(&self) {
        self.deliver(self.state.give_unpark_token());
    }

    #[inline]
    pub(super) fn wake(&self, signals: Signals) {
        self.deliver(self.state.wake(signals));
    }

    #[inline]
    fn deliver(&self, woke: Woke) {
        if woke == Woke::Nothing {
            return;
        }
        match self.home.get().expect("a job has a home before it parks") {
            Home::Scheduler { scheduler, .. } => {
                // SAFETY: rule 3. `self` keeps the home alive even if the job ends meanwhile.
                scheduler.schedule(unsafe { Runnable::from_raw(self.0) })
            }
            Home::Host(waker) => waker.wake(),
            Home::Thread(thread) => thread.unpark(),
        }
    }

    /// A waker that raises `signal`, which must be a single one.
    #[inline]
    pub(super) fn waker(&self, signal: Signals) -> WakerRef<'_> {
        let vtable = match signal {
            Signals::POLL => &POLL_VTABLE,
            Signals::WAIT => &WAIT_VTABLE,
            _ => &NUDGE_VTABLE,
        };
        // SAFETY: the vtable keeps rule 1, and this first waker borrows the reference of `self`.
        let waker = unsafe { Waker::new(self.0.as_ptr().cast(), vtable) };
        WakerRef::new_unowned(ManuallyDrop::new(waker))
    }
}

/// Defines the vtable of the wakers that raise one signal. Their data is a [`Job`].
macro_rules! waker_vtable {
    ($name:ident, $signal:expr) => {
        static $name: RawWakerVTable = RawWakerVTable::new(
            |data| {
                // SAFETY: the waker that is being cloned owns a reference.
                unsafe { waker_job(data) }.state.add_reference();
                RawWaker::new(data, &$name)
            },
            // SAFETY: the waker is consumed, and its reference with it.
            |data| ManuallyDrop::into_inner(unsafe { waker_job(data) }).wake($signal),
            // SAFETY: the waker is borrowed, and keeps its reference.
            |data| unsafe { waker_job(data) }.wake($signal),
            // SAFETY: the waker is consumed, and its reference with it.
            |data| drop(ManuallyDrop::into_inner(unsafe { waker_job(data) })),
        );
    };
}

waker_vtable!(POLL_VTABLE, Signals::POLL);
waker_vtable!(WAIT_VTABLE, Signals::WAIT);
waker_vtable!(NUDGE_VTABLE, Signals::NUDGE);

/// # Safety
///
/// `data` must be that of a live waker made by [`Job::waker`].
#[inline]
unsafe fn waker_job(data: *const ()) -> ManuallyDrop<Job> {
    // SAFETY: passed on to the caller.
    ManuallyDrop::new(unsafe { Job::from_raw(NonNull::new_unchecked(data.cast_mut().cast())) })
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
