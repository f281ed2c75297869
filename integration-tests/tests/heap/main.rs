//! Identities under whichever `malloc` the process has: directly, and through `PerWorker`.
//! `.ci/steps/allocators` runs this with others than glibc's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::slice;
use std::sync::Arc;

use fiber_bridge::alloc::PerWorker;
use fiber_bridge::sync::Barrier;
use fiber_bridge::{channel, fiber};
use integration_tests::probe::{on_kernel_threads, runtime};
use integration_tests::{eventually, with_deadline};

const FIBERS: usize = 300;

thread_local!(static HAS_ALLOCATED: Cell<bool> = const { Cell::new(false) });

/// Marks each thread that it sees.
struct Marking;

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Marking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HAS_ALLOCATED.set(true);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) };
    }
}

#[global_allocator]
static ALLOCATOR: PerWorker<Marking> = PerWorker::new(Marking);

/// Bytes from the cache of the identity that makes it, and as many from its kernel thread's.
struct Block(*mut u8, Vec<u8>);

// SAFETY: it owns its memory.
unsafe impl Send for Block {}

impl Block {
    fn new(random: &mut fastrand::Rng) -> Block {
        let bits = random.u32(1..15);
        let copy = vec![random.u8(..); random.usize(1..1 << bits)];
        // SAFETY: the size is not zero, and the new block has room for it.
        unsafe {
            let bytes = System.alloc(Layout::for_value(&*copy));
            bytes.copy_from(copy.as_ptr(), copy.len());
            Block(bytes, copy)
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` made and filled it with this layout.
        unsafe {
            assert!(slice::from_raw_parts(self.0, self.1.len()) == self.1, "a block has changed");
            System.dealloc(self.0, Layout::for_value(&*self.1));
        }
    }
}

#[test]
fn blocks_stay_whole_when_others_free_them_and_when_their_makers_are_released() {
    with_deadline(|| {
        let (runtime, (sender, receiver)) = (runtime(3), channel::unbounded());
        for round in 0..3 {
            let all = Arc::new(Barrier::new(FIBERS));
            let trade = |index| {
                let (all, sender, receiver) = (all.clone(), sender.clone(), receiver.clone());
                runtime.spawn_fiber(move || {
                    let mut random = fastrand::Rng::with_seed((round * FIBERS + index) as u64);
                    all.wait();
                    for _ in 0..40 {
                        (0..2).for_each(|_| sender.send(Block::new(&mut random)).unwrap());
                        fiber::yield_now();
                        drop(receiver.recv().unwrap());
                    }
                })
            };
            let traders: Vec<_> = (0..FIBERS).map(trade).collect();
            traders.into_iter().for_each(|trader| trader.join().unwrap());
            eventually("the carriers were released", || runtime.handle().metrics().stacks < 50);
        }
        assert_eq!(receiver.try_iter().count(), 3 * FIBERS * 40);
    });
}

#[test]
fn per_worker_shows_the_allocator_kernel_threads_alone() {
    let allocate = || (std::hint::black_box(vec![7]), HAS_ALLOCATED.get()).1;
    assert_eq!(runtime(1).spawn_fiber(allocate).join().unwrap(), on_kernel_threads());
    assert!(allocate());
}
