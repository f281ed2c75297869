//! Switching to a carrier and back.
//!
//! Each carrier runs one loop for life: it waits for a closure, calls it, and waits again. Starting
//! a closure on a pooled carrier therefore costs no more than resuming one.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};
use std::{iter, panic};

use super::spec::{Kind, Spec};
use super::stack::{self, Stack, Yielder};
use super::thread::Baton;
use super::{CarrierError, overflow, registry};
use crate::integrations;
use crate::sys::cpu::{FloatModes, Registers};
use crate::sys::critical;
use crate::sys::identity::{Identity, at_home};
use crate::sys::memory::PAGE;
use crate::sys::thread::{Joinable, KernelThread};

/// A word that one side of a switch hands to the other.
pub(crate) type Note = *const ();

/// A closure that lies on the resumer's stack, and the function that takes and calls it.
type Entry = (*mut (), unsafe fn(*mut (), Running) -> Note);

/// What both sides of a switch share. It lives in the outermost frame of its own stack.
pub(super) struct Head {
    engine: Engine,
    entry: Cell<Option<Entry>>,
    /// What `ACTIVE` was before this stack was last switched to.
    resumer: Cell<*const Head>,
    /// What the resumer has to say, and what the carrier has.
    greeting: Cell<Note>,
    pub(super) note: Cell<Note>,
    pub(super) idle: Cell<bool>,
    /// Its identity does less than others do, so it is used only while those are taken.
    is_last_resort: Cell<bool>,
    /// Its stack pointer is zero unless the carrier is suspended.
    pub(super) registers: Cell<Registers>,
    /// The depth in bytes that pages which have been given back had reached.
    pub(super) trimmed_peak: Cell<usize>,
    /// Its index in the registry.
    pub(super) place: AtomicUsize,
    pub(super) spec: Spec,
    pub(super) usable: Range<usize>,
}

enum Engine {
    Stack { stack: Stack, yielder: Yielder, identity: Option<Identity> },
    Thread(Arc<Baton>),
}

thread_local! {
    /// The carrier that this kernel thread is running on. It is read and written at home.
    static ACTIVE: Cell<*const Head> = const { Cell::new(ptr::null()) };
}

#[inline(never)]
fn active() -> *const Head {
    at_home(|| ACTIVE.get())
}

/// Sets `ACTIVE`, and returns its address. It writes, so that no two calls are merged.
#[inline(never)]
fn activate(head: &Head) -> *const Cell<*const Head> {
    ACTIVE.with(|active| {
        head.resumer.set(active.replace(head));
        ptr::from_ref(active)
    })
}

pub(super) fn is_on_carrier() -> bool {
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
    fn new(engine: Engine, spec: Spec, usable: Range<usize>) -> ManuallyDrop<Head> {
        let [greeting, note] = [const { Cell::new(ptr::null()) }; 2];
        let (entry, is_last_resort, registers, trimmed_peak, place) = Default::default();
        let (resumer, idle) = (Cell::new(ptr::null()), Cell::new(true));
        ManuallyDrop::new(Head {
            engine,
            entry,
            resumer,
            greeting,
            note,
            idle,
            is_last_resort,
            registers,
            trimmed_peak,
            place,
            spec,
            usable,
        })
    }

    #[inline(always)]
    fn identity(&self) -> Option<&Identity> {
        match &self.engine {
            Engine::Stack { identity, .. } => identity.as_ref(),
            Engine::Thread(_) => None,
        }
    }

    #[inline(always)]
    fn thread(&self) -> Option<KernelThread> {
        match &self.engine {
            Engine::Stack { .. } => None,
            Engine::Thread(baton) => baton.thread(),
        }
    }

    /// The life of a carrier. It changes the thread pointer, and so reaches no thread-local.
    ///
    /// # Safety
    ///
    /// The caller must be running on this stack, at home.
    #[inline(never)]
    unsafe fn live(&self) {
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
            self.note.set(unsafe { call(closure, Running(self.into())) });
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
                Engine::Stack { yielder, identity: Some(identity), .. } => {
                    identity.leave();
                    yielder.suspend();
                    identity.enter();
                }
                Engine::Stack { yielder, identity: None, .. } => yielder.suspend(),
                Engine::Thread(baton) => baton.suspend(),
            }
        }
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
                call(closure, Running(self.into()));
                self.leave();
            }
        }
    }

    /// Switches to the carrier, and returns when it comes back.
    ///
    /// # Safety
    ///
    /// The caller must own the carrier, and gives that up meanwhile (rule 1).
    #[inline(always)]
    unsafe fn enter(&self) {
        match &self.engine {
            Engine::Thread(baton) => baton.resume(),
            Engine::Stack { stack, .. } => at_home(
                #[inline(always)]
                || {
                    let active = activate(self);
                    // SAFETY: passed on to the caller, and by rule 4 the address is still right.
                    unsafe {
                        stack.resume();
                        (*active).set(self.resumer.get());
                    }
                },
            ),
        }
    }
}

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
    match head.idle.get() {
        true => Step::Returned(Carrier(pointer), head.note.get()),
        false => Step::Suspended(Suspended(pointer), head.note.get()),
    }
}

