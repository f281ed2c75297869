//! The two calls that return twice, and so have to be made from assembly: `setjmp` and `vfork`.
//!
//! For `pthread_exit` or a cancellation, glibc unwinds a thread up to the innermost buffer that
//! `pthread_cleanup_push` has registered, and jumps there. A real thread's outermost buffer is in
//! glibc's own start routine. A virtual thread registers one as that macro does, and does not pass
//! the unwinding on.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::raw;
use super::record::Local;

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

/// Notes that a child is about to share the caller's memory, where it must not suspend the fiber, and
/// goes on into libc's `vfork`.
///
/// # Safety
///
/// As for that function.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> libc::pid_t {
    extern "C" fn prepare() -> *mut c_void {
        static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        Local::get().vforked_in.set(std::process::id());
        if REAL.load(Relaxed).is_null() {
            REAL.store(raw::symbol(c"vfork").expect("libc has it"), Relaxed);
        }
        REAL.load(Relaxed)
    }

    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rax", "call {prepare}", "pop rcx", "jmp rax", prepare = sym prepare);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "str x30, [sp, #-16]!",
        "bl {prepare}",
        "ldr x30, [sp], #16",
        "mov x16, x0",
        "br x16",
        prepare = sym prepare,
    );
}
