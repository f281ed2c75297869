//! What is kept about each virtual thread, and the ways to find it: as the caller, by its
//! `pthread_t`, and by its id.

use std::cell::{Cell, UnsafeCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicIsize, AtomicPtr, AtomicU32};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

use fiber_bridge::interpose::{self, ThreadFiber};
use futures::task::AtomicWaker;
use libc::{pid_t, pthread_t};

pub(crate) type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
/// The kernel passes all three arguments to either kind of signal handler.
pub(crate) type Handler = unsafe extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's ids lie below this one, and those of identities above.
const KERNEL_ID_LIMIT: pid_t = 1 << 22;

/// The virtual threads that have not ended, by id.
static LIVING: Mutex<BTreeMap<pid_t, Arc<Thread>>> = Mutex::new(BTreeMap::new());
/// The way from any thread's `pthread_t` to its [`Local`]. It is zero until a virtual thread starts.
static LOCAL_OFFSET: AtomicIsize = AtomicIsize::new(0);

/// One virtual thread. Its fiber holds a reference, and so does the right to join it.
pub(crate) struct Thread {
    pub(crate) fiber: ThreadFiber,
    pub(crate) handle: pthread_t,
    /// What `gettid` returns.
    pub(crate) id: pid_t,
    /// The size of the stack and of its guard, as they were asked for.
    pub(crate) stack_size: usize,
    pub(crate) guard_size: usize,
    pub(super) process: u32,
    pub(super) routine: Routine,
    /// The routine's argument, and then the thread's result.
    pub(crate) value: AtomicPtr<c_void>,
    /// Zero, [`Thread::DETACHED`], or the `pthread_t` of the thread that is joining it.
    pub(crate) joiner: AtomicUsize,
    /// It is posted when the thread has ended.
    pub(crate) end: UnsafeCell<libc::sem_t>,
    /// The id of the kernel thread that it is on, or zero, with the flags of `kernel`.
    pub(super) place: AtomicU32,
    /// Its signal mask, as it was last seen.
    pub(super) mask: AtomicU64,
    /// Signals that were sent while it was on no kernel thread.
    pub(super) queued: AtomicU64,
    /// Signals that it has handled since its current hook began.
    pub(super) handled: AtomicU64,
    pub(super) is_cancelled: AtomicBool,
    /// That of a wait which a signal or a cancellation would end.
    pub(super) waker: AtomicWaker,
    /// The nanoseconds of CPU time that it has had on kernel threads that it has left.
    pub(super) cpu_time: AtomicI64,
    /// The CPU clock of the present one when it came, or up to a millisecond more.
    pub(super) clock_at_arrival: AtomicI64,
    /// What its CPU clock is ahead of its kernel thread's, once it is pinned.
    pub(super) clock_offset: AtomicI64,
    pub(super) own: Own,
}

/// The part of a [`Thread`] that only the thread itself uses.
#[derive(Default)]
pub(super) struct Own {
    /// The mask that its kernel thread had, and gets back.
    pub(super) kernel_mask: Cell<u64>,
    /// Whether the kernel thread's mask may be another than that.
    pub(super) has_set_mask: Cell<bool>,
    pub(super) is_in_hook: Cell<bool>,
    /// Whether cancellation was enabled when the hook began.
    pub(super) is_cancellable: Cell<bool>,
    /// Whether it is in a wait that a signal would end.
    pub(super) heeds_signals: Cell<bool>,
    pub(super) interruption: Cell<Option<Interruption>>,
    /// Whether its kernel thread may still have the worker's mask.
    pub(super) is_arriving: AtomicBool,
    pub(super) defers_handlers: AtomicBool,
    /// When it came to its present kernel thread.
    pub(super) arrived_at: Cell<i64>,
}

