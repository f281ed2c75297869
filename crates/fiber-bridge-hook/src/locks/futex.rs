//! Futexes, through `syscall`: the locks, channels and `park` of std, parking_lot and libstdc++.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};
use std::time::Duration;
use std::{io, ptr};

use libc::{
    FUTEX_BITSET_MATCH_ANY, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE, c_int, c_long, timespec,
};

use super::deadline::Deadline;
use super::table::{self, Place, may_suspend};
use super::{allocator, memory};
use crate::clock::duration;
use crate::hook::{checked, enter, fail, is, is_on, or_abort, pass};

/// How long a fiber waits in the kernel for a mutex that may be the allocator's, before it asks.
const MOMENT: Duration = Duration::from_micros(200);

/// What the word of a thread in std's `park` holds.
const PARKED: u32 = u32::MAX;

/// The number of threads that wait in the kernel, by their address modulo the length.
static SLEEPERS: [AtomicU32; 8191] = [const { AtomicU32::new(0) }; _];

/// Whether a call with these arguments needs more than the kernel's part.
#[inline]
pub(crate) fn is_needed(word: usize, operation: usize) -> bool {
    if operation as c_int != FUTEX_WAKE | FUTEX_PRIVATE_FLAG {
        return true;
    }
    // The caller may have changed the word with a plain store, since the kernel has this barrier too.
    // Every other kind of wake goes through the kernel before it looks for fibers.
    fence(SeqCst);
    !table::is_vacant(word)
}

pub(crate) type Syscall =
    unsafe extern "C-unwind" fn(c_long, usize, usize, usize, usize, usize, usize) -> c_long;

/// # Safety
///
/// As for the system call.
#[inline(never)]
pub(crate) unsafe extern "C-unwind" fn futex(
    real: Syscall,
    word: usize,
    operation: usize,
    value: usize,
    time: usize,
    other: usize,
    bits: usize,
) -> c_long {
    // SAFETY: passed on to the caller.
    let real = || unsafe { real(libc::SYS_futex, word, operation, value, time, other, bits) };
    let operation = operation as c_int;
    match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
        FUTEX_WAIT | FUTEX_WAIT_BITSET => {
            let sleep = || {
                sleepers(word).fetch_add(1, SeqCst);
                let result = real();
                sleepers(word).fetch_sub(1, SeqCst);
                result
            };
            let time = ptr::with_exposed_provenance(time);
            // SAFETY: passed on to the caller.
            let wait = || unsafe { wait(word, operation, value as u32, time, bits as c_int) };
            if is_on() { enter(|| or_abort(wait), sleep) } else { sleep() }
        }
        FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
            let most = c_long::from((value as c_int).max(1));
            let fibers = || table::wake(word, most as usize) as c_long;
            // The kernel is spared if fibers take the whole number, and no thread is known to wait.
            if operation == FUTEX_WAKE | FUTEX_PRIVATE_FLAG && sleepers(word).load(SeqCst) == 0 {
                let fibers = if most == 1 { fibers() } else { 0 };
                if fibers == most {
                    return fibers;
                }
            }
            // Threads and fibers each get the whole number, so that neither can starve the other.
            match real() {
                threads @ 0.. => most.min(threads + fibers()),
                failure => failure,
            }
        }
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
            let threads = real();
            if threads < 0 {
                return threads;
            }
            // Fibers are woken where threads would be moved.
            let wakes_other = operation & !FUTEX_PRIVATE_FLAG == libc::FUTEX_WAKE_OP;
            let others = if wakes_other { table::wake(other, usize::MAX) } else { 0 };
            threads + (table::wake(word, usize::MAX) + others) as c_long
        }
        _ => real(),
    }
}

fn sleepers(word: usize) -> &'static AtomicU32 {
    &SLEEPERS[word % SLEEPERS.len()]
}

/// # Safety
///
/// As for the system call, and the hooks must be off.
#[inline(never)]
unsafe fn wait(
    word: usize,
    operation: c_int,
    expected: u32,
    time: *const timespec,
    bits: c_int,
) -> io::Result<c_long> {
    let is_plain = operation & !FUTEX_PRIVATE_FLAG == FUTEX_WAIT;
    let is_for_any_bit = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
        == FUTEX_WAIT_BITSET
        && bits == FUTEX_BITSET_MATCH_ANY;
    let is_usual = (is_plain || is_for_any_bit) && word != 0 && word.is_multiple_of(4);
    let is_ours = || match operation & FUTEX_PRIVATE_FLAG {
        // Another process may wake it unseen. libstdc++ omits the flag.
        0 => memory::is_static(word) || !allocator::may_be_caller() && memory::is_private(word),
        // That is a node of a queue lock, such as guards parking_lot's own table.
        _ if is_plain && memory::is_in_near_frame(word) => false,
        _ => !is_plain || memory::is_thread_local(word) || !allocator::may_be_caller(),
    };
    let clock = match operation & FUTEX_CLOCK_REALTIME {
        0 => libc::CLOCK_MONOTONIC,
        _ => libc::CLOCK_REALTIME,
    };
    // SAFETY: passed on to the caller.
    let deadline = match unsafe { time.as_ref() } {
        None => Some(Deadline::NEVER),
        Some(time) if is_plain => duration(time).ok().map(Deadline::after),
        // SAFETY: it is a reference.
        Some(time) => unsafe { Deadline::at(clock, time) },
    };
    let Some(deadline) = deadline.filter(|_| is_usual && is_ours() && may_suspend()) else {
        return pass();
    };

    // SAFETY: it is aligned, and the caller vouches for the rest.
    let current = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(word)) };
    let is_std_mutex = operation == FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG
        && expected == allocator::CONTENDED
        && time.is_null();
    while is_std_mutex && allocator::may_own(word) {
        match sleep_a_moment(current, expected) {
            Err(error) if is(&error, libc::ETIMEDOUT) => table::probe(word),
            ended => return ended,
        }
    }

    let place = if expected == PARKED { Place::take_parked(word) } else { Place::take(word) };
    if current.load(SeqCst) != expected {
        // The kernel would never have queued it, so a wake-up that it has taken is another's.
        place.pass_on();
        return fail(libc::EAGAIN);
    }
    if place.wait(deadline) { Ok(0) } else { fail(libc::ETIMEDOUT) }
}

fn sleep_a_moment(word: &AtomicU32, expected: u32) -> io::Result<c_long> {
    let time = timespec { tv_sec: 0, tv_nsec: MOMENT.subsec_nanos().into() };
    let operation = FUTEX_WAIT | FUTEX_PRIVATE_FLAG;
    // SAFETY: both pointers are valid for the call.
    checked(unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, expected, &time) })
}
