//! The two things that glibc does for a thread after its routine: catching the unwinding of
//! `pthread_exit` or a cancellation, and calling destructors.
//!
//! glibc unwinds such a thread up to the innermost buffer that `pthread_cleanup_push` has registered,
//! and jumps there. A real thread's outermost buffer is in glibc's own start routine. A virtual
//! thread registers one in the same way as that macro, and does not pass the unwinding on. That takes
//! `setjmp`, which returns twice, and so has to be called from assembly.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::{mem, ptr, slice};

use super::census::DESTRUCTOR_ROUNDS;
use super::raw;

unsafe extern "C" {
    fn __sigsetjmp(buffer: *mut c_void, saves_mask: c_int) -> c_int;
    fn __pthread_register_cancel(buffer: *mut c_void);
    fn __pthread_unregister_cancel(buffer: *mut c_void);
}

pub(super) type Body = unsafe extern "C-unwind" fn(*const c_void);

/// Calls `body`, and returns when it does or when the thread has been unwound out of it.
///
/// To an unwinder this frame is the stack's last, so an exception that nothing in `body` catches
/// calls `std::terminate`. Its 256 bytes hold a `__pthread_unwind_buf_t`, of 104 or 216.
///
/// # Safety
///
/// `body` must be sound to call with `argument`, and must disable cancellation before it returns.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn catch_exit(body: Body, argument: *const c_void) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "sub rsp, 280",
        ".cfi_adjust_cfa_offset 280",
        "mov [rsp + 256], rdi",
        "mov [rsp + 264], rsi",
        "mov rdi, rsp",
        "xor esi, esi",
        "call {set_jump}",
        "test eax, eax",
        "jnz 2f",
        "mov rdi, rsp",
        "call {register}",
        "mov rdi, [rsp + 264]",
        "call [rsp + 256]",
        "2:",
        "mov rdi, rsp",
        "call {unregister}",
        "add rsp, 280",
        ".cfi_adjust_cfa_offset -280",
        "ret",
        ".cfi_endproc",
        set_jump = sym __sigsetjmp,
        register = sym __pthread_register_cancel,
        unregister = sym __pthread_unregister_cancel,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "sub sp, sp, #288",
        ".cfi_adjust_cfa_offset 288",
        "stp x0, x1, [sp, #256]",
        "str x30, [sp, #272]",
        "mov x0, sp",
        "mov w1, #0",
        "bl {set_jump}",
        "cbnz w0, 2f",
        "mov x0, sp",
        "bl {register}",
        "ldp x9, x0, [sp, #256]",
        "blr x9",
        "2:",
        "mov x0, sp",
        "bl {unregister}",
        "ldr x30, [sp, #272]",
        "add sp, sp, #288",
        ".cfi_adjust_cfa_offset -288",
        "ret",
        ".cfi_endproc",
        set_jump = sym __sigsetjmp,
        register = sym __pthread_register_cancel,
        unregister = sym __pthread_unregister_cancel,
    );
}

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
