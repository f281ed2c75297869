//! The record of a job that is being polled, and the thread-local that points to it.
//!
//! That is reached only through functions that are never inlined, so that no address of it is kept
//! across a switch. Where thread-locals are shared, that would be another thread's afterwards. Only
//! a [`Place`] keeps the address, and the switch renews that.

use std::any::Any;
use std::cell::Cell;
use std::hint::cold_path;
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;

use super::interrupts::Interrupts;
use super::limits::{Limits, NO_LIMITS};
use crate::carrier::{CarrierError, Running};
use crate::job::cache::{self, Cache};
use crate::job::{Job, JobKind, Runnable};
use crate::sys::critical;

/// The operations that a job may do in one turn.
pub(super) const FULL_BUDGET: i16 = 256;

thread_local! {
    static CURRENT: Cell<Current> = const { Cell::new(Current::NONE) };
}

/// What is running, and for which worker.
#[derive(Clone, Copy)]
pub(super) struct Current {
    /// The innermost poll. It is further up this stack, or up that of a waiting resumer.
    pub(super) poll: *const PollContext,
    /// It lasts until the running carrier is next suspended.
    pub(super) link: *const WorkerLink,
}

/// What a carrier is told by whoever resumes it.
pub(super) struct Resumer {
    pub(super) current: Current,
    /// Where that lies, if it is a kernel thread's own. It spares a carrier that shares the thread's
    /// locals the search.
    pub(super) place: Option<Place>,
}

/// What a worker's thread lends to the jobs that it runs.
pub(crate) struct WorkerLink {
    cache: Cache,
    /// The kernel thread that it has handed control to and waits for, or zero.
    pub(super) carrier_thread: Arc<AtomicI32>,
    /// The scheduler's own record of it.
    pub(crate) worker: Cell<*const ()>,
}

impl Current {
    pub(super) const NONE: Current = Current { poll: ptr::null(), link: ptr::null() };

    #[inline(never)]
    pub(super) fn get() -> Current {
        CURRENT.get()
    }

    /// [`get`](Self::get) for a caller that would be a call anyway, and so saves one.
    #[inline(never)]
    pub(super) fn with<R>(f: impl FnOnce(Current) -> R) -> R {
        f(CURRENT.get())
    }

    /// Returns where it has been put.
    ///
    /// # Safety
    ///
    /// Each pointer must be null, or be as its field says until this is called again.
    #[inline(never)]
    pub(super) unsafe fn set(self) -> *const Cell<Current> {
        CURRENT.set(self);
        // SAFETY: passed on to the caller, and only what a worker is running uses its cache.
        unsafe { cache::lend(self.link.as_ref().map_or(ptr::null(), |link| &link.cache)) };
        CURRENT.with(ptr::from_ref)
    }
}

/// Where the running code's [`Current`] lies, for code that polls one job after another.
pub(crate) struct Place(Cell<*const Cell<Current>>);

impl Place {
    /// # Safety
    ///
    /// Only the caller may use the result, or a carrier that it resumes and that shares its thread-locals.
    /// It may be suspended only by polls that are given it.
    #[inline(never)]
    pub(crate) unsafe fn here() -> Place {
        // The read keeps the compiler from taking this for a constant.
        // SAFETY: it is a local.
        unsafe { ptr::read_volatile(&0_u8) };
        Place(Cell::new(CURRENT.with(ptr::from_ref)))
    }

    #[inline(always)]
    fn cell(&self) -> &Cell<Current> {
        // SAFETY: by the terms of `here`, it is the running code's own.
        unsafe { &*self.0.get() }
    }

    #[inline(always)]
    pub(super) fn set_poll(&self, poll: *const PollContext) {
        self.cell().update(|current| Current { poll, ..current });
    }

    /// Calls `f` with the link to the worker that this code runs for. `f` must not wait.
    #[inline(always)]
    pub(crate) fn with_link<R>(&self, f: impl FnOnce(Option<&WorkerLink>) -> R) -> R {
        // SAFETY: by the terms of `Current::set`.
        let link = unsafe { self.cell().get().link.as_ref() };
        critical::section(
            #[inline(always)]
            || f(link),
        )
    }
}

impl WorkerLink {
    pub(crate) fn new(carrier_thread: Arc<AtomicI32>) -> WorkerLink {
        WorkerLink { cache: Cache::new(), carrier_thread, worker: Cell::new(ptr::null()) }
    }

    /// Calls `body` for this worker, and outside any job.
    ///
    /// # Safety
    ///
    /// The caller must not be on a carrier.
    pub(crate) unsafe fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        // SAFETY: what was current outlasts this call, which stays on its thread.
        let _restore = scopeguard::guard(Current::get(), |outer| _ = unsafe { outer.set() });
        // SAFETY: `self` outlasts the guard.
        unsafe { Current { poll: ptr::null(), link: self }.set() };
        body()
    }
}

/// How a job waits in the middle of a poll.
#[derive(Clone, Copy)]
pub(crate) enum WaitMode<'a> {
    /// It suspends the carrier that it is on.
    Carrier(Running),
    /// It parks its thread.
    Thread,
    /// It is on a worker's own stack, because no carrier could be had. It panics if it may.
    Denied(CarrierError),
    /// It calls this, which parks the job, runs others, and returns when it is the job's turn.
    Caller(&'a dyn Fn(Runnable) -> Runnable),
}

