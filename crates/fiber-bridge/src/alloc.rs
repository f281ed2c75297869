//! An adapter for allocators that keep a large cache for each thread.

use std::alloc::{GlobalAlloc, Layout};

use crate::sys::identity::at_home;

/// Has an allocator see kernel threads, and not fibers.
///
/// Each suspended job is a thread to the code that it runs, and so gets a thread's cache from the
/// allocator. That is a few kilobytes with the system's, but tens with jemalloc or mimalloc. With
/// this, only the workers have one, and each call from a fiber costs two changes of identity.
///
/// ```
/// use std::alloc::System;
/// use fiber_bridge::alloc::PerWorker;
///
/// #[global_allocator]
/// static ALLOCATOR: PerWorker<System> = PerWorker::new(System);
///
/// let fiber = fiber_bridge::fiber::spawn(|| vec![7; 1000]);
/// assert_eq!(fiber.join().unwrap().len(), 1000);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct PerWorker<A>(A);

impl<A> PerWorker<A> {
    /// Wraps an allocator.
    pub const fn new(allocator: A) -> Self {
        PerWorker(allocator)
    }
}

// SAFETY: each call goes to the allocator as it is, and any thread may free another's memory.
unsafe impl<A: GlobalAlloc> GlobalAlloc for PerWorker<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        at_home(|| unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        at_home(|| unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        at_home(|| unsafe { self.0.realloc(block, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        at_home(|| unsafe { self.0.dealloc(block, layout) });
    }
}
