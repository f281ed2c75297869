//! A virtual thread and the kernel threads that it runs on: coming to one, leaving it, and keeping it.
//!
//! One word, `place`, holds the kernel thread's id and whether the thread is pinned. A thread leaves
//! by a compare-and-swap of that word. So whoever pins it either learns where it will stay, or finds
//! it suspended and has it resumed.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fiber_bridge::interpose;
use libc::{clockid_t, pid_t};

use super::raw::{self, bit};
use super::record::{Local, Thread, with_living, without_cancellation};
use crate::loader::LoadLock;

const PINNED: u32 = 1 << 31;
const ENDED: u32 = 1 << 30;
/// It has deferred a signal handler, and stays until that has run.
const DEFERRING: u32 = 1 << 29;
const KERNEL_ID: u32 = DEFERRING - 1;
/// What `clock_offset` holds until the thread has a kernel thread for good.
pub(super) const NO_OFFSET: i64 = i64::MIN;
/// The nanoseconds after which a kernel thread's CPU clock is read again.
const CLOCK_PERIOD: i64 = 1_000_000;
/// The signals that the kernel sends to a thread for what it has done, and that it may block.
const EARNED: u64 = bit(libc::SIGPIPE) | bit(libc::SIGXFSZ);

/// Whether a signal handler has pinned a thread that it could not wake.
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);

/// Whether the caller has to wait in the kernel although it is a hooked fiber: it is the child of a
/// `vfork`, or a virtual thread that is pinned or is loading a library.
#[inline]
pub(crate) fn waits_in_kernel() -> bool {
    let local = Local::get();
    match local.vforked_in.get() {
        0 => {}
        parent if parent == std::process::id() => local.vforked_in.set(0),
        _ => return true,
    }
    let stays = |thread: &Thread| thread.is_pinned() || LoadLock::get().is_held_by(thread.id);
    local.thread().is_some_and(stays)
}

/// Resumes the threads that signal handlers have pinned. It is called outside any handler.
pub(crate) fn nudge_overdue() {
    if IS_OVERDUE.swap(false, SeqCst) {
        let is_due = |thread: &&std::sync::Arc<Thread>| thread.place.load(SeqCst) == PINNED;
        let due = with_living(|living| living.values().filter(is_due).cloned().collect::<Vec<_>>());
        due.into_iter().flatten().for_each(|thread| thread.fiber.nudge());
    }
}

/// The kernel's name for the CPU clock of the thread with this id.
pub(crate) fn clock_of(id: pid_t) -> clockid_t {
    (!id << 3) | 6
}

fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn own_cpu_clock() -> i64 {
    raw::read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// What is known of a worker's kernel thread.
#[derive(Clone, Copy)]
struct KernelThread {
    id: pid_t,
    mask: u64,
    /// Its CPU clock, and when that was read.
    clock: i64,
    read_at: i64,
}

/// That of the caller, with a clock that is at most a [`CLOCK_PERIOD`] old.
#[inline(never)]
fn worker_thread(now: i64) -> KernelThread {
    thread_local!(static KNOWN: Cell<Option<KernelThread>> = const { Cell::new(None) });
    let (id, mask) = match KNOWN.get() {
        Some(known) if now - known.read_at < CLOCK_PERIOD => return known,
        Some(known) => (known.id, known.mask),
        None => (raw::kernel_id(), raw::swap_mask(None)),
    };
    let known = KernelThread { id, mask, clock: own_cpu_clock(), read_at: now };
    KNOWN.set(Some(known));
    known
}

impl Thread {
    #[inline]
    pub(crate) fn is_pinned(&self) -> bool {
        self.place.load(Relaxed) & PINNED != 0
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.place.load(SeqCst) & ENDED != 0 || self.is_left_behind()
    }

    /// Whether it is on a kernel thread, or has ended.
    pub(super) fn is_in_place(&self) -> bool {
        self.place.load(SeqCst) & !PINNED != 0
    }

    /// The thread calls this whenever it has been resumed.
    pub(super) fn arrive_on_kernel_thread(&self) {
        let now = now();
        // SAFETY: it only makes system calls, and uses a thread-local of its own.
        let KernelThread { id, mask: kernel_mask, clock, read_at } =
            unsafe { interpose::at_home(|| worker_thread(now)) };
        self.own.arrived_at.set(now);
        self.clock_at_arrival.store(clock + (now - read_at), Relaxed);
        self.own.kernel_mask.set(kernel_mask);
        // Before anyone can change this kernel thread, since the next may be started from it.
        if self.is_pinned() {
            interpose::hand_over();
        }
        let mask = self.mask.load(Relaxed);
        self.own.has_set_mask.set(mask != kernel_mask);
        self.own.is_arriving.store(mask != kernel_mask, Relaxed);
        let was = self.place.fetch_or(id as u32, SeqCst);
        if mask != kernel_mask {
            raw::swap_mask(Some(mask));
            self.own.is_arriving.store(false, Relaxed);
            // A handler may have been deferred just before that.
            if self.is_deferring() {
                raw::swap_mask(Some(raw::ALL_BLOCKED | mask));
            }
        }
        if was & PINNED != 0 {
            self.set_clock(id);
            self.announce_place();
        }
    }

    /// The thread calls this before it is suspended. `false` means that it has to stay.
    pub(super) fn leave_kernel_thread(&self) -> bool {
        // Such a signal would be left to whichever thread next unblocks it there.
        if self.mask.load(Relaxed) & EARNED != 0 && raw::pending() & EARNED != 0 {
            self.pin();
        }
        if self.place.load(SeqCst) & (PINNED | DEFERRING) != 0 {
            return false;
        }
        let (has_set_mask, time) = (self.own.has_set_mask.get(), self.cpu_time_here());
        // While its place still stands, so that a handler which runs now may pin it.
        if has_set_mask {
            self.mask.store(
                raw::swap_mask(Some(raw::ALL_BLOCKED | self.own.kernel_mask.get())),
                Relaxed,
            );
        }
        let unless_kept = |place| (place & (PINNED | DEFERRING) == 0).then_some(0);
        let has_left = self.place.fetch_update(SeqCst, SeqCst, unless_kept).is_ok();
        if has_left {
            self.cpu_time.store(self.cpu_time.load(Relaxed) + time, Relaxed);
        }
        let mask = if has_left { self.own.kernel_mask.get() } else { self.mask.load(Relaxed) };
        // A worker that takes no signals has its mask already.
        if has_set_mask && !(has_left && mask & raw::ALL_BLOCKED == raw::ALL_BLOCKED) {
            raw::swap_mask(Some(mask));
        }
        has_left
    }

    /// The CPU time that the thread, which is the caller, has had on its present kernel thread. A short
    /// stay counts whole, which spares a system call.
    fn cpu_time_here(&self) -> i64 {
        match now() - self.own.arrived_at.get() {
            short @ ..CLOCK_PERIOD => short,
            _ => (own_cpu_clock() - self.clock_at_arrival.load(Relaxed)).max(0),
        }
    }

    /// Keeps the thread, which is the caller, on its kernel thread while it defers a handler.
    pub(super) fn stay(&self) {
        self.place.fetch_or(DEFERRING, SeqCst);
    }

    pub(super) fn end_stay(&self) {
        self.place.fetch_and(!DEFERRING, SeqCst);
    }

    #[inline]
    pub(super) fn is_deferring(&self) -> bool {
        self.place.load(Relaxed) & DEFERRING != 0
    }

    /// The thread calls this last. Signals no longer reach it, and nothing pins it any more.
    pub(super) fn end_on_kernel_thread(&self) {
        let is_earned = self.mask.load(Relaxed) & EARNED != 0 && raw::pending() & EARNED != 0;
        let was = self.place.fetch_or(if is_earned { PINNED | ENDED } else { ENDED }, SeqCst);
        if is_earned || was & PINNED != 0 {
            raw::swap_mask(Some(raw::ALL_BLOCKED));
        } else if self.own.has_set_mask.get() {
            raw::swap_mask(Some(self.own.kernel_mask.get()));
        }
    }

    /// Notes that the thread, which is the caller, has just changed its signal mask.
    pub(crate) fn note_mask(&self) {
        self.own.has_set_mask.set(true);
        self.mask.store(raw::swap_mask(None), Relaxed);
    }

    /// The mask for a thread that the runtime starts from this one, which is the caller.
    pub(crate) fn workers_mask(&self) -> u64 {
        self.own.kernel_mask.get()
    }

    /// Gives the thread a kernel thread for good, and returns its id if it is on one now. If a
    /// signal handler gets `None`, somebody has to call [`nudge_overdue`].
    pub(crate) fn pin(&self) -> Option<pid_t> {
        if self.is_current() {
            // The child of a `vfork` shares this memory, and has a kernel thread of its own.
            let here = raw::kernel_id();
            if here as u32 != self.place.load(SeqCst) & KERNEL_ID {
                return Some(here);
            }
            if !self.is_pinned() && interpose::critical_depth() == 0 {
                without_cancellation(interpose::hand_over);
            }
        }
        let unless_ended = |place| (place & ENDED == 0).then_some(place | PINNED);
        let id = (self.place.fetch_update(SeqCst, SeqCst, unless_ended).ok()? & KERNEL_ID) as pid_t;
        match id {
            0 if interpose::critical_depth() > 0 => IS_OVERDUE.store(true, SeqCst),
            0 => without_cancellation(|| self.fiber.nudge()),
            _ => self.set_clock(id),
        }
        (id != 0).then_some(id)
    }

    /// The id of the kernel thread that it has for good, once it is there. It is `None` if it has ended.
    pub(crate) fn await_place(&self) -> Option<pid_t> {
        loop {
            match self.place.load(SeqCst) {
                _ if self.has_ended() => return None,
                PINNED => self.futex(libc::FUTEX_WAIT_BITSET, PINNED),
                place => return Some((place & KERNEL_ID) as pid_t),
            }
        }
    }

    fn announce_place(&self) {
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32);
    }

    /// It goes through the hook, so that a fiber which waits is suspended.
    fn futex(&self, operation: c_int, value: u32) {
        let (operation, null) = (operation | libc::FUTEX_PRIVATE_FLAG, ptr::null::<u8>());
        let (word, any) = (self.place.as_ptr(), libc::FUTEX_BITSET_MATCH_ANY);
        // SAFETY: the word is valid for the call, and glibc returns the address of this `errno`.
        unsafe {
            let before = *libc::__errno_location();
            libc::syscall(libc::SYS_futex, word, operation, value, null, null, any);
            *libc::__errno_location() = before;
        }
    }

    /// Sends it a signal, which it handles on a kernel thread that it keeps.
    pub(crate) fn send(&self, signal: c_int) -> Result<(), c_int> {
        // Queued first, so that it finds the signal wherever the pin finds it.
        self.queued.fetch_or(bit(signal), SeqCst);
        match self.pin() {
            Some(id) if self.queued.fetch_and(!bit(signal), SeqCst) & bit(signal) != 0 => {
                raw::send(id, signal)
            }
            _ => Ok(()),
        }
    }

    /// The thread sends itself the signals that have been queued for it, all but those in `held_back`.
    pub(super) fn take_queued(&self, held_back: u64) {
        // One at a time, since a handler may not return.
        for signal in raw::members(self.queued.load(SeqCst) & !held_back) {
            if self.queued.fetch_and(!bit(signal), SeqCst) & bit(signal) != 0 {
                let _is_never_queued = raw::send(raw::kernel_id(), signal);
            }
        }
    }

    /// Has its CPU clock go on from the time that it has had so far.
    fn set_clock(&self, id: pid_t) {
        if self.clock_offset.load(SeqCst) == NO_OFFSET
            && let Some(kernels) = raw::read_clock(clock_of(id))
        {
            let offset =
                self.cpu_time.load(Relaxed) - self.clock_at_arrival.load(Relaxed).min(kernels);
            let _another_was_first =
                self.clock_offset.compare_exchange(NO_OFFSET, offset, SeqCst, SeqCst);
        }
    }

    /// The nanoseconds to add to the CPU clock of the kernel thread that it has for good.
    pub(crate) fn clock_offset(&self, id: pid_t) -> i64 {
        self.set_clock(id);
        Some(self.clock_offset.load(SeqCst)).filter(|&offset| offset != NO_OFFSET).unwrap_or(0)
    }
}
