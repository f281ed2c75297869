//! The futex call itself.

use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use libc::{
    EAGAIN, EFAULT, EINVAL, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE, c_int, timespec,
};

use crate::harness::*;
use crate::pthread::soon;
use crate::sys::{Outcome, call};

const ANY: c_int = libc::FUTEX_BITSET_MATCH_ANY;

fn word() -> usize {
    Box::leak(Box::new(AtomicU32::new(0))).as_ptr().expose_provenance()
}

fn private(
    word: usize,
    operation: c_int,
    value: u32,
    time: *const timespec,
    bits: c_int,
) -> Outcome {
    call!(syscall(
        libc::SYS_futex,
        word,
        operation | FUTEX_PRIVATE_FLAG,
        value,
        time,
        0_usize,
        bits
    ))
}

#[test]
fn a_wake_takes_its_number_of_waiters_in_order_and_counts_them() {
    let seen = alike(|| {
        let word = word();
        let wait = |operation| blocked_in(move || private(word, operation, 0, null(), ANY));
        let wake = |most| private(word, FUTEX_WAKE, most, null(), 0);
        let [first, rest @ ..] = [FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT, FUTEX_WAIT].map(wait);
        ([wake(1), first.join(), wake(2), wake(9), wake(9)], rest.map(Party::join))
    });
    assert_eq!(seen, ([1, 0, 2, 1, 0].map(Ok), [Ok(0); 3]));
}

#[test]
fn each_kind_of_timeout_runs_out() {
    let seen = alike(|| {
        let (word, span) = (word(), timespec { tv_sec: 0, tv_nsec: BRIEF.as_nanos() as i64 });
        let until = |flag, clock| private(word, FUTEX_WAIT_BITSET | flag, 0, &soon(clock), ANY);
        [
            timing_out(|| private(word, FUTEX_WAIT, 0, &span, 0)),
            timing_out(|| until(0, libc::CLOCK_MONOTONIC)),
            timing_out(|| until(FUTEX_CLOCK_REALTIME, libc::CLOCK_REALTIME)),
        ]
    });
    assert_eq!(seen, [Err(ETIMEDOUT); 3]);
}

#[test]
fn bad_arguments_and_a_changed_word_get_the_kernels_errors() {
    let seen = alike(|| {
        let (word, bad) = (word(), timespec { tv_sec: 0, tv_nsec: -1 });
        [
            private(word, FUTEX_WAIT, 1, null(), 0),
            private(word + 1, FUTEX_WAIT, 0, null(), 0),
            private(0, FUTEX_WAIT, 0, null(), 0),
            private(word, FUTEX_WAIT, 0, &bad, 0),
            private(word, FUTEX_WAIT_BITSET, 0, null(), 0),
            private(word + 1, FUTEX_WAKE, 1, null(), 0),
        ]
    });
    assert_eq!(seen, [EAGAIN, EINVAL, EFAULT, EINVAL, EINVAL, EINVAL].map(Err));
}

#[test]
fn a_requeued_waiter_is_not_lost() {
    let seen = alike(|| {
        let (from, to, requeue) = (word(), word(), libc::FUTEX_CMP_REQUEUE | FUTEX_PRIVATE_FLAG);
        let waiter = blocked_in(move || private(from, FUTEX_WAIT, 0, null(), 0));
        let moved = call!(syscall(libc::SYS_futex, from, requeue, 0, 1_usize, to, 0));
        private(to, FUTEX_WAKE, 1, null(), 0).unwrap();
        (moved, waiter.join())
    });
    assert_eq!(seen, (Ok(1), Ok(0)));
}

#[test]
fn without_the_private_flag_private_memory_suspends_and_another_process_is_heard() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    let futex = |word: usize, operation: c_int, value: u32| {
        call!(syscall(libc::SYS_futex, word, operation, value, 0_usize))
    };
    let seen = alike(move || {
        let in_private = [WORD.as_ptr().expose_provenance(), word()].map(|word| {
            let waker = when_blocked(move || futex(word, FUTEX_WAKE, 1));
            (futex(word, FUTEX_WAIT, 0), waker.join())
        });

        let shared = crate::pthread::shared_page().expose_provenance();
        let child =
            crate::pthread::in_process(move || while futex(shared, FUTEX_WAKE, 1) == Ok(0) {});
        (in_private, futex(shared, FUTEX_WAIT, 0), child())
    });
    assert_eq!(seen, ([(Ok(0), Ok(1)); 2], Ok(0), 0));
}

#[test]
fn a_wake_for_one_does_not_always_pass_a_thread_over_for_a_fiber() {
    let seen = alike(|| {
        let (word, is_over) = (word(), Arc::new(AtomicBool::new(false)));
        let wait = move || private(word, FUTEX_WAIT, 0, null(), 0);
        let thread = std::thread::spawn(wait);
        let flag = is_over.clone();
        let rival = blocked_in(move || while wait().is_ok() && !flag.load(SeqCst) {});
        while !thread.is_finished() {
            private(word, FUTEX_WAKE, 1, null(), 0).unwrap();
            // Long enough for the rival to be waiting again.
            std::thread::sleep(BRIEF);
        }
        is_over.store(true, SeqCst);
        // SAFETY: it is the word from above.
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(word)) }
            .store(1, SeqCst);
        private(word, FUTEX_WAKE, 1, null(), 0).unwrap();
        rival.join();
        thread.join().unwrap()
    });
    assert_eq!(seen, Ok(0));
}