/// One poll of a job. It lives on the stack that the poll runs on.
pub(super) struct PollContext {
    /// Borrowed from the runner.
    job: ManuallyDrop<Job>,
    limits: NonNull<Limits>,
    /// Its lifetime is that of the call that made the context.
    pub(super) mode: WaitMode<'static>,
    place: NonNull<Place>,
    /// The poll that this one is inside, or that has resumed it.
    pub(super) parent: Cell<*const PollContext>,
    /// The runtime that `with_runtime` has entered.
    pub(super) runtime: Cell<Option<NonNull<dyn Any>>>,
    pub(super) interrupts: Interrupts,
    /// The blocking call that is waiting.
    pub(super) site: Cell<&'static Location<'static>>,
    pub(super) budget: Cell<i16>,
    /// Whether a `block_on` is under way, so that another would be nested.
    pub(super) waiting: Cell<bool>,
    /// Whether libc's blocking calls may suspend the job.
    pub(super) interposed: Cell<bool>,
    /// Whether a task is to be suspended at its `.await`s too.
    pub(super) keeps_carrier: Cell<bool>,
    /// Whether it counts towards `max_fibers`.
    pub(super) has_permit: Cell<bool>,
}

impl PollContext {
    /// Calls `f` as `job`.
    ///
    /// # Safety
    ///
    /// The caller must be the job's runner. A carrier in `mode` must be the one that it is on, and
    /// no other poll may be under way there.
    #[inline(always)]
    pub(super) unsafe fn enter<R>(
        job: &Job,
        limits: &Limits,
        mode: WaitMode<'_>,
        place: &Place,
        f: impl FnOnce(&PollContext) -> R,
    ) -> R {
        if let WaitMode::Carrier(carrier) = mode {
            carrier.label(job.note());
        }
        let is_hooked = limits.interposed && job.kind() == JobKind::Fiber;
        let running = PollContext {
            // SAFETY: it is never dropped, and `job` outlives it.
            job: ManuallyDrop::new(unsafe { Job::from_raw(job.as_raw()) }),
            limits: NonNull::from(limits),
            // SAFETY: only the lifetime changes, and the context does not outlive this call.
            mode: unsafe { mem::transmute::<WaitMode<'_>, WaitMode<'static>>(mode) },
            place: NonNull::from(place),
            parent: Cell::new(place.cell().get().poll),
            runtime: Cell::new(None),
            interrupts: Interrupts::default(),
            site: Cell::new(job.site()),
            budget: Cell::new(FULL_BUDGET),
            waiting: Cell::new(false),
            interposed: Cell::new(is_hooked && matches!(mode, WaitMode::Carrier(_))),
            keeps_carrier: Cell::new(false),
            has_permit: Cell::new(false),
        };
        // The guard takes the context out again, and leaves its parent, which outlasts it.
        place.set_poll(&running);
        let _leave = scopeguard::guard(&running, |running| {
            running.release_permit();
            place.set_poll(running.parent.get());
        });
        f(&running)
    }

    /// [`enter`](Self::enter) for a job of no runtime's, which waits by parking this thread.
    ///
    /// # Safety
    ///
    /// The caller must be the job's runner.
    pub(super) unsafe fn enter_on_thread<R>(job: &Job, f: impl FnOnce(&PollContext) -> R) -> R {
        // SAFETY: passed on to the caller, and nothing is suspended in this mode.
        unsafe { PollContext::enter(job, &NO_LIMITS, WaitMode::Thread, &Place::here(), f) }
    }

    /// Goes on for whoever has resumed its carrier.
    ///
    /// # Safety
    ///
    /// `resumer` must be theirs, and last until the carrier is next suspended.
    #[inline(always)]
    pub(super) unsafe fn arrive_from(&self, resumer: &Resumer, shares_thread_locals: bool) {
        self.parent.set(resumer.current.poll);
        // SAFETY: `enter` borrows it for as long as the context exists.
        let place = unsafe { self.place.as_ref() };
        if shares_thread_locals && let Some(theirs) = &resumer.place {
            place.0.set(theirs.0.get());
            place.set_poll(self);
        } else if shares_thread_locals || place.cell().get().link != resumer.current.link {
            // SAFETY: passed on to the caller.
            place.0.set(unsafe { Current { poll: self, ..resumer.current }.set() });
        }
    }

    #[inline]
    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    #[inline]
    pub(super) fn limits(&self) -> &Limits {
        // SAFETY: `enter` borrows them for as long as the context exists.
        unsafe { self.limits.as_ref() }
    }

    /// Whether this is a child that the job has forked. It waits there as a plain thread does.
    #[inline(always)]
    pub(super) fn has_forked(&self) -> bool {
        self.limits().process.is_ancestor()
    }

    /// Whether a wait leaves the thread free for other jobs.
    #[inline]
    pub(super) fn can_suspend(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(_) | WaitMode::Caller(_)) && !self.has_forked()
    }

    #[inline]
    pub(super) fn is_on_carrier(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(_))
    }

    #[inline]
    pub(super) fn shares_thread_locals(&self) -> bool {
        matches!(self.mode, WaitMode::Carrier(carrier) if carrier.shares_thread_locals())
    }

    #[inline]
    pub(super) fn release_permit(&self) {
        if self.has_permit.get() {
            cold_path();
            self.has_permit.set(false);
            self.limits().release_permit();
        }
    }
}

/// Calls `f` with `cell` set to `value`.
#[inline(always)]
pub(super) fn with_value<T: Copy, R>(cell: &Cell<T>, value: T, f: impl FnOnce() -> R) -> R {
    let _restore = scopeguard::guard(cell.replace(value), |before| cell.set(before));
    f()
}
