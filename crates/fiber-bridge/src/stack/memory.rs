//! One stack's mapping and guard.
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
//! stacks merge into a single mapping.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use parking_lot::Mutex;

use super::ledger::Ledger;
use super::pages::{self, PAGE, advise};
use super::switch::{self, Head};
use super::{StackError, pool, roster};

const MADV_GUARD_INSTALL: c_int = 102;
const MADV_GUARD_REMOVE: c_int = 103;
/// `generator` fills its lowest eight words with this, and takes their loss for an overflow.
const MARKER: [usize; 8] = [0xDEAD_BEEF; 8];
/// `fork` accounts for each mapping whole and refuses one that is too large, so a plain guard page
/// is left between merged stacks this often.
const MAX_MERGED_BYTES: usize = 248 << 20;
/// Stacks that a thread makes ahead when it has had to wait for the lock.
const SPARES: usize = 15;

/// Stacks merge only if they are made one at a time, so this lock covers the whole process.
static MAKER: Mutex<Maker> = Mutex::new(Maker { ledger: Ledger::new(), merged_bytes: 0 });

struct Maker {
    ledger: Ledger,
    merged_bytes: usize,
}

/// A stack on which nothing has run yet.
struct Mapped {
    generator: *mut usize,
    layout: Layout,
}

impl Maker {
    fn map(&mut self, spec: Spec, rationed: bool) -> Result<Mapped, StackError> {
        let bytes = spec.size + 2 * *PAGE;
        if rationed {
            self.ledger.admit(bytes)?;
        }
        super::overflow::note_previous();
        let generator = switch::allocate(spec.size + *PAGE)
            .ok_or(StackError::AddressSpace { size: spec.size })?;
        let top = generator.addr().next_multiple_of(*PAGE);
        let mut layout = Layout { top, spec, guard: Guard::Page };
        self.merged_bytes += bytes;
        if self.merged_bytes < MAX_MERGED_BYTES {
            layout.guard = merge(&layout);
        }
        if layout.guard == Guard::Page {
            self.merged_bytes = 0;
        }
        Ok(Mapped { generator, layout })
    }
}

/// What kind of stack a job wants. Stacks of equal specs are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(super) size: usize,
    guard_required: bool,
}

impl Spec {
    pub(crate) const DEFAULT: Spec = Spec { size: 1 << 20, guard_required: true };
    pub(super) const SMALL: Spec = Spec { size: 64 << 10, guard_required: true };
    const MIN_SIZE: usize = 16 << 10;
    const MAX_SIZE: usize = 1 << 30;

    /// This spec with `size` usable bytes, rounded up to whole pages.
    pub(crate) fn with_size(self, size: usize) -> io::Result<Spec> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is valid for writing.
        unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
        // `generator` refuses a mapping larger than the hard limit on the main thread's stack.
        let hard = usize::try_from(limit.rlim_max).unwrap_or(usize::MAX).saturating_sub(3 * *PAGE);
        let (min, max) = (Self::MIN_SIZE, Self::MAX_SIZE.min(hard));
        if !(min..=max).contains(&size) {
            let cause = if size > hard { ", which `ulimit -Hs` sets" } else { "" };
            let message = format!("stack_size is {size} bytes; it must be {min} to {max}{cause}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Spec { size: size.next_multiple_of(*PAGE), ..self })
    }

    /// This spec with no guard at all on kernels that have no guard regions.
    ///
    /// # Safety
    ///
    /// Nothing that runs on such a stack may overflow it.
    pub(crate) unsafe fn with_optional_guard(self) -> Spec {
        Spec { guard_required: false, ..self }
    }

    pub(crate) fn size(self) -> usize {
        self.size
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    /// `generator`'s own inaccessible page.
    Page,
    /// A guard region over the guard and marker pages.
    Region,
    None,
}

/// Where a stack lies and how it is guarded.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) top: usize,
    pub(super) spec: Spec,
    guard: Guard,
}

impl Layout {
    /// The addresses that frames may use.
    pub(super) fn usable(&self) -> Range<usize> {
        self.top - self.spec.size..self.top
    }

    /// The guard and marker pages.
    pub(super) fn below(&self) -> Range<usize> {
        self.usable().start - 2 * *PAGE..self.usable().start
    }

    pub(super) fn spec(&self) -> Spec {
        self.spec
    }
}

/// An idle stack. It has no destructor: it is pooled, or ended by [`Memory::release`].
pub(super) struct Memory(NonNull<Head>);

// SAFETY: rule 2.
unsafe impl Send for Memory {}

impl Memory {
    /// Makes a stack. If other threads are making them too, it also makes a few for the pool,
    /// because handing the lock over for each costs more than the stack.
    #[cold]
    pub(super) fn new(spec: Spec) -> Result<Memory, StackError> {
        super::unwinding::set_aside(|| {
            let (mut maker, spares) =
                MAKER.try_lock().map_or_else(|| (MAKER.lock(), SPARES), |maker| (maker, 0));
            let wanted = maker.map(spec, true)?;
            let spares: Vec<_> = (0..spares).map_while(|_| maker.map(spec, true).ok()).collect();
            drop(maker);
            spares.into_iter().map(Memory::boot).for_each(pool::give_back);
            Ok(Memory::boot(wanted))
        })
    }

