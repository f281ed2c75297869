//! Looking into a stack: how deep it has gone, and what it has called.

use std::mem::offset_of;

use super::pages;
use super::switch::{self, Head, Suspended};

/// More than the calls of a switch, or of a system call, take up below the stack pointer.
const CALL_DEPTH: usize = 2048;
/// The stack that taking a trace needs, with room for a signal.
const TRACE_DEPTH: usize = 12 << 10;
/// The most frames that a trace holds.
const MAX_FRAMES: usize = 256;

/// Where in a head the debugger finds `idle`, `note`, the registers, and the top and size.
pub(crate) const HEAD_OFFSETS: [usize; 5] = [
    offset_of!(Head, idle),
    offset_of!(Head, note),
    offset_of!(Head, registers),
    offset_of!(Head, layout.top),
    offset_of!(Head, layout.spec.size),
];

/// What an unwinder needs to start from. `sp` is zero unless the stack is suspended.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Registers {
    pub(super) sp: usize,
    pc: usize,
    fp: usize,
}

impl Registers {
    /// Those of the calling function. Only x86-64 records more than the stack pointer.
    #[inline(always)]
    pub(super) fn here() -> Registers {
        let mut here = Registers::default();
        if cfg!(not(target_arch = "x86_64")) {
            here.sp = below_caller();
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it only copies registers.
        unsafe {
            std::arch::asm!(
                "mov rax, rsp", "mov rdx, rbp", "lea rcx, [rip]",
                out("rax") here.sp, out("rdx") here.fp, out("rcx") here.pc,
                options(nomem, preserves_flags),
            );
        }
        here
    }
}

/// An address just below the caller's frame. One of the caller's own locals would not do: any
/// amount of that frame may lie below it.
#[inline(never)]
fn below_caller() -> usize {
    let local = 0_u8;
    std::hint::black_box(&raw const local).addr()
}

/// How much of its stack a fiber uses, in bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StackUse {
    /// All that it may use.
    pub size: usize,
    /// What it uses now.
    pub current: usize,
    /// The most that has been used, in whole pages. Stacks are reused, so this includes the jobs
    /// that had this one before, back to the last [`reset_stack_peak`](crate::fiber::reset_stack_peak).
    pub peak: usize,
}

impl Head {
    /// Gives back the pages that lie well below `sp`, and remembers how far they reached.
    ///
    /// # Safety
    ///
    /// The caller must own the stack, and `sp` must be its stack pointer.
    unsafe fn trim(&self, sp: usize) {
        let usable = self.layout.usable();
        let unused = pages::within(usable.start..sp - CALL_DEPTH);
        if let Some(lowest) = pages::resident(unused.clone()).lowest {
            self.trimmed_peak.set(self.trimmed_peak.get().max(usable.end - lowest));
            // SAFETY: no frame lies there.
            unsafe { pages::advise(lowest..unused.end, libc::MADV_DONTNEED) };
        }
    }
}

/// Measures the stack that the caller is on, if it is one of ours.
#[inline(never)]
pub(crate) fn usage() -> Option<StackUse> {
    let sp = Registers::here().sp;
    switch::with_running(sp, |head| {
        let usable = head.layout.usable();
        let lowest = pages::resident(usable.clone()).lowest.unwrap_or(sp).min(sp);
        let peak = head.trimmed_peak.get().max(usable.end - lowest);
        StackUse { size: usable.len(), current: usable.end - sp, peak }
    })
}

/// Forgets how deep the caller's stack has gone.
#[inline(never)]
pub(crate) fn reset_peak() {
    let sp = Registers::here().sp;
    switch::with_running(sp, |head| {
        // SAFETY: the caller is running on this stack.
        unsafe { head.trim(sp) };
        head.trimmed_peak.set(0);
    });
}

impl Suspended {
    pub(super) fn trim(&mut self) {
        // SAFETY: `self` owns the stack, which recorded its pointer when it was suspended.
        unsafe { self.head().trim(self.head().registers.get().sp) }
    }

    /// Has the stack walk its own frames, unless it has too little room left for that.
    pub(super) fn trace(&mut self) -> Option<Vec<usize>> {
        if self.head().registers.get().sp - self.head().layout.usable().start < TRACE_DEPTH {
            return None;
        }
        // So that the pages which the walk touches do not count as the fiber's.
        self.trim();
        let peak = self.head().trimmed_peak.get();
        let mut addresses = Vec::with_capacity(MAX_FRAMES);
        self.visit(&mut || {
            backtrace::trace(|frame| {
                addresses.push(frame.ip().addr());
                addresses.len() < MAX_FRAMES
            });
        });
        self.trim();
        self.head().trimmed_peak.set(peak);
        Some(addresses)
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_large_frame_lies_above_the_recorded_stack_pointer() {
        let buffer = [0_u8; 4 * CALL_DEPTH];
        let start = black_box(&buffer).as_ptr().addr();
        for sp in [Registers::here().sp, below_caller()] {
            assert!((start - CALL_DEPTH..=start).contains(&sp), "{sp:#x} and {start:#x}");
        }
    }
}
