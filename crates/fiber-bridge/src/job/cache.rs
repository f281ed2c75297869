//! Keeps the memory of a worker's last jobs for its next ones, and numbers them.
//!
//! A job is just too large for glibc's fast bins, and jobs come and go in batches too large for its
//! thread cache, so `malloc` and `free` would be a quarter of a spawn.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::JobId;

/// Sizes are rounded up to this, which is also the alignment.
const STEP: usize = 16;
const LARGEST: usize = 512;
/// The most that a worker keeps.
const KEPT_BYTES: usize = 256 << 10;

/// The ids that a worker takes at a time.
const ID_BLOCK: u64 = 1024;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The cache of the worker that is running this code. Each carrier has thread-locals of its
    /// own, so the cache itself cannot be one.
    static LENT: Cell<*const Cache> = const { Cell::new(ptr::null()) };
}

/// Has the jobs that are made and freed here use `cache`, or none if it is null.
///
/// # Safety
///
/// Nothing else may use the cache, and it must last, until this is called again.
#[inline]
pub(crate) unsafe fn lend(cache: *const Cache) {
    LENT.set(cache);
}

/// A free block holds the address of the next one of its size.
type Link = Option<NonNull<u8>>;

#[derive(Debug)]
pub(crate) struct Cache {
    /// By size in steps.
    lists: [Cell<Link>; LARGEST / STEP + 1],
    bytes: Cell<usize>,
    /// The next id, and the end of its block.
    ids: Cell<(u64, u64)>,
}

impl Cache {
    pub(crate) fn new() -> Cache {
        let lists = [const { Cell::new(None) }; LARGEST / STEP + 1];
        Cache { lists, bytes: Cell::new(0), ids: Cell::new((0, 0)) }
    }

    fn next_id(&self) -> u64 {
        let (mut next, mut end) = self.ids.get();
        if next == end {
            next = NEXT_ID.fetch_add(ID_BLOCK, Relaxed);
            end = next + ID_BLOCK;
        }
        self.ids.set((next + 1, end));
        next
    }

    fn pop(&self, size: usize) -> Link {
        let list = &self.lists[size / STEP];
        let block = list.get()?;
        // SAFETY: `push` wrote it.
        list.set(unsafe { block.cast::<Link>().read() });
        self.bytes.set(self.bytes.get() - size);
        Some(block)
    }

    /// # Safety
    ///
    /// The caller gives up the block, which must have been allocated with this size.
    unsafe fn push(&self, block: NonNull<u8>, size: usize) {
        // SAFETY: passed on to the caller.
        unsafe { block.cast::<Link>().write(self.lists[size / STEP].replace(Some(block))) };
        self.bytes.set(self.bytes.get() + size);
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        for size in (STEP..=LARGEST).step_by(STEP) {
            while let Some(block) = self.pop(size) {
                // SAFETY: blocks are listed under the size that they were allocated with.
                unsafe {
                    alloc::dealloc(block.as_ptr(), Layout::from_size_align_unchecked(size, STEP))
                };
            }
        }
    }
}

const fn layout_of<T>() -> Layout {
    assert!(size_of::<T>() > 0);
    match Layout::new::<T>().align_to(STEP) {
        Ok(layout) => layout.pad_to_align(),
        Err(_) => panic!("the job is too large"),
    }
}

const fn is_kept(layout: Layout) -> bool {
    layout.size() <= LARGEST && layout.align() == STEP
}

/// Returns room for a `T`, and an id.
#[inline]
pub(super) fn allocate<T>() -> (NonNull<T>, JobId) {
    #[inline(never)]
    fn take(layout: Layout) -> (NonNull<u8>, JobId) {
        // SAFETY: by the terms of `lend`. It is not used after the allocator has run.
        let cache = unsafe { LENT.get().as_ref() };
        let id = cache.map_or_else(|| NEXT_ID.fetch_add(1, Relaxed), Cache::next_id);
        let kept = cache.filter(|_| is_kept(layout)).and_then(|cache| cache.pop(layout.size()));
        // SAFETY: the size is not zero.
        let block = kept.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
        (block.unwrap_or_else(|| alloc::handle_alloc_error(layout)), JobId(id))
    }
    let (block, id) = take(const { layout_of::<T>() });
    (block.cast(), id)
}

/// Gives the room back, on any thread.
///
/// # Safety
///
/// `block` must have come from `allocate::<T>`, and is not used again.
#[inline]
pub(super) unsafe fn release<T>(block: NonNull<T>) {
    #[inline(never)]
    unsafe fn give(block: NonNull<u8>, layout: Layout) {
        let has_room = |cache: &&Cache| cache.bytes.get() + layout.size() <= KEPT_BYTES;
        // SAFETY: by the terms of `lend`, and passed on to the caller.
        unsafe {
            match LENT.get().as_ref().filter(|_| is_kept(layout)).filter(has_room) {
                Some(cache) => cache.push(block, layout.size()),
                None => alloc::dealloc(block.as_ptr(), layout),
            }
        }
    }
    // SAFETY: passed on to the caller.
    unsafe { give(block.cast(), const { layout_of::<T>() }) }
}
