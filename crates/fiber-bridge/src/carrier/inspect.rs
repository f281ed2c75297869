//! Looking into a stack: how deep it has gone, and what it has called.

use std::mem::offset_of;

use super::head::{self, Head};
use super::switch::Suspended;
use crate::sys::cpu::Registers;
use crate::sys::memory;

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
    offset_of!(Head, usable.end),
    offset_of!(Head, spec.size),
];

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
        let usable = self.usable.clone();
        let unused = memory::pages_within(usable.start..sp - CALL_DEPTH);
        if let Some(lowest) = memory::resident(unused.clone()).lowest {
            self.trimmed_peak.set(self.trimmed_peak.get().max(usable.end - lowest));
            // SAFETY: no frame lies there.
            unsafe { memory::discard(lowest..unused.end) };
        }
    }
}

/// Measures the stack that the caller is on, if it is one of ours.
#[inline(never)]
pub(crate) fn usage() -> Option<StackUse> {
    let sp = Registers::here().sp;
    head::with_running(sp, |head| {
        let usable = head.usable.clone();
        let lowest = memory::resident(usable.clone()).lowest.unwrap_or(sp).min(sp);
        let peak = head.trimmed_peak.get().max(usable.end - lowest);
        StackUse { size: head.spec.size, current: usable.end - sp, peak }
    })
}

/// Forgets how deep the caller's stack has gone.
#[inline(never)]
pub(crate) fn reset_peak() {
    let sp = Registers::here().sp;
    head::with_running(sp, |head| {
        // SAFETY: the caller is running on this stack.
        unsafe { head.trim(sp) };
        head.trimmed_peak.set(0);
    });
}

impl Suspended {
    /// Its stack pointer, unless it waits on a stack that another library has switched to.
    fn own_stack_pointer(&self) -> Option<usize> {
        Some(self.head().registers.get().sp).filter(|sp| self.head().usable.contains(sp))
    }

    pub(super) fn trim(&mut self) {
        let Some(sp) = self.own_stack_pointer() else { return };
        if self.thread().is_none() {
            // SAFETY: `self` owns the stack, which recorded its pointer when it was suspended.
            return unsafe { self.head().trim(sp) };
        }
        // A signal may put frames on a parked thread's stack at any time, so it trims its own.
        if sp - self.head().usable.start >= TRACE_DEPTH {
            self.visit(&mut || {
                let sp = Registers::here().sp;
                // SAFETY: this runs on that stack.
                head::with_running(sp, |head| unsafe { head.trim(sp) });
            });
        }
    }

    /// Has the stack walk its own frames, unless it has too little room left for that.
    pub(super) fn trace(&mut self) -> Option<Vec<usize>> {
        if self.own_stack_pointer()? - self.head().usable.start < TRACE_DEPTH {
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
