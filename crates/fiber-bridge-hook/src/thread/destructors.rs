//! Calling a thread's destructors, as glibc does after a real thread's routine.
//!
//! A virtual thread calls its own, so that they may wait at the cost of a fiber.

use std::ffi::c_void;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{mem, ptr, slice};

use super::raw;

/// How often glibc goes through a thread's keys, at most.
const DESTRUCTOR_ROUNDS: usize = 4;

/// An entry in glibc's table of keys, which it exports for debuggers.
#[repr(C)]
struct Key {
    /// It is odd while the key exists.
    sequence: AtomicUsize,
    destructor: AtomicUsize,
}

/// The way to a thread's destructors.
pub(super) struct Destructors {
    thread_locals: unsafe extern "C" fn(),
    keys: &'static [Key],
}

impl Destructors {
    /// `None` if this glibc does not export them in the form that is known.
    pub(super) fn find() -> Option<&'static Destructors> {
        // SAFETY: these are the symbols' types. A table is described by the bits in an entry, their
        // count and an offset.
        static FOUND: LazyLock<Option<Destructors>> = LazyLock::new(|| unsafe {
            let [bits, count, _] = *raw::symbol(c"_thread_db___pthread_keys")?.cast::<[u32; 3]>();
            let (table, call) =
                (raw::symbol(c"__pthread_keys")?, raw::symbol(c"__call_tls_dtors")?);
            (bits as usize == 8 * size_of::<Key>()).then(|| Destructors {
                thread_locals: mem::transmute::<*mut c_void, unsafe extern "C" fn()>(call),
                keys: slice::from_raw_parts(table.cast(), count as usize),
            })
        });
        FOUND.as_ref()
    }

    /// Destroys the caller's C++ and Rust thread-locals, and then the values of its keys.
    ///
    /// # Safety
    ///
    /// The thread's routine must be over.
    pub(super) unsafe fn run(&self) {
        // SAFETY: passed on to the caller. Each destructor gets its own key's value, once.
        unsafe {
            (self.thread_locals)();
            // One round more forgets what is left, so that nothing runs after the join.
            for round in 0..=DESTRUCTOR_ROUNDS {
                let mut has_called = false;
                for (index, key) in (0..).zip(self.keys) {
                    let exists = key.sequence.load(Acquire) % 2 == 1;
                    let value = if exists { libc::pthread_getspecific(index) } else { continue };
                    let destructor = key.destructor.load(Relaxed);
                    if !value.is_null() {
                        libc::pthread_setspecific(index, ptr::null());
                    }
                    if !value.is_null() && destructor != 0 && round < DESTRUCTOR_ROUNDS {
                        mem::transmute::<usize, unsafe extern "C" fn(*mut c_void)>(destructor)(
                            value,
                        );
                        has_called = true;
                    }
                }
                if !has_called {
                    break;
                }
            }
        }
    }
}
