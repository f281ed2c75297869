//! Guarded stacks, and the switch to one and back. The only importer of `generator`.
//!
//! `generator` maps a stack like this, and `tests::layout_is_as_assumed` holds it to that:
//!
//! ```text
//!  low                                                              high
//!  | guard page | marker page |   frames, growing down   <- | generator |
//! ```
//!
//! Its guard page is a mapping of its own, which limits a process to about 32,000 stacks. Where the
//! kernel has guard regions (Linux 6.13), the guard and marker pages become one, and neighbouring
//! stacks merge into a single mapping. `unmap` takes such mappings apart again.

mod unmap;

use std::cell::UnsafeCell;
use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{panic, thread};

use generator::{Gn, LocalGenerator, Scope};

pub(super) use self::unmap::{release, release_emptied};
use super::CarrierError;
use super::budget::{BUDGET, Budget};
use super::spec::Spec;
use crate::sys::critical;
use crate::sys::fault::{self, Inspector};
use crate::sys::identity::at_home;
use crate::sys::lock::Mutex;
use crate::sys::memory::{self, PAGE};

/// `fork` accounts for each mapping whole and refuses one that is too large, so a plain guard page
/// is left between merged stacks this often.
const MAX_MERGED_BYTES: usize = 248 << 20;
/// Stacks that a thread maps ahead when it has had to wait for the lock.
const SPARES: usize = 15;
/// How long the first carrier waits for `generator` to set itself up.
const SET_UP_LIMIT: Duration = Duration::from_millis(500);

/// How many emptied stacks are looked through for one of the right size.
const SEARCHED: usize = 64;

/// Stacks that are mapped, and belong to no carrier.
static EMPTIED: Mutex<Vec<Stack>> = Mutex::new(Vec::new());

type Generator = LocalGenerator<'static, (), ()>;

/// A mapped stack. It has no destructor: [`release`] ends it.
pub(super) struct Stack {
    /// It lies in the top page.
    generator: *mut usize,
    size: usize,
    guard: Guard,
}

// SAFETY: a generator that is not running holds nothing of any thread's.
unsafe impl Send for Stack {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    /// `generator`'s own inaccessible page.
    Page,
    /// A guard region over the guard and marker pages.
    Region,
    None,
}

/// The way back from a stack to its resumer.
pub(super) struct Yielder(UnsafeCell<Scope<'static, 'static, (), ()>>);

impl Yielder {
    /// # Safety
    ///
    /// The caller must be under [`Stack::start`] of this stack, in the kernel thread's identity.
    #[inline(always)]
    pub(super) unsafe fn suspend(&self) {
        // SAFETY: only code on this stack uses the scope, and it leaves through one call at a time.
        unsafe { (*self.0.get()).yield_with(()) }
    }
}

/// Has `generator` do what it does once for a process, and says whether it has finished. `inspector`
/// is given the faults from then on.
///
/// It replaces the panic hook, which it can do neither from a thread that is panicking nor while
/// the hook runs. So that is left to a thread of its own if one can be had, which is not waited for
/// for long.
pub(super) fn set_up(inspector: Inspector) -> bool {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let set_up = move || {
            let mut first = None;
            let make = || first = Some(Gn::<()>::new_scoped_opt_local(8 << 10, |_| ()));
            fault::intercept(make, inspector);
            first.map(|mut first| first.resume());
            IS_DONE.store(true, Release);
        };
        let (running, ended) = mpsc::channel::<()>();
        match critical::start_thread(thread::Builder::new(), move || (set_up(), drop(running))) {
            Ok(_) if ended.recv_timeout(SET_UP_LIMIT) == Err(RecvTimeoutError::Timeout) => {}
            Ok(thread) => drop(thread.join()),
            Err(_) if thread::panicking() => {}
            Err(_) => at_home(set_up),
        }
    });
    IS_DONE.load(Acquire)
}

