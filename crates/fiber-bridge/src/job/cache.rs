//! Keeps the memory of a worker's last jobs for its next ones, and numbers them.
//!
//! A job is just too large for glibc's fast bins, and jobs come and go in batches too large for its
//! thread cache, so `malloc` and `free` would be a quarter of a spawn.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::hint::cold_path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::JobId;

/// Sizes are rounded up to this, which is also the alignment.
const STEP: usize = 16;
/// Room that is left after each job. Stolen jobs mix the workers' blocks for good, and neighbours
/// slow each other down unless a cache line lies between them. To align them would take more memory.
const GAP: usize = 96;
const LARGEST: usize = 512 + GAP;
/// The most that a worker keeps.
const KEPT_BYTES: usize = 384 << 10;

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
    next_id: Cell<u64>,
    /// The end of that one's block.
    end_id: Cell<u64>,
}

impl Cache {
    pub(crate) fn new() -> Cache {
        let lists = [const { Cell::new(None) }; LARGEST / STEP + 1];
        Cache { lists, bytes: Cell::new(0), next_id: Cell::new(0), end_id: Cell::new(0) }
    }

    #[inline]
    fn next_id(&self) -> u64 {
        if self.next_id.get() == self.end_id.get() {
            cold_path();
            self.next_id.set(NEXT_ID.fetch_add(ID_BLOCK, Relaxed));
            self.end_id.set(self.next_id.get() + ID_BLOCK);
        }
        self.next_id.replace(self.next_id.get() + 1)
    }

    #[inline]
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
    #[inline]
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
                unsafe { free(block, size) };
            }
        }
    }
}

const fn layout_of<T>() -> Layout {
    let align = if align_of::<T>() > STEP { align_of::<T>() } else { STEP };
    match Layout::from_size_align(size_of::<T>() + GAP, align) {
        Ok(layout) => layout.pad_to_align(),
        Err(_) => panic!("the job is too large"),
    }
}

/// The size under which room for a `T` is kept. If it is not, that is zero, whose list stays empty.
const fn kept_size<T>() -> usize {
    let layout = layout_of::<T>();
    if layout.size() <= LARGEST && layout.align() == STEP { layout.size() } else { 0 }
}

/// Returns room for a `T`, and an id.
#[inline]
pub(super) fn allocate<T>() -> (NonNull<T>, JobId) {
    /// It is never inlined, since it reads a thread-local that may be shared.
    #[inline(never)]
    fn take<T>() -> (Link, JobId) {
        // SAFETY: by the terms of `lend`.
        match unsafe { LENT.get().as_ref() } {
            Some(cache) => (cache.pop(const { kept_size::<T>() }), JobId(cache.next_id())),
            None => (None, JobId(NEXT_ID.fetch_add(1, Relaxed))),
        }
    }
    let layout = const { layout_of::<T>() };
    let (kept, id) = take::<T>();
    // SAFETY: the size is not zero.
    let block = kept.or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
    (block.unwrap_or_else(|| alloc::handle_alloc_error(layout)).cast(), id)
}

/// Gives the room back, on any thread.
///
/// # Safety
///
/// `block` must have come from `allocate::<T>`, and is not used again. This reads a thread-local that
/// may be shared, so the calling function must never be inlined, and must not wait.
#[inline(always)]
pub(super) unsafe fn release<T>(block: NonNull<T>) {
    #[inline(always)]
    unsafe fn give(block: NonNull<u8>, size: usize) {
        // SAFETY: by the terms of `lend`, and passed on to the caller.
        unsafe {
            match LENT.get().as_ref().filter(|cache| cache.bytes.get() + size <= KEPT_BYTES) {
                Some(cache) => cache.push(block, size),
                None => free(block, size),
            }
        }
    }
    // SAFETY: passed on to the caller.
    unsafe {
        match const { kept_size::<T>() } {
            0 => alloc::dealloc(block.as_ptr().cast(), const { layout_of::<T>() }),
            size => give(block.cast(), size),
        }
    }
}

/// # Safety
///
/// The caller gives up the block, which must have been allocated with this size.
unsafe fn free(block: NonNull<u8>, size: usize) {
    // SAFETY: passed on to the caller.
    unsafe { alloc::dealloc(block.as_ptr(), Layout::from_size_align_unchecked(size, STEP)) };
}
