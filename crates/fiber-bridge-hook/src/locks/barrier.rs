//! pthread barriers. There is no way to arrive at glibc's without blocking, so all the threads of
//! the process use this one, in the memory that `pthread_barrier_init` has prepared. It waits on a
//! futex, through the hook.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{ptr, thread};

use libc::{FUTEX_BITSET_MATCH_ANY, FUTEX_PRIVATE_FLAG, c_int, pthread_barrier_t};

use super::attribute::{Attribute, attribute};
use crate::hook::{errno, hooks, set_errno};

static IS_SHARED: LazyLock<Attribute> = attribute!(
    libc::pthread_barrierattr_init,
    libc::pthread_barrierattr_setpshared,
    libc::PTHREAD_PROCESS_SHARED,
    libc::pthread_barrier_init,
    1
);

/// glibc's barrier since version 2.23. It sets `count`, and zeroes the two words that are ours.
#[repr(C)]
struct Barrier {
    /// The round in the low half, which is the futex, and those who have arrived in the high.
    state: AtomicU64,
    count: u32,
    _shared: u32,
    /// Those who may still read it.
    inside: AtomicU32,
}

hooks! {
    everywhere(real):

    fn pthread_barrier_wait(barrier: *mut pthread_barrier_t) -> c_int {
        if IS_SHARED.is_set_in(barrier) { real(barrier) } else { arrive(barrier.cast()) }
    }

    fn pthread_barrier_destroy(barrier: *mut pthread_barrier_t) -> c_int {
        if IS_SHARED.is_set_in(barrier) {
            return real(barrier);
        }
        while (*barrier.cast::<Barrier>()).inside.load(SeqCst) > 0 {
            thread::sleep(Duration::from_micros(50));
        }
        0
    }
}

/// # Safety
///
/// It must be a barrier. It may be freed as soon as this has left it.
unsafe fn arrive(barrier: *const Barrier) -> c_int {
    // SAFETY: passed on to the caller. Nothing is used after `inside` has been counted down.
    let (state, count, inside) =
        unsafe { (&(*barrier).state, (*barrier).count, &(*barrier).inside) };
    let word = state.as_ptr().cast::<u32>().wrapping_add(cfg!(target_endian = "big").into());
    let futex = |operation: c_int, value: u32| {
        let (operation, none, before) =
            (operation | FUTEX_PRIVATE_FLAG, ptr::null::<u8>(), errno());
        // SAFETY: the word is valid for the call, which has no timeout.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                word,
                operation,
                value,
                none,
                none,
                FUTEX_BITSET_MATCH_ANY,
            )
        };
        set_errno(before);
    };
    let is_last = |state: u64| (state >> 32) as u32 + 1 == count;
    let join = |state| {
        Some(if is_last(state) { (state as u32).wrapping_add(1).into() } else { state + (1 << 32) })
    };

    inside.fetch_add(1, SeqCst);
    let (Ok(before) | Err(before)) = state.fetch_update(SeqCst, SeqCst, join);
    let answer = if is_last(before) { libc::PTHREAD_BARRIER_SERIAL_THREAD } else { 0 };
    if is_last(before) {
        futex(libc::FUTEX_WAKE, i32::MAX as u32);
    }
    while state.load(SeqCst) as u32 == before as u32 {
        futex(libc::FUTEX_WAIT_BITSET, before as u32);
    }
    inside.fetch_sub(1, SeqCst);
    answer
}
