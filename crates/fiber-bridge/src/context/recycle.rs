//! Keeps the memory of a thread's last jobs for its next ones.
//!
//! A job is just too large for glibc's fast bins, and jobs come and go in batches too large for its
//! thread cache, so `malloc` and `free` would be a quarter of a spawn.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Sizes are rounded up to this, which is also the alignment.
const STEP: usize = 16;
const LARGEST: usize = 512;
/// The most that a thread keeps.
const KEPT_BYTES: usize = 256 << 10;

thread_local! {
    static SPARE: Spare = const {
        Spare { lists: [const { Cell::new(None) }; LARGEST / STEP + 1], bytes: Cell::new(0) }
    };
}

/// A free block holds the address of the next one of its size.
type Link = Option<NonNull<u8>>;

struct Spare {
    /// By size in steps.
    lists: [Cell<Link>; LARGEST / STEP + 1],
    bytes: Cell<usize>,
}

impl Spare {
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

impl Drop for Spare {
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

/// Returns room for a `T`.
#[inline]
pub(super) fn allocate<T>() -> NonNull<T> {
    #[inline(never)]
    fn take(layout: Layout) -> NonNull<u8> {
        let spare = SPARE.try_with(|spare| is_kept(layout).then(|| spare.pop(layout.size()))?);
        // SAFETY: the size is not zero.
        let block = spare.ok().flatten().or_else(|| NonNull::new(unsafe { alloc::alloc(layout) }));
        block.unwrap_or_else(|| alloc::handle_alloc_error(layout))
    }
    take(const { layout_of::<T>() }).cast()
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
        let kept = SPARE.try_with(|spare| {
            let has_room = is_kept(layout) && spare.bytes.get() + layout.size() <= KEPT_BYTES;
            // SAFETY: passed on to the caller.
            has_room.then(|| unsafe { spare.push(block, layout.size()) })
        });
        if kept.ok().flatten().is_none() {
            // SAFETY: passed on to the caller.
            unsafe { alloc::dealloc(block.as_ptr(), layout) };
        }
    }
    // SAFETY: passed on to the caller.
    unsafe { give(block.cast(), const { layout_of::<T>() }) }
}
