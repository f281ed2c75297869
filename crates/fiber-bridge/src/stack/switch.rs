//! Switching to a stack and back.
//!
//! Each stack runs one generator for life: a loop that waits for a closure, runs it, and waits
//! again. Starting a closure on a pooled stack therefore costs no more than resuming one.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::{iter, panic};

use generator::{Gn, LocalGenerator, Scope};

use super::inspect::Registers;
use super::memory::{Layout, Memory};
use super::{Stack, Step, unwinding};

/// A word that a stack hands to the code that resumed it.
pub(crate) type Note = *const ();

/// More than the frames of an idle stack take up below its head.
pub(super) const IDLE_DEPTH: usize = 1024;

type Generator = LocalGenerator<'static, (), ()>;

/// A closure that lies on the starting stack, and the function that takes and calls it.
type Entry = (*mut (), unsafe fn(*mut ()) -> Note);

/// What both sides of a switch share. It lives in the outermost frame of its own stack.
pub(super) struct Head {
    generator: *mut usize,
    scope: UnsafeCell<Scope<'static, 'static, (), ()>>,
    entry: Cell<Option<Entry>>,
    /// What `ACTIVE` was before this stack was last switched to.
    resumer: Cell<*const Head>,
    pub(super) note: Cell<Note>,
    pub(super) idle: Cell<bool>,
    pub(super) registers: Cell<Registers>,
    /// The depth in bytes that pages which have been given back had reached.
    pub(super) trimmed_peak: Cell<usize>,
    /// Its index in the roster.
    pub(super) place: AtomicUsize,
    pub(super) layout: Layout,
}

/// What `boot` and the new stack tell each other.
struct Boot {
    generator: *mut usize,
    layout: Layout,
    head: Cell<Option<NonNull<Head>>>,
}

thread_local! {
    static ACTIVE: Cell<*const Head> = const { Cell::new(ptr::null()) };
    static BOOT: Cell<*const Boot> = const { Cell::new(ptr::null()) };
}

/// The layout of the running stack, if `address` is in its guard. That stack may be the active
/// one's resumer, which makes the calls of a switch after it has set `ACTIVE`.
#[inline(never)]
pub(super) fn guarded_at(address: usize) -> Option<Layout> {
    // SAFETY: rule 4; a running stack is mapped, and so is the one that waits for it.
    let follow = |head: *const Head| unsafe { head.as_ref() };
    let heads = iter::successors(follow(ACTIVE.get()), |head| follow(head.resumer.get()));
    heads.map(|head| head.layout).find(|layout| layout.below().contains(&address))
}

/// Maps a stack of `bytes` and returns its generator, which lies in the top page.
pub(super) fn allocate(bytes: usize) -> Option<*mut usize> {
    let words = bytes / size_of::<usize>();
    panic::catch_unwind(|| Gn::<()>::new_scoped_opt_local(words, serve).into_raw()).ok()
}

/// Runs a new stack up to the start of its loop.
///
/// # Safety
///
/// `generator` must be fresh from [`allocate`], and `layout` must describe it.
pub(super) unsafe fn boot(generator: *mut usize, layout: Layout) -> NonNull<Head> {
    let boot = Boot { generator, layout, head: Cell::new(None) };
    BOOT.set(&boot);
    // SAFETY: the pointer came from `into_raw` of this type, and this handle is not dropped.
    ManuallyDrop::new(unsafe { Generator::from_raw(generator) }).resume();
    boot.head.get().expect("a new stack reports its head")
}

/// Ends an idle stack's loop and unmaps it.
///
/// # Safety
///
/// The caller must own the stack, and its marker must be in place.
pub(super) unsafe fn destroy(head: NonNull<Head>) {
    // SAFETY: the pointer came from `into_raw` of this type, and this is its last use.
    let mut generator = unsafe { Generator::from_raw(head.as_ref().generator) };
    generator.resume();
}

