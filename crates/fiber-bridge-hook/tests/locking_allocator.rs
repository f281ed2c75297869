//! An allocator that waits for hooked locks, also for one while it holds another, as the runtime's calls to it then do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{hint, thread};

use fiber_bridge::{Runtime, fiber};
use fiber_bridge_hook::BuilderExt;
use integration_tests::with_deadline;

struct Locking {
    large_blocks: Mutex<()>,
    calls: Mutex<u32>,
}

#[global_allocator]
static ALLOCATOR: Locking = Locking { large_blocks: Mutex::new(()), calls: Mutex::new(0) };

impl Locking {
    fn with<T>(&self, layout: Layout, call: impl FnOnce() -> T) -> T {
        let _outer = (layout.size() > 16).then(|| self.large_blocks.lock().unwrap());
        let mut calls = self.calls.lock().unwrap();
        *calls = calls.wrapping_add(1);
        // Long enough for others to stop spinning.
        (0..if calls.is_multiple_of(16) { 3000 } else { 0 }).for_each(|_| hint::spin_loop());
        call()
    }
}

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        self.with(layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        self.with(layout, || unsafe { System.dealloc(block, layout) });
    }
}

#[test]
fn hooked_fibers_spawn_sleep_and_send_beside_a_thread_that_allocates() {
    for workers in [1, 4] {
        with_deadline(move || {
            let runtime = Runtime::builder().workers(workers).hook_all_fibers().build().unwrap();
            let (sender, receiver) = mpsc::sync_channel(4);
            let work = move || {
                for _ in 0..20 {
                    let children = [(); 4].map(|()| fiber::spawn(|| vec![1_u8; 2000]));
                    thread::sleep(Duration::from_micros(1));
                    children
                        .into_iter()
                        .for_each(|child| sender.send(child.join().unwrap()).unwrap());
                }
            };
            (0..20).for_each(|_| _ = runtime.spawn_fiber(work.clone()));
            drop(work);
            let sum = |bytes: Vec<u8>| bytes.chunks(16).map(|it| it.to_vec().len()).sum::<usize>();
            assert_eq!(receiver.iter().map(sum).sum::<usize>(), 20 * 20 * 4 * 2000);
        });
    }
}
