//! The three ways to hold a carrier: idle, running and suspended. Each switch turns one into another.

use std::cell::Cell;
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::mpsc;

use super::head::{ACTIVE, Engine, Head, Note, or_abort};
use super::spec::{Kind, Spec};
use super::stack::{self, Stack};
use super::thread::ThreadCoroutine;
use super::{CarrierError, overflow, registry};
use crate::sys::cpu::Registers;
use crate::sys::critical;
use crate::sys::identity::{Identity, at_home};
use crate::sys::memory::PAGE;
use crate::sys::thread::{Joinable, KernelThread};

/// Why control came back from a carrier.
#[must_use]
pub(crate) enum Step {
    /// The closure returned this note.
    Returned(Carrier, Note),
    /// The closure called [`Running::suspend`] with this note.
    Suspended(Suspended, Note),
}

/// Enters a carrier, and makes its next owner from its answer.
///
/// # Safety
///
/// The caller gives up its ownership of the carrier.
#[inline(always)]
unsafe fn step(pointer: NonNull<Head>) -> Step {
    // SAFETY: passed on to the caller, and only an owner ends a carrier.
    let head = unsafe { pointer.as_ref() };
    // SAFETY: as above.
    unsafe { head.enter() };
    answer(head)
}

#[inline(always)]
fn answer(head: &Head) -> Step {
    match head.idle.get() {
        true => Step::Returned(Carrier(head.into()), head.note.get()),
        false => Step::Suspended(Suspended(head.into()), head.note.get()),
    }
}

/// A kernel thread's own stack, where it is at home and no carrier is active.
pub(crate) struct OwnStack {
    active: *const Cell<*const Head>,
}

impl OwnStack {
    /// # Safety
    ///
    /// The caller must not be on a carrier, and only it may use the result.
    #[inline(never)]
    pub(crate) unsafe fn here() -> OwnStack {
        OwnStack { active: ACTIVE.with(ptr::from_ref) }
    }

    /// [`Suspended::resume`] for a carrier that is a stack. One that is a thread is handed back.
    #[inline(always)]
    pub(crate) fn resume(&self, carrier: Suspended, argument: Note) -> Result<Step, Suspended> {
        // SAFETY: rule 2.
        let head = unsafe { carrier.0.as_ref() };
        let Engine::Stack { stack, .. } = &head.engine else {
            cold_path();
            return Err(carrier);
        };
        head.argument.set(argument);
        // SAFETY: `carrier` owned it, and by the terms of `here` this is the thread's `ACTIVE`.
        unsafe { head.while_active(&*self.active, || stack.resume()) };
        Ok(answer(head))
    }
}

/// An idle carrier. It goes back to a pool, or to [`end`](Self::end). Dropping it leaks it.
#[must_use]
pub(crate) struct Carrier(NonNull<Head>);

// SAFETY: nothing on an idle carrier belongs to the thread that resumed it last.
unsafe impl Send for Carrier {}

/// What is left of a carrier whose loop has been told to end.
pub(super) enum Remains {
    Stack(Stack, Option<Identity>),
    Thread(Option<Joinable>),
}

impl Carrier {
    #[cold]
    pub(super) fn new(spec: Spec) -> Result<Carrier, CarrierError> {
        let switches = stack::set_up(overflow::INSPECTOR) && stack::can_have(spec);
        let carrier = match spec.kind {
            Kind::Identity | Kind::Shared | Kind::SingleUse if switches => Carrier::on_stack(spec),
            Kind::SingleUse => Err(CarrierError::AddressSpace { size: spec.size }),
            _ => Carrier::on_thread(spec),
        }?;
        // SAFETY: `end` removes it.
        unsafe { registry::insert(carrier.head()) };
        Ok(carrier)
    }

