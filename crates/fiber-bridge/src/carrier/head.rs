//! A carrier's head, and the switch to it and back.
//!
//! Each carrier runs one loop for life: it waits for a closure, calls it, and waits again. Starting
//! a closure on a pooled carrier therefore costs no more than resuming one.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{iter, panic, ptr};

use super::spec::{Kind, Spec};
use super::stack::{Stack, Yielder};
use super::thread::ThreadCoroutine;
use crate::integrations;
use crate::sys::cpu::{FloatModes, Registers};
use crate::sys::identity::{Identity, at_home};
use crate::sys::memory::PAGE;
use crate::sys::thread::KernelThread;

/// A word that one side of a switch hands to the other.
pub(crate) type Note = *const ();

/// A closure that lies on the resumer's stack, and the function that takes and calls it.
pub(super) type Entry = (*mut (), unsafe fn(*mut (), NonNull<Head>) -> Note);

/// What both sides of a switch share. It lives in the outermost frame of its own stack.
pub(super) struct Head {
    pub(super) engine: Engine,
    pub(super) entry: Cell<Option<Entry>>,
    /// What `ACTIVE` was before this stack was last switched to.
    resumer: Cell<*const Head>,
    /// What the resumer has to say, and what the carrier has.
    pub(super) argument: Cell<Note>,
    pub(super) note: Cell<Note>,
    pub(super) idle: Cell<bool>,
    /// Its identity does less than others do, so it is used only while those are taken.
    pub(super) is_last_resort: Cell<bool>,
    /// See `single_use`.
    pub(super) has_two_owners: AtomicBool,
    /// Its stack pointer is zero unless the carrier is suspended.
    pub(super) registers: Cell<Registers>,
    /// The depth in bytes that pages which have been given back had reached.
    pub(super) trimmed_peak: Cell<usize>,
    /// Its index in the registry.
    pub(super) place: AtomicUsize,
    pub(super) spec: Spec,
    pub(super) usable: Range<usize>,
}

pub(super) enum Engine {
    Stack { stack: Stack, yielder: Yielder, identity: Option<Identity> },
    Thread(Arc<ThreadCoroutine>),
}

thread_local! {
    /// The carrier that this kernel thread is running on. It is read and written at home.
    pub(super) static ACTIVE: Cell<*const Head> = const { Cell::new(ptr::null()) };
}

#[inline(never)]
fn active() -> *const Head {
    at_home(|| ACTIVE.get())
}

pub(crate) fn is_on_carrier() -> bool {
    !active().is_null()
}

/// The size and the label of the running stack, if `address` is in its guard. That stack may be the active one's
/// resumer, which makes the calls of a switch after it has set `ACTIVE`.
pub(super) fn guarded_at(address: usize) -> Option<(usize, Note)> {
    // SAFETY: a running stack is mapped, and so is the one that waits for it.
    let follow = |head: *const Head| unsafe { head.as_ref() };
    let mut heads = iter::successors(follow(active()), |head| follow(head.resumer.get()));
    let guard = |head: &Head| head.usable.start - 2 * *PAGE..head.usable.start;
    heads.find(|head| guard(head).contains(&address)).map(|head| (head.spec.size, head.note.get()))
}

/// Calls `f` with the head of the stack that `sp` is on, if that is one of ours.
pub(super) fn with_running<R>(sp: usize, f: impl FnOnce(&Head) -> R) -> Option<R> {
    // SAFETY: a running stack is mapped.
    unsafe { active().as_ref() }.filter(|head| head.usable.contains(&sp)).map(f)
}

impl Head {
    /// Its parts are moved out by [`Carrier::end`], so it is never dropped.
    pub(super) fn new(engine: Engine, spec: Spec, usable: Range<usize>) -> ManuallyDrop<Head> {
        let [argument, note] = [const { Cell::new(ptr::null()) }; 2];
        let (entry, is_last_resort, registers, trimmed_peak, place) = Default::default();
        let (resumer, idle) = (Cell::new(ptr::null()), Cell::new(true));
        ManuallyDrop::new(Head {
            engine,
            entry,
            resumer,
            argument,
            note,
            idle,
            is_last_resort,
            has_two_owners: AtomicBool::new(false),
            registers,
            trimmed_peak,
            place,
            spec,
            usable,
        })
    }

