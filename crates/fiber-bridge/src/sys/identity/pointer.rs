//! The register that holds the thread pointer: the base of `fs` on x86-64, and `tpidr_el0` on aarch64.

use std::arch::asm;

/// Where a thread's descriptor and its static thread-locals meet.
pub(super) type ThreadPointer = *mut u8;

/// Whether this is variant I of ELF's thread-local storage, and not variant II.
pub(super) const LOCALS_ARE_ABOVE: bool = cfg!(target_arch = "aarch64");

#[inline(always)]
pub(super) fn thread_pointer() -> ThreadPointer {
    let pointer;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI says that a descriptor's first word holds its address.
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only copies a register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags));
    }
    pointer
}

/// # Safety
///
/// No other thread may use that descriptor, and the calling function must reach no thread-local.
#[inline(always)]
pub(super) unsafe fn set_thread_pointer(pointer: ThreadPointer) {
    // SAFETY: passed on to the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags));
    }
}

/// Says why [`set_thread_pointer`] would fault, if it would. On aarch64 it never does.
pub(super) fn check_writable() -> Result<(), &'static str> {
    #[cfg(target_arch = "x86_64")]
    {
        /// The bit of `AT_HWCAP2` by which the kernel says that it allows `wrfsbase`.
        const HWCAP2_FSGSBASE: u64 = 2;
        // valgrind hides the instruction from `cpuid`, and old kernels forbid it.
        // SAFETY: `getauxval` has no preconditions.
        let allowed = unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0;
        if !allowed || std::arch::x86_64::__cpuid_count(7, 0).ebx & 1 == 0 {
            return Err("the processor, the kernel or an emulator does not offer wrfsbase");
        }
    }
    Ok(())
}