/// The life of a stack.
fn serve(scope: Scope<'_, '_, (), ()>) {
    let head = {
        // SAFETY: `boot` set the pointer just before this first resume, and is waiting for it.
        let boot = unsafe { &*BOOT.get() };
        // SAFETY: only lifetimes change, and the scope stays in this frame.
        let scope = unsafe { std::mem::transmute::<Scope<(), ()>, Scope<(), ()>>(scope) };
        Head {
            generator: boot.generator,
            scope: UnsafeCell::new(scope),
            entry: Cell::new(None),
            resumer: Cell::new(ptr::null()),
            note: Cell::new(ptr::null()),
            idle: Cell::new(true),
            registers: Cell::default(),
            trimmed_peak: Cell::new(0),
            place: AtomicUsize::new(0),
            layout: boot.layout,
        }
    };
    // SAFETY: as above.
    unsafe { (*BOOT.get()).head.set(Some(NonNull::from(&head))) };
    loop {
        head.idle.set(true);
        // SAFETY: this is the running stack.
        unsafe { head.leave() };
        let Some((closure, call)) = head.entry.take() else { return };
        head.idle.set(false);
        // SAFETY: `start` paired the two, and waits until `call` has taken the closure.
        head.note.set(unsafe { call(closure) });
    }
}

impl Head {
    /// Switches to the code that resumed this stack.
    ///
    /// # Safety
    ///
    /// The caller must be running on this stack.
    #[inline(always)]
    unsafe fn leave(&self) {
        // SAFETY: only code on this stack uses the scope, and it leaves through one call at a time.
        unsafe { (*self.scope.get()).yield_with(()) }
    }

    /// Calls each visitor's closure and goes back to it, until the stack is resumed for good.
    ///
    /// # Safety
    ///
    /// The caller must be running on this stack.
    #[cold]
    #[inline(never)]
    unsafe fn receive_visitors(&self) {
        // A function of its own, because each visit may be on another thread (rule 4).
        #[inline(never)]
        unsafe fn receive(head: &Head, (closure, call): Entry) {
            // SAFETY: `visit` paired the two and waits, and this is the running stack.
            unsafe {
                call(closure);
                head.leave();
            }
        }
        while let Some(entry) = self.entry.take() {
            // SAFETY: passed on to the caller.
            unsafe { receive(self, entry) }
        }
    }
}

/// Switches to a stack, and returns when it comes back.
///
/// # Safety
///
/// The caller gives up its ownership of the stack (rule 1).
#[inline(always)]
unsafe fn enter(pointer: NonNull<Head>) -> (bool, Note) {
    // SAFETY: the stack is mapped until its owner destroys it.
    let head = unsafe { pointer.as_ref() };
    let active = activate(head);
    // SAFETY: the pointer came from `into_raw` of this type, and this handle is not dropped.
    ManuallyDrop::new(unsafe { Generator::from_raw(head.generator) }).resume();
    // SAFETY: a stack comes back to its resumer on the thread that resumed it.
    unsafe { (*active).set(head.resumer.get()) };
    (head.idle.get(), head.note.get())
}

/// Sets `ACTIVE`, and returns its address. It writes, so that no two calls are merged.
#[inline(never)]
fn activate(head: &Head) -> *const Cell<*const Head> {
    ACTIVE.with(|active| {
        head.resumer.set(active.get());
        active.set(head);
        ptr::from_ref(active)
    })
}

/// [`enter`], with the stack's next owner made from its answer.
///
/// # Safety
///
/// As for [`enter`].
#[inline(always)]
unsafe fn step(head: NonNull<Head>) -> Step {
    // SAFETY: the caller's ownership passes to whichever value is made here.
    unsafe {
        match enter(head) {
            (true, note) => Step::Returned(Stack(Some(Memory::from_head(head))), note),
            (false, note) => Step::Suspended(Suspended(head), note),
        }
    }
}

#[inline]
pub(super) fn start<F: FnOnce() -> Note + 'static>(memory: Memory, body: F) -> Step {
    /// # Safety
    ///
    /// `body` must point to an `F` that nothing else will use or drop.
    unsafe fn call<F: FnOnce() -> Note>(body: *mut ()) -> Note {
        // SAFETY: passed on to the caller.
        or_abort(unsafe { body.cast::<F>().read() })
    }

    let mut body = ManuallyDrop::new(body);
    let head = memory.into_head();
    // SAFETY: `memory` owned the stack, which takes `body` before it can switch back.
    unsafe {
        head.as_ref().entry.set(Some(((&raw mut body).cast(), call::<F>)));
        step(head)
    }
}

/// Unwinding out of `body` would end the generator, and leave its owners with a dead stack.
#[inline]
fn or_abort<T>(body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_or_else(|_| std::process::abort())
}