/// A call of a signal handler that waits for the end of a hook.
#[derive(Clone, Copy)]
pub(super) struct Deferred {
    pub(super) handler: Handler,
    pub(super) number: c_int,
    pub(super) info: mem::MaybeUninit<libc::siginfo_t>,
    /// The thread's signal mask outside the handler, and inside it.
    pub(super) mask: u64,
    pub(super) handlers_mask: u64,
}

/// What has ended a hook's wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    Cancellation,
    Signal,
    /// The call is to be made again, in the kernel.
    Restart,
}

// SAFETY: `own` is used only by the thread itself, whose moves order its uses, and `end` only
// through libc's calls for semaphores.
unsafe impl Sync for Thread {}

/// What every thread has, be it real or virtual.
pub(crate) struct Local {
    /// Whether the threads that it starts are to be virtual.
    pub(crate) is_enabled: Cell<bool>,
    /// Whether it has a setting of the kernel's that new threads inherit, and workers may lack.
    pub(crate) is_altered: AtomicBool,
    /// Set while a virtual thread runs.
    pub(super) current: Cell<*const Thread>,
    /// Set until it has ended, and has been joined or detached.
    pub(super) record: AtomicPtr<Thread>,
    /// The process in which it has called `vfork`, until it is seen to be back there. Otherwise zero.
    pub(super) vforked_in: Cell<u32>,
    /// The signal handler that it is deferring. Unlike the heap, an identity's page tends to have room for that.
    pub(super) deferred: Cell<Option<Deferred>>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            is_enabled: Cell::new(false),
            is_altered: AtomicBool::new(false),
            current: Cell::new(ptr::null()),
            record: AtomicPtr::new(ptr::null_mut()),
            vforked_in: Cell::new(0),
            deferred: Cell::new(None),
        }
    };
}

impl Local {
    /// The caller's. It is never inlined, since the caller may be about to change identities.
    #[inline(never)]
    pub(crate) fn get<'a>() -> &'a Local {
        // SAFETY: it has no destructor, and is not `Sync`, so no reference leaves its thread.
        LOCAL.with(|local| unsafe { &*ptr::from_ref(local) })
    }

    /// That of any thread, once a virtual one has started. Only its atomics may be used.
    ///
    /// # Safety
    ///
    /// The thread must exist, or at least not have been joined, for as long as the result is used.
    unsafe fn of<'a>(handle: pthread_t) -> Option<&'a Local> {
        let offset =
            Some(LOCAL_OFFSET.load(Acquire)).filter(|&offset| offset != 0 && handle != 0)?;
        // SAFETY: the hooks are in effect, so this object was loaded with the program, and its
        // thread-locals lie at one distance from each descriptor.
        Some(unsafe {
            &*ptr::with_exposed_provenance::<Local>(handle as usize).byte_offset(offset)
        })
    }

    #[inline]
    pub(super) fn thread(&self) -> Option<&Thread> {
        // SAFETY: its fiber holds a reference for as long as this is set.
        unsafe { self.current.get().as_ref() }
    }

    /// Makes [`of`](Self::of) work.
    pub(super) fn locate() {
        // SAFETY: the call has no preconditions.
        let handle = unsafe { libc::pthread_self() };
        LOCAL_OFFSET.store(ptr::from_ref(Local::get()) as isize - handle as isize, Release);
    }
}

impl Thread {
    pub(crate) const DETACHED: usize = 1;

    /// Makes it known by its `pthread_t` and by its id.
    pub(super) fn publish(self: &Arc<Self>) {
        self.local().record.store(Arc::as_ptr(self).cast_mut(), Release);
        with_living(|living| living.insert(self.id, self.clone()));
    }

    pub(crate) fn local(&self) -> &Local {
        // SAFETY: the descriptor lasts as long as the fiber is held.
        unsafe { Local::of(self.handle) }.expect("a virtual thread has started")
    }

    pub(crate) fn is_current(&self) -> bool {
        ptr::eq(Local::get().current.get(), self)
    }

