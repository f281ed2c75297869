//! What must not touch the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fiber_bridge::channel::{self, select};
use fiber_bridge::fiber;
use fiber_bridge::sync::{Barrier, Condvar, Latch, Mutex, OnceLock, RwLock, Semaphore};

use crate::callers::on_one_worker;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How often this thread allocates in `work`, once a first run has warmed it up.
fn allocations(mut work: impl FnMut()) -> usize {
    work();
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn making_and_using_a_lock_alone_allocates_nothing() {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 1);
    let count = allocations(|| {
        drop(Mutex::new(0).lock());
        drop(fiber::block_on(Mutex::new(0).lock_async()));
        drop(RwLock::new(0).read());
        drop(RwLock::new(0).write());
        drop(Semaphore::new(1).acquire());
        Condvar::new().notify_all();
        Barrier::new(1).wait();
        Latch::new(0).wait();
        OnceLock::new().get_or_init(|| 1);
    });
    assert_eq!(count, 0);
}

#[test]
fn waiting_on_a_channel_allocates_nothing() {
    for capacity in [0, 1] {
        on_one_worker(move || {
            let (ping, pings) = channel::bounded(capacity);
            let (pong, pongs) = channel::bounded(1);
            let echo = fiber::spawn(move || {
                let before = ALLOCATIONS.get();
                pings.iter().try_for_each(|n: u32| pong.send(n)).unwrap();
                ALLOCATIONS.get() - before
            });
            let count = allocations(|| {
                for n in 0..1000 {
                    ping.send(n).unwrap();
                    assert_eq!(pongs.recv(), Ok(n));
                    ping.send(n).unwrap();
                    select!(recv(pongs) -> answer => assert_eq!(answer, Ok(n)));
                }
            });
            // The scheduler may grow a queue now and then.
            assert!(count < 100, "{count} allocations in 2000 round trips");
            drop(ping);
            let count = echo.join().unwrap();
            assert!(count < 200, "{count} allocations in 4000 echoes");
        });
    }
}

#[test]
fn a_promise_is_one_allocation() {
    assert_eq!(allocations(|| fiber::block_on(fiber_bridge::promise::ready(())).unwrap()), 1);
}