    #[inline(always)]
    pub(super) fn identity(&self) -> Option<&Identity> {
        match &self.engine {
            Engine::Stack { identity, .. } => identity.as_ref(),
            Engine::Thread(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn shares_thread_locals(&self) -> bool {
        self.spec.kind == Kind::Shared
    }

    #[inline(always)]
    pub(super) fn thread(&self) -> Option<KernelThread> {
        match &self.engine {
            Engine::Stack { .. } => None,
            Engine::Thread(coroutine) => coroutine.thread(),
        }
    }

    /// The life of a carrier. It changes the thread pointer, and so reaches no thread-local.
    ///
    /// # Safety
    ///
    /// The caller must be running on this stack, at home.
    #[inline(never)]
    pub(super) unsafe fn live(&self) {
        // SAFETY: passed on to the caller. The identity is this carrier's alone.
        unsafe {
            self.identity().inspect(|identity| identity.enter());
            self.serve();
            self.identity().inspect(|identity| identity.leave());
        }
    }

    #[inline(never)]
    unsafe fn serve(&self) {
        if let Some(identity) = self.identity() {
            // SAFETY: nothing has run in this identity yet.
            let prepare = || unsafe { integrations::prepare_identity(identity.number()) };
            self.is_last_resort.set(or_abort(prepare));
        }
        loop {
            self.idle.set(true);
            // SAFETY: passed on to the caller.
            unsafe { self.leave() };
            let Some((closure, call)) = self.entry.take() else { return };
            self.idle.set(false);
            // SAFETY: `run` paired the two, and waits until `call` has taken the closure.
            self.note.set(unsafe { call(closure, self.into()) });
        }
    }

    /// Switches to the resumer. It changes the thread pointer, and so reaches no thread-local.
    ///
    /// # Safety
    ///
    /// The caller must be running on this carrier.
    #[inline(never)]
    unsafe fn leave(&self) {
        // SAFETY: rule 3, and the identity is this carrier's alone.
        unsafe {
            match &self.engine {
                Engine::Stack { yielder, identity, .. } => {
                    identity.as_ref().inspect(|identity| identity.leave());
                    yielder.suspend();
                    identity.as_ref().inspect(|identity| identity.enter());
                }
                Engine::Thread(coroutine) => coroutine.suspend(),
            }
        }
    }

    /// [`leave`](Self::leave) for a carrier that holds frames, and so reaches no thread-local either.
    /// A stack's floating-point modes are kept here, and a thread's by the kernel.
    ///
    /// Writing the thread pointer waits for every instruction before it. So the modes, which are slow
    /// to read and write, are handled between the two writes, where the resumer's work overlaps that.
    ///
    /// # Safety
    ///
    /// The caller must be running on this carrier.
    #[inline(never)]
    pub(super) unsafe fn suspend(&self) {
        self.registers.set(Registers::here());
        // SAFETY: rule 3, and the identity is this carrier's alone.
        unsafe {
            if let Engine::Stack { yielder, identity, .. } = &self.engine {
                identity.as_ref().inspect(|identity| identity.leave());
                let modes = FloatModes::reset();
                yielder.suspend();
                if self.entry.get().is_some() {
                    identity.as_ref().inspect(|identity| identity.enter());
                    self.receive_visitors();
                    identity.as_ref().inspect(|identity| identity.leave());
                }
                modes.restore();
                identity.as_ref().inspect(|identity| identity.enter());
            } else {
                self.leave();
                self.receive_visitors();
            }
        }
        self.registers.set(Registers::default());
    }

    /// Calls each visitor's closure and goes back to it, until the carrier is resumed for good.
    ///
    /// # Safety
    ///
    /// The caller must be running on this carrier.
    #[cold]
    #[inline(never)]
    unsafe fn receive_visitors(&self) {
        while let Some((closure, call)) = self.entry.take() {
            // SAFETY: `visit` paired the two and waits. The rest is passed on to the caller.
            unsafe {
                call(closure, self.into());
                self.leave();
            }
        }
    }

    /// Switches to the carrier, and returns when it comes back.
    ///
    /// # Safety
    ///
    /// The caller must own the carrier, and gives that up meanwhile (rule 1).
    pub(super) unsafe fn enter(&self) {
        /// It is never inlined, so that it finds the thread-local anew.
        #[inline(never)]
        unsafe fn enter_stack(head: &Head, stack: &Stack) {
            // SAFETY: passed on to the caller.
            ACTIVE.with(|active| head.while_active(active, || unsafe { stack.resume() }));
        }
        match &self.engine {
            Engine::Thread(coroutine) => coroutine.resume(),
            // SAFETY: passed on to the caller.
            Engine::Stack { stack, .. } => at_home(|| unsafe { enter_stack(self, stack) }),
        }
    }

    /// Makes the switch with this head in `active`, which by rule 4 is still the thread's afterwards.
    #[inline(always)]
    pub(super) fn while_active(&self, active: &Cell<*const Head>, switch: impl FnOnce()) {
        self.resumer.set(active.replace(self));
        switch();
        active.set(self.resumer.get());
    }
}

/// Unwinding out of `body` would end the loop, and leave its owners with a dead carrier.
#[inline]
pub(super) fn or_abort<T>(body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_or_else(|_| std::process::abort())
}