    /// Whether the caller is in a forked child, to which this thread has not come along.
    pub(crate) fn is_left_behind(&self) -> bool {
        self.process != interpose::process_number()
    }

    /// Counts another reference to it, which is given to [`release`](Self::release).
    pub(crate) fn hold(&self) -> *const Thread {
        let this = self.local().record.load(Acquire);
        // SAFETY: that pointer is an `Arc`'s, and `self` shows that there is a reference.
        unsafe { Arc::increment_strong_count(this) };
        this
    }

    /// Gives up the right to join it, or what [`hold`](Self::hold) has returned.
    ///
    /// # Safety
    ///
    /// The caller must have that, and must not use the thread again unless it is that thread.
    pub(crate) unsafe fn release(this: *const Thread) {
        // SAFETY: either is a reference that has been leaked, and the record is the `Arc`'s pointer.
        let this = unsafe { Arc::from_raw((*this).local().record.load(Acquire)) };
        match this.is_left_behind() {
            true => mem::forget(this),
            false => without_cancellation(|| interpose::critical_section(|| drop(this))),
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.local().record.store(ptr::null_mut(), Release);
    }
}

/// The virtual thread that the caller is. It must not be kept beyond the call into libc.
#[inline]
pub(crate) fn current<'a>() -> Option<&'a Thread> {
    Local::get().thread()
}

/// The virtual thread that a `pthread_t` stands for. It is safe to ask in a signal handler.
///
/// # Safety
///
/// As for [`Local::of`].
pub(crate) unsafe fn find<'a>(handle: pthread_t) -> Option<&'a Thread> {
    // SAFETY: passed on to the caller, and the record lasts as long as the thread does.
    unsafe { Local::of(handle)?.record.load(Acquire).as_ref() }
}

/// Calls `f` with the virtual thread that has this id, where zero stands for the caller.
pub(crate) fn by_id<R>(id: pid_t, f: impl FnOnce(&Thread) -> R) -> Option<R> {
    match current() {
        Some(thread) if id == 0 || id == thread.id => Some(f(thread)),
        _ if id <= KERNEL_ID_LIMIT => None,
        _ => with_living(|living| living.get(&id).cloned()).flatten().map(|thread| f(&thread)),
    }
}

/// The process that the living threads are in. A child's copy of their lock may be held for ever.
pub(super) static HOME_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Calls `f` with the living threads, unless this is a forked child. No signal is handled
/// meanwhile, since a handler may look for a thread too.
pub(super) fn with_living<R>(f: impl FnOnce(&mut BTreeMap<pid_t, Arc<Thread>>) -> R) -> Option<R> {
    (HOME_PROCESS.load(Relaxed) == interpose::process_number()).then(|| {
        let mask = super::raw::swap_mask(Some(super::raw::ALL_BLOCKED));
        let lock = || LIVING.lock().unwrap_or_else(PoisonError::into_inner);
        let result = interpose::critical_section(|| f(&mut lock()));
        super::raw::swap_mask(Some(mask));
        result
    })
}

const CANCEL_ENABLE: c_int = 0;
const CANCEL_DISABLE: c_int = 1;

/// Sets whether `pthread_cancel` may unwind the caller, and says whether it might before. Allowing
/// it may do so at once.
#[inline]
pub(super) fn allow_cancellation(is_allowed: bool) -> bool {
    unsafe extern "C-unwind" {
        fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
    }
    let mut old = CANCEL_DISABLE;
    // SAFETY: the state is one of the two, and `old` is valid for writing.
    unsafe {
        pthread_setcancelstate(if is_allowed { CANCEL_ENABLE } else { CANCEL_DISABLE }, &mut old)
    };
    old == CANCEL_ENABLE
}

/// Calls `body`, whose own reads and writes must not act on the caller's cancellation.
pub(super) fn without_cancellation<T>(body: impl FnOnce() -> T) -> T {
    let was_allowed = allow_cancellation(false);
    let value = body();
    allow_cancellation(was_allowed);
    value
}
