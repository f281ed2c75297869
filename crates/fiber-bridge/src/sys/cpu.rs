//! The processor's registers, floating-point modes and caches.

use std::arch::asm;
use std::hint::cold_path;

/// What an unwinder needs to start from.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Registers {
    pub(crate) sp: usize,
    pc: usize,
    fp: usize,
}

impl Registers {
    /// Those of the calling function.
    #[inline(always)]
    pub(crate) fn here() -> Registers {
        let mut here = Registers::default();
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it only copies registers.
        unsafe {
            asm!(
                "mov rax, rsp", "mov rdx, rbp", "lea rcx, [rip]",
                out("rax") here.sp, out("rdx") here.fp, out("rcx") here.pc,
                options(nomem, preserves_flags),
            );
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: it only copies registers. Claiming the link register has the frame save it.
        unsafe {
            asm!(
                "mov {}, sp", "mov {}, x29", "adr {}, 2f", "2:",
                out(reg) here.sp, out(reg) here.fp, out(reg) here.pc, out("lr") _,
                options(nomem, preserves_flags),
            );
        }
        here
    }
}

/// The rounding mode, flush-to-zero and the exception masks, with the flags of the exceptions that
/// have been raised. A stack switch keeps none of them.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct FloatModes {
    /// MXCSR on x86-64, and FPCR on aarch64.
    main: u32,
    /// The x87 control word on x86-64, and FPSR on aarch64.
    other: u32,
}

impl FloatModes {
    pub(crate) const DEFAULT: FloatModes = match cfg!(target_arch = "x86_64") {
        true => FloatModes { main: 0x1f80, other: 0x037f },
        false => FloatModes { main: 0, other: 0 },
    };

    /// Puts the default modes in force, and returns those that were.
    #[inline(always)]
    pub(crate) fn reset() -> FloatModes {
        let modes = FloatModes::get();
        if modes.without_flags() != FloatModes::DEFAULT {
            cold_path();
            FloatModes::DEFAULT.restore();
        }
        modes
    }

    #[inline(always)]
    fn without_flags(self) -> FloatModes {
        match cfg!(target_arch = "x86_64") {
            true => FloatModes { main: self.main & !0x3f, ..self },
            false => FloatModes { other: 0, ..self },
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn get() -> FloatModes {
        use std::mem::MaybeUninit;

        let (mut sse, mut x87) = (MaybeUninit::<u32>::uninit(), MaybeUninit::<u16>::uninit());
        // SAFETY: it writes the two locals, and nothing else.
        unsafe {
            asm!(
                "stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut sse, in(reg) &raw mut x87,
                options(nostack, preserves_flags),
            );
            FloatModes { main: sse.assume_init(), other: x87.assume_init().into() }
        }
    }

    /// Puts these modes in force. To write what is there already costs less than to read it.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn restore(&self) {
        // SAFETY: these are the defaults, or what the code that is about to run had chosen.
        unsafe {
            asm!("ldmxcsr [{0}]", "fldcw [{0} + 4]", in(reg) self, options(nostack, readonly));
        }
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn get() -> FloatModes {
        let (control, status): (u64, u64);
        // SAFETY: it only copies registers.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status) };
        FloatModes { main: control as u32, other: status as u32 }
    }

    /// Puts these modes in force. To read them costs much less than to write them.
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    pub(crate) fn restore(&self) {
        let now = FloatModes::get();
        // SAFETY: these are the defaults, or what the code that is about to run had chosen.
        unsafe {
            (now.main != self.main).then(|| asm!("msr fpcr, {}", in(reg) u64::from(self.main)));
            (now.other != self.other).then(|| asm!("msr fpsr, {}", in(reg) u64::from(self.other)));
        }
    }
}

/// Starts to load `bytes` from `start` into the cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch(start: usize, bytes: usize) {
    for offset in (0..bytes).step_by(64) {
        let line = std::ptr::without_provenance::<i8>(start.wrapping_add(offset));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is only a hint, whatever its address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(line, std::arch::x86_64::_MM_HINT_T0);
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch is only a hint, whatever its address.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_large_frame_lies_above_the_recorded_stack_pointer() {
        let buffer = [0_u8; 8192];
        let start = black_box(&buffer).as_ptr().addr();
        let sp = Registers::here().sp;
        assert!((start - 2048..=start).contains(&sp), "{sp:#x} and {start:#x}");
    }
}
