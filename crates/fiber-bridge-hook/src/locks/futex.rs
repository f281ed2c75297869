//! Futexes, through `syscall`: the locks, channels and `park` of std, parking_lot and libstdc++.
//!
//! The function is variadic. On 64-bit Linux such arguments are passed as fixed ones are.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{io, mem, ptr};

use libc::{
    FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, c_int, c_long,
    timespec,
};

use super::deadline::Deadline;
use super::table::{self, Place};
use super::{allocator, may_suspend, memory};
use crate::calls::sleep::duration;
use crate::hook::{enter, fail, hooks, is_on, or_abort, pass};

/// What the word of a mutex with waiters holds, in std and by common custom.
const CONTENDED: u32 = 2;

hooks! {
    everywhere(real):

    fn syscall(
        number: c_long, word: usize, operation: usize, value: usize, time: usize, other: usize,
        bits: usize,
    ) -> c_long {
        let real = || real(number, word, operation, value, time, other, bits);
        if number != libc::SYS_futex {
            return real();
        }
        let operation = operation as c_int;
        match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
            FUTEX_WAIT | FUTEX_WAIT_BITSET if is_on() => {
                let time = ptr::with_exposed_provenance(time);
                enter(|| or_abort(|| wait(word, operation, value as u32, time, bits as c_int)), real)
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
                // Threads and fibers each get the whole number. A thread that lost its turn to a
                // fiber might be the worker that the fiber needs.
                let (threads, most) = (real(), c_long::from((value as c_int).max(1)));
                if threads < 0 {
                    return threads;
                }
                most.min(threads + table::wake(word, most as usize) as c_long)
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
}

/// Waits or wakes, past the hook.
pub(super) fn in_kernel(word: &AtomicU32, operation: c_int, value: u32) {
    type Real = unsafe extern "C" fn(c_long, ...) -> c_long;
    let (operation, forever) = (operation | FUTEX_PRIVATE_FLAG, ptr::null::<timespec>());
    // SAFETY: that is the function's type, and the word is valid for the call.
    unsafe {
        let real = mem::transmute::<*mut libc::c_void, Real>(syscall::SYMBOL.real());
        real(libc::SYS_futex, word.as_ptr(), operation, value, forever);
    }
}

/// # Safety
///
/// As for the system call.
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
        && bits == libc::FUTEX_BITSET_MATCH_ANY;
    let is_ours = match operation & FUTEX_PRIVATE_FLAG {
        // Another process, or the kernel, may wake it unseen. libstdc++'s guards omit the flag.
        0 => memory::is_static(word),
        // That is a node of a queue lock, such as guards parking_lot's own table.
        _ if is_plain && memory::is_in_near_frame(word) => false,
        _ => !is_plain || allocator::is_glibcs() || memory::is_thread_local(word),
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
    let is_usual = (is_plain || is_for_any_bit) && word != 0 && word.is_multiple_of(4);
    let Some(deadline) = deadline.filter(|_| is_usual && is_ours && may_suspend()) else {
        return pass();
    };

    let place = Place::take(word, expected == CONTENDED);
    // SAFETY: it is aligned, and the caller vouches for the rest.
    if unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(word)) }.load(SeqCst)
        != expected
    {
        // The kernel would never have queued it, so a wake-up that it has taken is another's.
        place.pass_on();
        return fail(libc::EAGAIN);
    }
    if place.wait(deadline) { Ok(0) } else { fail(libc::ETIMEDOUT) }
}