/// Unwinding out of `body` would end the loop, and leave its owners with a dead carrier.
#[inline]
fn or_abort<T>(body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_or_else(|_| std::process::abort())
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
            Kind::Identity | Kind::Shared if switches => Carrier::on_stack(spec),
            _ => Carrier::on_thread(spec),
        }?;
        // SAFETY: `end` removes it.
        unsafe { registry::insert(carrier.head()) };
        Ok(carrier)
    }

    fn on_stack(spec: Spec) -> Result<Carrier, CarrierError> {
        let stack = Stack::new(spec)?;
        let usable = stack.usable();
        let identity = (spec.kind == Kind::Identity).then(|| Identity::new(usable.clone()));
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
        Baton::start(spec, move |baton, usable| {
            let top = usable.end.next_multiple_of(*PAGE);
            let head = Head::new(Engine::Thread(baton.clone()), spec, usable.start..top);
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
        // only until it has returned, and a thread has a baton of its own to hold.
        unsafe {
            match ptr::read(&self.head().engine) {
                Engine::Thread(baton) => Remains::Thread(baton.dismiss()),
                Engine::Stack { stack, identity, .. } => {
                    at_home(|| stack.resume());
                    Remains::Stack(stack, identity)
                }
            }
        }
    }

    #[inline]
    fn head(&self) -> &Head {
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
        unsafe fn call<F: FnOnce(Running) -> Note>(body: *mut (), running: Running) -> Note {
            // SAFETY: passed on to the caller.
            let body = unsafe { body.cast::<F>().read() };
            or_abort(|| body(running))
        }

        let mut body = ManuallyDrop::new(body);
        self.head().entry.set(Some(((&raw mut body).cast(), call::<F>)));
        // SAFETY: `self` owned the carrier, which takes `body` before it can switch back.
        unsafe { step(self.0) }
    }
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

    /// How many bytes its frames reach below its head. It is only a hint.
    #[inline]
    pub(crate) fn depth(&self) -> u32 {
        self.0.addr().get().wrapping_sub(self.head().registers.get().sp) as u32
    }

    /// Calls `visitor` on top of the suspended frames, which stay as they are (rule 5). It must not
    /// suspend, and a panic out of it aborts.
    pub(super) fn visit(&mut self, mut visitor: &mut (dyn FnMut() + Send)) {
        /// # Safety
        ///
        /// `visitor` must point to such a reference, which nothing else uses meanwhile.
        unsafe fn call(visitor: *mut (), _: Running) -> Note {
            // SAFETY: passed on to the caller.
            let visitor = unsafe { &mut *visitor.cast::<&mut (dyn FnMut() + Send)>() };
            or_abort(|| critical::section(visitor));
            ptr::null()
        }
        self.head().entry.set(Some(((&raw mut visitor).cast(), call)));
        // SAFETY: `self` owns the carrier, which comes back still suspended.
        unsafe { self.head().enter() };
    }

    /// Has the call of [`Running::suspend`] return `greeting`.
    #[inline(always)]
    pub(crate) fn resume(self, greeting: Note) -> Step {
        self.head().greeting.set(greeting);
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

    /// Whether its thread-locals are those of whichever thread has resumed it.
    #[inline]
    pub(crate) fn shares_thread_locals(self) -> bool {
        self.head().spec.kind == Kind::Shared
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
        let (head, modes) = (self.head(), FloatModes::reset());
        head.note.set(note);
        head.registers.set(Registers::here());
        // SAFETY: passed on to the caller.
        unsafe {
            head.leave();
            if head.entry.get().is_some() {
                head.receive_visitors();
            }
        }
        head.registers.set(Registers::default());
        modes.restore();
        head.greeting.get()
    }
}