    /// Makes a stack that may dip into what the ledger keeps in reserve.
    pub(super) fn unrationed(spec: Spec) -> Result<Memory, StackError> {
        let mapped = MAKER.lock().map(spec, false)?;
        Ok(Memory::boot(mapped))
    }

    fn boot(Mapped { generator, layout }: Mapped) -> Memory {
        if layout.guard != Guard::Region {
            let marker = layout.usable().start - *PAGE;
            // SAFETY: nothing reads the marker until `unmap` has written it again.
            unsafe { advise(marker..marker + *PAGE, libc::MADV_DONTNEED) };
        }
        super::overflow::install();
        // SAFETY: the generator is fresh from `allocate`, and `layout` describes it. `unmap`
        // strikes the stack off.
        unsafe {
            let head = switch::boot(generator, layout);
            roster::enter(head.as_ref());
            Memory(head)
        }
    }

    /// # Safety
    ///
    /// The stack must be idle, and have no other owner.
    pub(super) unsafe fn from_head(head: NonNull<Head>) -> Memory {
        Memory(head)
    }

    pub(super) fn into_head(self) -> NonNull<Head> {
        self.0
    }

    fn layout(&self) -> Layout {
        // SAFETY: the head lives on this stack, which is mapped for as long as `self` exists.
        unsafe { self.0.as_ref() }.layout
    }

    #[inline]
    pub(super) fn spec(&self) -> Spec {
        self.layout().spec
    }

    /// Orders stacks by address without touching them.
    pub(super) fn address(&self) -> usize {
        self.0.addr().get()
    }

    pub(super) fn lies_just_below(&self, other: &Memory) -> bool {
        self.layout().top == other.layout().below().start
    }

    /// Unmaps a run of neighbouring stacks. If the process cannot afford to split the mapping they
    /// share, it gives back all but their top pages instead, and returns them.
    pub(super) fn release(run: Vec<Memory>) -> Vec<Memory> {
        let (Some(lowest), Some(highest)) = (run.first(), run.last()) else { return run };
        // Next to a hole, it only makes the hole larger.
        let splits = run.iter().any(|memory| memory.layout().guard != Guard::Page)
            && pages::is_mapped(lowest.layout().below().start - *PAGE)
            && pages::is_mapped(highest.layout().top);
        if splits && !MAKER.lock().ledger.admit_split(run.len()) {
            for memory in &run {
                let in_use = memory.address() - switch::IDLE_DEPTH;
                let unused = pages::within(memory.layout().usable().start..in_use);
                // SAFETY: an idle stack has no frames below `in_use`.
                unsafe { advise(unused, libc::MADV_DONTNEED) };
            }
            return run;
        }
        run.into_iter().for_each(Memory::unmap);
        MAKER.lock().ledger.released();
        Vec::new()
    }

    fn unmap(self) {
        let layout = self.layout();
        let marker = layout.usable().start - *PAGE;
        // SAFETY: the stack is idle and ours. The marker page is writable once its guard is gone.
        unsafe {
            if layout.guard == Guard::Region && !advise(marker..marker + *PAGE, MADV_GUARD_REMOVE) {
                return;
            }
            self.0.as_ptr().with_addr(marker).cast::<[usize; 8]>().write(MARKER);
            roster::strike_off(self.0.as_ref());
            switch::destroy(self.0);
        }
    }
}

/// Replaces a new stack's guard page by something that lets it merge with its neighbours.
fn merge(layout: &Layout) -> Guard {
    let guard_page = layout.below().start as *mut libc::c_void;
    // SAFETY: these pages belong to a stack that nothing has run on, and they end up guarded again
    // unless the spec waives that.
    unsafe {
        if libc::mprotect(guard_page, *PAGE, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            Guard::Page
        } else if advise(layout.below(), MADV_GUARD_INSTALL) {
            Guard::Region
        } else if !layout.spec.guard_required {
            Guard::None
        } else {
            let restored = libc::mprotect(guard_page, *PAGE, libc::PROT_NONE) == 0;
            assert!(restored, "cannot guard a stack: {}", io::Error::last_os_error());
            Guard::Page
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn layout_is_as_assumed() {
        let spec = Spec::SMALL;
        // Held so that no other test merges or unmaps the neighbours meanwhile.
        let _maker = MAKER.lock();
        let generator = switch::allocate(spec.size + *PAGE).unwrap();
        let top = generator.addr().next_multiple_of(*PAGE);
        let below = Layout { top, spec, guard: Guard::Page }.below();

        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let guard_end = format!("-{:x} ---p", below.start + *PAGE);
        assert!(maps.contains(&guard_end), "no guard page ends at {guard_end}:\n{maps}");

        let mut words = [0; size_of_val(&MARKER)];
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut words, (below.start + *PAGE) as u64).unwrap();
        assert_eq!(words, *MARKER.map(usize::to_ne_bytes).as_flattened());
    }

    #[test]
    fn a_released_stack_is_unmapped() {
        let memory = Memory::new(Spec::SMALL).unwrap();
        assert!(memory.layout().usable().contains(&memory.address()));
        assert!(Memory::release(vec![memory]).is_empty());
    }
}
