//! An alternate signal stack for each of the runtime's threads, as std gives those of a Rust program.
//!
//! An overflow can then be reported. And a language runtime that installs such a stack wherever it
//! finds none, as Rust's does, would otherwise pin every thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

/// It is address space, with a guard at its lower end that is a whole number of pages of any size.
const SIZE: usize = 256 << 10;
const GUARD: usize = 64 << 10;

thread_local!(static MAPPING: Cell<*mut c_void> = const { Cell::new(libc::MAP_FAILED) });

pub(crate) fn install() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
    // SAFETY: the mapping is new, and stays until `remove` has taken it from the kernel.
    unsafe {
        MAPPING.set(libc::mmap(ptr::null_mut(), GUARD + SIZE, libc::PROT_NONE, flags, -1, 0));
        let ss_sp = MAPPING.get().wrapping_byte_add(GUARD);
        if MAPPING.get() != libc::MAP_FAILED
            && libc::mprotect(ss_sp, SIZE, libc::PROT_READ | libc::PROT_WRITE) == 0
        {
            libc::sigaltstack(
                &libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIZE },
                ptr::null_mut(),
            );
        }
    }
}

pub(crate) fn remove() {
    let none = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: SIZE };
    let mapping = MAPPING.replace(libc::MAP_FAILED);
    // SAFETY: once the kernel has let go of the stack, nothing refers to it.
    unsafe {
        if libc::sigaltstack(&none, ptr::null_mut()) == 0 && mapping != libc::MAP_FAILED {
            libc::munmap(mapping, GUARD + SIZE);
        }
    }
}
