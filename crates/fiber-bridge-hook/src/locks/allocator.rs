//! Tells the locks that may be the allocator's, whose waiters must never suspend.
//!
//! The runtime allocates to suspend a fiber and to wake one, and a worker allocates between jobs.
//! glibc's allocator waits past every hook. Others are told in two ways:
//!
//! - jemalloc and mimalloc take pthread mutexes, and tcmalloc makes plain futex calls. If `malloc`
//!   is a shared library's, the stack shows whether such a call comes from there. If the allocator
//!   is part of the executable, nothing does, and all such waits keep their kernel thread.
//! - A Rust allocator is a static, and so are its mutexes. A fiber waits for a static mutex in the
//!   kernel, until another thread has [probed](probe) it: allocated while it stayed locked.

use std::ffi::CStr;
use std::hint::black_box;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{iter, ptr};

use super::memory;
use crate::loader;

/// What the word of a std mutex with waiters holds.
pub(super) const CONTENDED: u32 = 2;

enum Allocator {
    Glibc,
    /// Both C and Rust allocate from a `malloc` whose code lies there.
    Malloc(Range<usize>),
    Unknown,
}

static ALLOCATOR: OnceLock<Allocator> = OnceLock::new();
/// The address of the static mutex that is to be probed, or zero.
static SUSPECT: AtomicUsize = AtomicUsize::new(0);
/// The static mutexes that have passed. One that another displaces is probed again.
static CLEARED: [AtomicUsize; 1021] = [const { AtomicUsize::new(0) }; _];

/// Finds out which allocator is in use. It allocates, so no hook can be the first to ask.
pub(super) fn examine() {
    let code_of = |name: &CStr| loader::definition_of(name).addr();
    if ALLOCATOR.get().is_none() {
        let _another_was_first = ALLOCATOR.set(match memory::segment_of(code_of(c"malloc")) {
            Some(_) if !rust_uses_malloc() => Allocator::Unknown,
            Some(code) if code.contains(&code_of(c"gnu_get_libc_version")) => Allocator::Glibc,
            code => code.map_or(Allocator::Unknown, Allocator::Malloc),
        });
    }
}

/// Whether `malloc` comes to hand out a block that Rust has freed.
fn rust_uses_malloc() -> bool {
    const SIZE: usize = 500;
    const TRIES: usize = 1024;
    let mut blocks = Vec::with_capacity(TRIES);
    let block = black_box(Vec::<u8>::with_capacity(SIZE));
    let freed = block.as_ptr().addr();
    drop(block);
    // SAFETY: the call takes no pointer.
    let fresh = iter::repeat_with(|| black_box(unsafe { libc::malloc(SIZE) })).take(TRIES);
    let is_reused = fresh.inspect(|&block| blocks.push(block)).any(|block| block.addr() == freed);
    // SAFETY: each is freed once.
    blocks.into_iter().for_each(|block| unsafe { libc::free(block) });
    is_reused
}

/// Whether both C and Rust are known to allocate from glibc.
#[inline]
pub(super) fn is_glibcs() -> bool {
    matches!(ALLOCATOR.get(), Some(Allocator::Glibc))
}

/// Whether a C allocator may have called the hook that is running. It may take microseconds.
pub(super) fn may_be_caller() -> bool {
    match ALLOCATOR.get() {
        Some(Allocator::Glibc) => false,
        Some(Allocator::Malloc(code)) => memory::is_called_from(code),
        Some(Allocator::Unknown) | None => true,
    }
}

/// Whether the std mutex at `address` may be a Rust allocator's.
pub(super) fn may_own(address: usize) -> bool {
    memory::is_own_static(address) && cleared(address).load(SeqCst) != address
}

/// Has the next [`probe`] try that mutex, for which [`may_own`] must have held.
pub(super) fn suspect(address: usize) {
    SUSPECT.store(address, SeqCst);
}

/// Clears the suspect if it stays locked through many allocations of many sizes. The allocator would
/// have unlocked its own, and would not go on while the waiter was holding another of its locks.
pub(super) fn probe() {
    let address @ 1.. = SUSPECT.swap(0, SeqCst) else { return };
    // SAFETY: it is a futex word in a static.
    let word = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) };
    let stays_locked = |round: usize| {
        let _block = black_box(Vec::<u8>::with_capacity(8_usize << (round % 14)));
        word.load(SeqCst) == CONTENDED
    };
    if (0..256).all(stays_locked) {
        cleared(address).store(address, SeqCst);
    }
}

fn cleared(address: usize) -> &'static AtomicUsize {
    &CLEARED[address % CLEARED.len()]
}