/// Whether `generator` would map such a stack. It goes by the limit on the main thread's.
pub(super) fn can_have(spec: Spec) -> bool {
    static LIMIT: LazyLock<usize> = LazyLock::new(memory::main_stack_limit);
    spec.size + 3 * *PAGE <= *LIMIT
}

/// Whether this identity is inside any generator.
pub(super) fn is_in_generator() -> bool {
    generator::is_generator()
}

fn take_emptied(spec: Spec) -> Option<Stack> {
    let fits = |stack: &Stack| {
        stack.size == spec.size && (stack.guard != Guard::None || !spec.guard_required)
    };
    let mut emptied = EMPTIED.lock();
    let from_end = emptied.iter().rev().take(SEARCHED).position(fits)?;
    let index = emptied.len() - 1 - from_end;
    Some(emptied.swap_remove(index))
}

fn keep_emptied(mut stacks: Vec<Stack>) {
    if !stacks.is_empty() {
        EMPTIED.lock().append(&mut stacks);
    }
}

impl Stack {
    /// Finds or maps a stack. If other threads are mapping too, it maps a few more for later,
    /// because handing the lock over for each costs more than the stack.
    pub(super) fn new(spec: Spec) -> Result<Stack, CarrierError> {
        if let Some(stack) = take_emptied(spec) {
            return Ok(stack);
        }
        let (mut budget, spares) =
            BUDGET.try_lock().map_or_else(|| (BUDGET.lock(), SPARES), |budget| (budget, 0));
        let mut stacks = Stack::map_batch(&mut budget, spec, spares)?;
        drop(budget);
        let wanted = stacks.swap_remove(0);
        keep_emptied(stacks);
        Ok(wanted)
    }

    /// Maps one stack, and up to so many `spares`.
    fn map_batch(
        budget: &mut Budget,
        spec: Spec,
        spares: usize,
    ) -> Result<Vec<Stack>, CarrierError> {
        let mut map_finished = || {
            let mut stack = Stack::map(budget, spec)?;
            stack.finish(spec.guard_required);
            Ok(stack)
        };
        let mut stacks = vec![map_finished()?];
        // A guard page is put back at once, while there is sure to be room for its mapping.
        if stacks[0].guard != Guard::Region {
            stacks.extend((0..spares).map_while(|_| map_finished().ok()));
        } else if spares > 0 {
            stacks.extend((0..spares).map_while(|_| Stack::map(budget, spec).ok()));
            // Freed one by one, the markers would take a tenth of a burst's time.
            // SAFETY: nothing reads a marker until `unmap` has written it again.
            unsafe { memory::try_discard_all(stacks[1..].iter().map(Stack::marker_page)) };
            stacks[1..].iter_mut().for_each(|stack| stack.finish(spec.guard_required));
        }
        Ok(stacks)
    }

    /// Maps a stack, and gives up its guard page so that it merges with the next. It is then to be
    /// [finished](Self::finish).
    fn map(budget: &mut Budget, spec: Spec) -> Result<Stack, CarrierError> {
        budget.admit(spec.size, 2)?;
        let mut stack = Stack::allocate(spec.size)?;
        budget.merged_bytes += spec.size + 2 * *PAGE;
        // SAFETY: nothing runs on the stack until it is finished.
        let merge = || unsafe { memory::set_accessible(stack.below().start, true) };
        if budget.merged_bytes < MAX_MERGED_BYTES && merge().is_ok() {
            stack.guard = Guard::None;
        } else {
            budget.merged_bytes = 0;
        }
        Ok(stack)
    }

    fn allocate(size: usize) -> Result<Stack, CarrierError> {
        let words = (size + *PAGE) / size_of::<usize>();
        let generator =
            panic::catch_unwind(|| Gn::<()>::new_scoped_opt_local(words, |_| ()).into_raw());
        let generator = generator.map_err(|_| CarrierError::AddressSpace { size })?;
        Ok(Stack { generator, size, guard: Guard::Page })
    }