    fn on_stack(spec: Spec) -> Result<Carrier, CarrierError> {
        let stack = Stack::new(spec)?;
        let usable = stack.usable();
        let identity = (spec.kind != Kind::Shared).then(|| Identity::new(usable.clone()));
        let Ok(identity) = identity.transpose() else {
            stack::release(vec![stack]);
            return Err(CarrierError::AddressSpace { size: spec.size });
        };
        let mut made = None;
        let answer = &raw mut made;
        let body = move |stack, yielder| {
            let head = Head::new(Engine::Stack { stack, yielder, identity }, spec, usable);
            // SAFETY: the starter waits for the answer, and this is the new stack, at home.
            unsafe {
                answer.write(Some(Carrier(NonNull::from(&*head))));
                head.live();
            }
        };
        // SAFETY: the stack is ours. The body does not unwind, and answers before it suspends.
        at_home(|| unsafe { stack.start(body) });
        Ok(made.expect("a new stack reports its head"))
    }

    fn on_thread(spec: Spec) -> Result<Carrier, CarrierError> {
        let (answer, made) = mpsc::sync_channel(1);
        ThreadCoroutine::start(spec, move |coroutine, usable| {
            let top = usable.end.next_multiple_of(*PAGE);
            let head = Head::new(Engine::Thread(coroutine.clone()), spec, usable.start..top);
            let _starter_waits = answer.send(Carrier(NonNull::from(&*head)));
            drop(answer);
            ACTIVE.set(&*head);
            // SAFETY: this is the new thread.
            unsafe { head.live() };
            ACTIVE.set(ptr::null());
        })?;
        Ok(made.recv().expect("a new thread reports its head"))
    }

    /// Ends its loop. Its thread-locals are destroyed by a thread that this does not wait for.
    pub(super) fn end(self) -> Remains {
        registry::remove(self.head());
        // SAFETY: the carrier is ours, and its head is never dropped. The loop reads the originals
        // only until it has returned, and a thread holds a reference of its own.
        unsafe {
            match ptr::read(&self.head().engine) {
                Engine::Thread(coroutine) => Remains::Thread(coroutine.dismiss()),
                Engine::Stack { stack, identity, .. } => {
                    at_home(|| stack.resume());
                    Remains::Stack(stack, identity)
                }
            }
        }
    }

    #[inline]
    pub(super) fn head(&self) -> &Head {
        // SAFETY: the head lives on the carrier, which lasts for as long as `self` does.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn spec(&self) -> Spec {
        self.head().spec
    }

    #[inline]
    pub(super) fn is_last_resort(&self) -> bool {
        self.head().is_last_resort.get()
    }

    /// Orders carriers by address without touching them.
    pub(super) fn address(&self) -> usize {
        self.0.addr().get()
    }

    /// The kernel thread that it is, if it is one.
    #[inline]
    pub(crate) fn thread(&self) -> Option<KernelThread> {
        self.head().thread()
    }

    /// Runs `body` on this carrier until it returns or suspends. A panic out of `body` aborts.
    ///
    /// # Safety
    ///
    /// What `body` holds must bear being used from another thread while this one waits, and after
    /// each suspension by whoever resumes it. It must not keep its argument.
    #[inline]
    pub(crate) unsafe fn run<F: FnOnce(Running) -> Note>(self, body: F) -> Step {
        /// # Safety
        ///
        /// `body` must point to an `F` that nothing else will use or drop.
        unsafe fn call<F: FnOnce(Running) -> Note>(body: *mut (), head: NonNull<Head>) -> Note {
            // SAFETY: passed on to the caller.
            let body = unsafe { body.cast::<F>().read() };
            or_abort(|| body(Running(head)))
        }

        let mut body = ManuallyDrop::new(body);
        self.head().entry.set(Some(((&raw mut body).cast(), call::<F>)));
        // SAFETY: `self` owned the carrier, which takes `body` before it can switch back.
        unsafe { step(self.0) }
    }
}

/// Where the memory lies that a suspended carrier touches when it is resumed. It is only a hint.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
pub(crate) struct Footprint {
    /// How many bytes its frames reach below its head.
    pub(super) depth: u32,
    /// The address of its identity, or zero.
    pub(super) identity: usize,
}