/// A stack that holds frames. Dropping it leaks it (rule 3).
pub(crate) struct Suspended(NonNull<Head>);

impl Suspended {
    /// # Safety
    ///
    /// The stack must be suspended, and have no other owner.
    #[inline]
    pub(super) unsafe fn from_head(head: NonNull<Head>) -> Suspended {
        Suspended(head)
    }

    #[inline]
    pub(super) fn into_head(self) -> NonNull<Head> {
        self.0
    }

    pub(super) fn head(&self) -> &Head {
        // SAFETY: rule 3.
        unsafe { self.0.as_ref() }
    }

    /// How many bytes its frames reach below its head.
    #[inline]
    pub(crate) fn depth(&self) -> u32 {
        (self.0.addr().get() - self.head().registers.get().sp) as u32
    }

    /// Calls `visitor` on top of the suspended frames, which stay as they are (rule 6). It must not
    /// suspend, and a panic out of it aborts.
    pub(super) fn visit(&mut self, mut visitor: &mut dyn FnMut()) {
        /// # Safety
        ///
        /// `visitor` must point to a `&mut dyn FnMut()` that nothing else uses meanwhile.
        unsafe fn call(visitor: *mut ()) -> Note {
            // SAFETY: passed on to the caller.
            or_abort(unsafe { &mut *visitor.cast::<&mut dyn FnMut()>() });
            ptr::null()
        }
        self.head().entry.set(Some(((&raw mut visitor).cast(), call)));
        // SAFETY: `self` owns the stack, which comes back still suspended.
        unsafe { enter(self.0) };
    }

    /// Continues from the call to [`Running::suspend`].
    #[inline(always)]
    pub(crate) fn resume(self) -> Step {
        let _panic = unwinding::SetAside::new();
        self.resume_as_is()
    }

    #[inline(always)]
    pub(super) fn resume_as_is(self) -> Step {
        // SAFETY: `self` owned the stack.
        unsafe { step(self.0) }
    }
}

/// The stack that some code is running on. It stays right if that code moves to another thread.
#[derive(Clone, Copy)]
pub(crate) struct Running(NonNull<Head>);

impl Running {
    /// Finds the caller's stack, and tells the debugger that `label` is what runs on it.
    ///
    /// # Safety
    ///
    /// The caller must be under [`Stack::run`], and not use the result after that has returned.
    #[inline(never)]
    pub(crate) unsafe fn claim(label: Note) -> Running {
        // SAFETY: rule 4; a running stack is mapped.
        let head = unsafe { &*ACTIVE.get() };
        head.note.set(label);
        Running(head.into())
    }

    /// Suspends the stack, and returns when it is resumed.
    ///
    /// This is inlined into the wait, because the processor mispredicts each return that follows
    /// a switch.
    ///
    /// # Panics
    ///
    /// If the caller is not directly on this stack.
    #[inline(always)]
    pub(crate) fn suspend(self, note: Note) {
        let _panic = unwinding::SetAside::new();
        self.suspend_as_is(note);
    }

    #[inline(always)]
    pub(super) fn suspend_as_is(self, note: Note) {
        let (head, here) = self.check();
        head.note.set(note);
        head.registers.set(here);
        // SAFETY: `check` has found that this is the running stack.
        unsafe {
            head.leave();
            if head.entry.get().is_some() {
                head.receive_visitors();
            }
        }
        head.registers.set(Registers::default());
    }

    /// Panics now if [`suspend`](Self::suspend) would.
    pub(crate) fn assert_suspendable(self) {
        self.check();
    }

    #[inline(always)]
    fn check(&self) -> (&Head, Registers) {
        // SAFETY: by the terms of `claim`, the stack holds frames, and so is mapped.
        let (head, here) = (unsafe { self.0.as_ref() }, Registers::here());
        let is_ours = head.layout.usable().contains(&here.sp);
        assert!(is_ours, "cannot wait on a stack that another library has switched to");
        (head, here)
    }
}

/// Calls `f` with the head of the stack that `sp` is on, if that is one of ours.
#[inline(never)]
pub(super) fn with_running<R>(sp: usize, f: impl FnOnce(&Head) -> R) -> Option<R> {
    // SAFETY: rule 4; a running stack is mapped.
    unsafe { ACTIVE.get().as_ref() }.filter(|head| head.layout.usable().contains(&sp)).map(f)
}
