//! Switching to a stack and back.
//!
//! Each stack runs one generator for life: a loop that waits for a closure, runs it, and waits
//! again. Starting a closure on a pooled stack therefore costs no more than resuming one.

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::panic;
use std::ptr::{self, NonNull};

use generator::{Gn, LocalGenerator, Scope};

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
    note: Cell<Note>,
    idle: Cell<bool>,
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

/// The layout of the stack that this thread last switched to, if it is still there.
#[inline(never)]
pub(super) fn active_layout() -> Option<Layout> {
    // SAFETY: rule 4; a running stack is mapped.
    unsafe { ACTIVE.get().as_ref() }.map(|head| head.layout)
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
            note: Cell::new(ptr::null()),
            idle: Cell::new(true),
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
    #[inline]
    unsafe fn leave(&self) {
        // SAFETY: only code on this stack uses the scope, and it leaves through one call at a time.
        unsafe { (*self.scope.get()).yield_with(()) }
    }
}

/// Switches to a stack, and returns when it comes back.
///
/// # Safety
///
/// The caller gives up its ownership of the stack (rule 1).
#[inline(never)]
unsafe fn enter(pointer: NonNull<Head>) -> (bool, Note) {
    // SAFETY: the stack is mapped until its owner destroys it.
    let head = unsafe { pointer.as_ref() };
    let outer = ACTIVE.replace(head);
    // SAFETY: the pointer came from `into_raw` of this type, and this handle is not dropped.
    ManuallyDrop::new(unsafe { Generator::from_raw(head.generator) }).resume();
    set_active(outer);
    (head.idle.get(), head.note.get())
}

#[inline(never)]
fn set_active(head: *const Head) {
    ACTIVE.set(head);
}

/// [`enter`], with the stack's next owner made from its answer.
///
/// # Safety
///
/// As for [`enter`].
#[inline]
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
        let body = unsafe { body.cast::<F>().read() };
        // Unwinding further would end the generator, and leave its owners with a dead stack.
        panic::catch_unwind(panic::AssertUnwindSafe(body)).unwrap_or_else(|_| std::process::abort())
    }

    let mut body = ManuallyDrop::new(body);
    let head = memory.into_head();
    // SAFETY: `memory` owned the stack, which takes `body` before it can switch back.
    unsafe {
        head.as_ref().entry.set(Some(((&raw mut body).cast(), call::<F>)));
        step(head)
    }
}

/// A stack that holds frames. Dropping it leaks it (rule 3).
pub(crate) struct Suspended(NonNull<Head>);

impl Suspended {
    /// Continues from the call to [`suspend`].
    #[inline]
    pub(crate) fn resume(self) -> Step {
        unwinding::set_aside(|| self.resume_as_is())
    }

    #[inline]
    pub(super) fn resume_as_is(self) -> Step {
        // SAFETY: `self` owned the stack.
        unsafe { step(self.0) }
    }
}

/// Suspends the running stack, and returns when it is resumed.
///
/// # Panics
///
/// If the caller is not directly on one of our stacks.
#[inline]
pub(crate) fn suspend(note: Note) {
    unwinding::set_aside(|| suspend_as_is(note));
}

#[inline(never)]
pub(super) fn suspend_as_is(note: Note) {
    let here = 0_u8;
    // SAFETY: rule 4; a running stack is mapped.
    let head = unsafe { ACTIVE.get().as_ref() }
        .filter(|head| head.layout.usable().contains(&(&raw const here).addr()))
        .expect("cannot wait on a stack that another library has switched to");
    head.note.set(note);
    // SAFETY: a local of this function lies on that stack.
    unsafe { head.leave() }
}