/// A carrier that holds frames. Dropping it leaks it (rule 2).
pub(crate) struct Suspended(NonNull<Head>);

impl Suspended {
    /// # Safety
    ///
    /// The carrier must be suspended, and have no other owner.
    #[inline]
    pub(super) unsafe fn from_head(head: NonNull<Head>) -> Suspended {
        Suspended(head)
    }

    #[inline]
    pub(super) fn into_head(self) -> NonNull<Head> {
        self.0
    }

    pub(super) fn head(&self) -> &Head {
        // SAFETY: rule 2.
        unsafe { self.0.as_ref() }
    }

    /// The kernel thread that it is, if it is one.
    #[inline]
    pub(crate) fn thread(&self) -> Option<KernelThread> {
        self.head().thread()
    }

    #[inline]
    pub(crate) fn footprint(&self) -> Footprint {
        let depth = self.0.addr().get().wrapping_sub(self.head().registers.get().sp) as u32;
        Footprint { depth, identity: self.head().identity().map_or(0, Identity::address) }
    }

    /// Calls `visitor` on top of the suspended frames, which stay as they are (rule 5). It must not
    /// suspend, and a panic out of it aborts.
    pub(super) fn visit(&mut self, mut visitor: &mut (dyn FnMut() + Send)) {
        /// # Safety
        ///
        /// `visitor` must point to such a reference, which nothing else uses meanwhile.
        unsafe fn call(visitor: *mut (), _: NonNull<Head>) -> Note {
            // SAFETY: passed on to the caller.
            let visitor = unsafe { &mut *visitor.cast::<&mut (dyn FnMut() + Send)>() };
            or_abort(|| critical::section(visitor));
            ptr::null()
        }
        self.head().entry.set(Some(((&raw mut visitor).cast(), call)));
        // SAFETY: `self` owns the carrier, which comes back still suspended.
        unsafe { self.head().enter() };
    }

    /// Has the call of [`Running::suspend`] return `argument`.
    #[inline(always)]
    pub(crate) fn resume(self, argument: Note) -> Step {
        self.head().argument.set(argument);
        // SAFETY: `self` owned the carrier.
        unsafe { step(self.0) }
    }
}

/// The carrier that some code is running on. It is valid under that call of [`Carrier::run`].
#[derive(Clone, Copy)]
pub(crate) struct Running(NonNull<Head>);

impl Running {
    #[inline(always)]
    fn head(&self) -> &Head {
        // SAFETY: by the terms of `run`, the carrier holds frames, and so is mapped.
        unsafe { self.0.as_ref() }
    }

    /// Tells the debugger and the overflow handler that `label` is what runs here.
    #[inline]
    pub(crate) fn label(self, label: Note) {
        self.head().note.set(label);
    }

    /// Whether it is to be used only while the others are taken.
    #[inline]
    pub(crate) fn is_last_resort(self) -> bool {
        self.head().is_last_resort.get()
    }

    /// Whether its thread-locals are those of whichever thread has resumed it.
    #[inline]
    pub(crate) fn shares_thread_locals(self) -> bool {
        self.head().shares_thread_locals()
    }

    /// Whether it can be suspended from here. With shared thread-locals, neither a panic's count
    /// nor another library's record of its stack would move with it.
    #[inline(always)]
    pub(crate) fn can_suspend_here(self) -> bool {
        !self.shares_thread_locals()
            || self.head().usable.contains(&Registers::here().sp) && !std::thread::panicking()
    }

    /// Suspends the carrier with `note`, and returns what it is resumed with.
    ///
    /// This is inlined into the wait, because the processor mispredicts each return that follows
    /// a switch.
    ///
    /// # Safety
    ///
    /// The caller must be running on this carrier, where it [can suspend](Self::can_suspend_here).
    #[inline(always)]
    pub(crate) unsafe fn suspend(self, note: Note) -> Note {
        self.head().note.set(note);
        // SAFETY: passed on to the caller.
        unsafe { self.head().suspend() };
        self.head().argument.get()
    }
}