    /// Guards a new stack again, unless only a page can and that is not required. Frees its marker.
    fn finish(&mut self, guard_required: bool) {
        // SAFETY: nothing has run on the stack, and nothing reads the marker until `unmap` has written it.
        unsafe {
            if self.guard == Guard::None && memory::install_guard(self.below()) {
                self.guard = Guard::Region;
                return;
            }
            if self.guard == Guard::None && guard_required {
                memory::set_accessible(self.below().start, false).expect("a stack can be guarded");
                self.guard = Guard::Page;
            }
            memory::discard(self.marker_page());
        }
    }

    /// The addresses that frames may use.
    pub(super) fn usable(&self) -> Range<usize> {
        let top = self.generator.addr().next_multiple_of(*PAGE);
        top - self.size..top
    }

    /// The guard and marker pages.
    fn below(&self) -> Range<usize> {
        self.usable().start - 2 * *PAGE..self.usable().start
    }

    fn marker_page(&self) -> Range<usize> {
        self.usable().start - *PAGE..self.usable().start
    }

    #[inline(always)]
    fn handle(&self) -> ManuallyDrop<Generator> {
        // SAFETY: the pointer came from `into_raw` of this type, and this handle is not dropped.
        ManuallyDrop::new(unsafe { Generator::from_raw(self.generator) })
    }

    /// Runs `body` on the stack, until it suspends or returns. It is handed the stack itself.
    ///
    /// # Safety
    ///
    /// As for [`resume`](Self::resume). `body` must not unwind, and must stop using what it
    /// borrows before it first suspends.
    pub(super) unsafe fn start(self, body: impl FnOnce(Stack, Yielder)) {
        // SAFETY: only lifetimes change, for which the caller vouches.
        let mut generator = unsafe {
            mem::transmute::<ManuallyDrop<Generator>, ManuallyDrop<LocalGenerator<'_, (), ()>>>(
                self.handle(),
            )
        };
        generator.scoped_init(move |scope| {
            // SAFETY: only lifetimes change, and the scope is used only under this call.
            let scope = unsafe { mem::transmute::<Scope<(), ()>, Scope<(), ()>>(scope) };
            body(self, Yielder(UnsafeCell::new(scope)));
        });
        generator.resume();
    }

    /// Goes on from [`Yielder::suspend`].
    ///
    /// # Safety
    ///
    /// The caller must own the stack, and be in the kernel thread's own identity.
    #[inline(always)]
    pub(super) unsafe fn resume(&self) {
        self.handle().resume();
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    use super::super::spec::Kind;
    use super::*;

    #[test]
    fn each_stack_of_a_batch_is_guarded_and_whole() {
        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the kernel checks the address.
        let is_readable =
            |address| unsafe { libc::write(writer.as_raw_fd(), address as _, 1) == 1 };
        let spec = Spec { size: 2 << 20, guard_required: true, kind: Kind::Shared };
        let count = 2 * MAX_MERGED_BYTES / spec.size;
        let stacks = Stack::map_batch(&mut BUDGET.lock(), spec, count - 1).unwrap();
        assert_eq!(stacks.len(), count);
        for stack in &stacks {
            assert!(!is_readable(stack.below().start) && is_readable(stack.usable().start));
            // SAFETY: the stack is this test's, and its body returns at once.
            unsafe { stack.resume() };
            assert!(stack.handle().is_done());
        }
        release(stacks);
    }

    #[test]
    fn layout_is_as_assumed() {
        // Held so that no other test merges or unmaps the neighbours meanwhile.
        let _budget = BUDGET.lock();
        let below = Stack::allocate(64 << 10).unwrap().below();

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let guard_end = format!("-{:x} ---p", below.start + *PAGE);
        assert!(maps.contains(&guard_end), "no guard page ends at {guard_end}:\n{maps}");

        let mut words = [0; size_of_val(&unmap::MARKER)];
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut words, (below.start + *PAGE) as u64).unwrap();
        assert_eq!(words, *unmap::MARKER.map(usize::to_ne_bytes).as_flattened());
    }
}
