//! Making, entering and ending an identity.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;
use std::{io, ptr};

use super::glibc::{self, Glibc};
use super::pointer::{ThreadPointer, set_thread_pointer, thread_pointer};
use super::table::Table;
use crate::sys::cpu;
use crate::sys::lock::Mutex;
use crate::sys::thread::{Joinable, NewStack};

/// The thread id of identity zero. The kernel's own ids stay below it, and they are reused, so a
/// recursive lock could not tell an identity that kept one from the next thread to get it.
const FIRST_TID: i32 = (1 << 22) + 1;

struct Shared {
    glibc: Glibc,
    /// Its lock also covers our part of glibc's list.
    table: Mutex<Table>,
}

static SHARED: OnceLock<Shared> = OnceLock::new();

/// What we keep about an identity. It lies just above what glibc keeps, so that a signal handler
/// finds it from the thread pointer alone.
struct Record {
    /// The thread pointer that it was entered from. While it is being ended, that is its own.
    home: Cell<ThreadPointer>,
    /// The descriptor of the thread that is ending it.
    ender: Cell<ThreadPointer>,
}

thread_local! {
    /// The bounds of an identity's stack. They outlast its [`Record`] in the child of a `fork`.
    static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// The stack that this identity was made for, unless it is being ended.
pub(super) fn own_stack() -> Option<Range<usize>> {
    // SAFETY: the thread pointer leads to a descriptor.
    let is_ending =
        unsafe { record_of(thread_pointer()) }.is_some_and(|it| !it.ender.get().is_null());
    STACK.get().filter(|_| !is_ending).map(|(start, end)| start..end)
}

/// Thread-locals and a thread id that any kernel thread can borrow. Dropping it leaks it.
pub(crate) struct Identity {
    thread: ThreadPointer,
    record: *const Record,
}

// SAFETY: nothing in it belongs to a kernel thread while no thread has entered it.
unsafe impl Send for Identity {}

/// Makes identities possible. It is called once.
pub(super) fn set_up() -> Result<(), &'static str> {
    let glibc = Glibc::discover()?;
    let size = glibc.below + glibc.above + size_of::<Record>();
    let table = Mutex::new(Table::new(size, glibc.alignment, glibc.reserve));
    SHARED.get_or_init(|| Shared { glibc, table });
    Ok(())
}

impl Identity {
    /// Makes an identity with fresh thread-locals, which reports `stack` as its own.
    pub(crate) fn new(stack: Range<usize>) -> io::Result<Identity> {
        let Shared { glibc, table } = SHARED.get().ok_or(io::ErrorKind::Unsupported)?;
        let mut table = table.lock();
        let (number, block) = table.allocate()?;
        let (home, ender) = (Cell::new(ptr::null_mut()), Cell::new(ptr::null_mut()));
        // SAFETY: the block is new, with room for these three parts, and the lock is held.
        let identity = unsafe {
            let thread = block.as_ptr().add(glibc.below);
            let record = thread.add(glibc.above).cast::<Record>();
            record.write(Record { home, ender });
            glibc.create(thread, FIRST_TID + number as i32)?;
            Identity { thread, record }
        };
        drop(table);
        // SAFETY: nobody else has the identity yet, and the argument is `LC_GLOBAL_LOCALE`.
        unsafe {
            identity.call(&mut || {
                STACK.set(Some((stack.start, stack.end)));
                // This sets the thread-locals behind `isalpha` and its kin, as a thread's start does.
                libc::uselocale(ptr::without_provenance_mut(usize::MAX));
            })
        };
        Ok(identity)
    }

    /// How many identities there were, at least, when this one was made.
    pub(crate) fn number(&self) -> usize {
        let glibc = &SHARED.get().expect("an identity has been made").glibc;
        // SAFETY: it is a descriptor until `free`.
        (unsafe { glibc.tid(self.thread) } - FIRST_TID) as usize
    }

    /// What [`prefetch`] takes. It is never zero.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.thread.addr()
    }

    /// Takes the identity on.
    ///
    /// # Safety
    ///
    /// No other thread may be in it, and this one must be at home. The calling function must never
    /// be inlined, and must reach no thread-local.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self) {
        // SAFETY: passed on to the caller.
        unsafe {
            (*self.record).home.set(thread_pointer());
            set_thread_pointer(self.thread);
        }
    }

    /// Goes home.
    ///
    /// # Safety
    ///
    /// This thread must have entered it. The calling function is bound as by [`enter`](Self::enter).
    #[inline(always)]
    pub(crate) unsafe fn leave(&self) {
        // SAFETY: passed on to the caller.
        unsafe { set_thread_pointer((*self.record).home.get()) };
    }

    /// Calls `body` in the identity.
    ///
    /// # Safety
    ///
    /// No other thread may be in it, and `body` must not unwind.
    pub(super) unsafe fn call(&self, body: &mut dyn FnMut()) {
        #[inline(never)]
        unsafe fn inside(identity: &Identity, body: &mut dyn FnMut()) {
            // SAFETY: passed on to the caller.
            unsafe {
                identity.enter();
                apart(body);
                identity.leave();
            }
        }
        // SAFETY: passed on to the caller.
        at_home(|| unsafe { inside(self, body) });
    }

    /// Starts a thread that runs the destructors of the thread-locals, and frees what libc keeps
    /// for a thread, such as the cache of `malloc`.
    ///
    /// glibc does all that, by the thread pointer, after a thread's main function has returned. So
    /// this one returns without going home. The rest of the exit goes by the descriptor that the
    /// thread was started with, and the thread is joined like any other.
    ///
    /// # Safety
    ///
    /// No thread may be in the identity, and none may enter it once this has succeeded.
    pub(crate) unsafe fn end(&self) -> io::Result<Joinable> {
        extern "C" fn main(thread: *mut c_void) -> *mut c_void {
            let Some(Shared { glibc, .. }) = SHARED.get() else { return ptr::null_mut() };
            let thread: ThreadPointer = thread.cast();
            // SAFETY: the identity is this thread's from now on. It is its own home, since nothing
            // would clean up what its destructors left in the real one.
            unsafe {
                let record = &*thread.add(glibc.above).cast::<Record>();
                record.home.set(thread);
                record.ender.set(thread_pointer());
                set_thread_pointer(thread);
            }
            ptr::null_mut()
        }
        // SAFETY: passed on to the caller.
        unsafe { Joinable::spawn(NewStack::OfSize(glibc::ENDING_STACK), main, self.thread.cast()) }
    }

    /// Gives the memory of identities back.
    ///
    /// # Safety
    ///
    /// The thread that [`end`](Self::end) started for each must have been joined.
    pub(crate) unsafe fn free(ended: Vec<Identity>) {
        let Some(Shared { glibc, table }) = SHARED.get().filter(|_| !ended.is_empty()) else {
            return;
        };
        let lock = || table.lock();
        let numbers = ended.iter().map(Identity::number).collect();
        // SAFETY: only glibc's list still leads to them, until its walkers have been waited for.
        unsafe {
            let table = lock();
            ended.iter().for_each(|identity| glibc.unlist(identity.thread));
            drop(table);
            glibc::wait_for_list_readers();
            ended.iter().for_each(|identity| glibc.destroy(identity.thread));
            lock().free(numbers);
        }
    }
}

/// The record of the identity at `thread`, unless that is a kernel thread's own. In the child of a
/// `fork`, the identity that forked has become one.
///
/// # Safety
///
/// It must be a descriptor that outlasts the result.
#[inline(always)]
unsafe fn record_of<'a>(thread: ThreadPointer) -> Option<&'a Record> {
    let glibc = &SHARED.get()?.glibc;
    // SAFETY: passed on to the caller, and only identities have such ids.
    unsafe { (glibc.tid(thread) >= FIRST_TID).then(|| &*thread.add(glibc.above).cast()) }
}

/// Starts to load what code in the identity at this [address](Identity::address) is likely to touch.
#[inline]
pub(crate) fn prefetch(address: usize) {
    let Some(Shared { glibc, .. }) = SHARED.get() else { return };
    cpu::prefetch(address + glibc.above, 1);
    glibc.prefetch(address);
}

/// The descriptor that glibc started this kernel thread with.
pub(super) fn kernel_descriptor() -> ThreadPointer {
    let own = thread_pointer();
    // SAFETY: an identity and its home last while a thread is in it.
    unsafe {
        let home = record_of(own).map_or(own, |record| record.home.get());
        record_of(home).map_or(home, |ending| ending.ender.get())
    }
}

/// What `pthread_self` returns in this kernel thread's own identity.
pub(super) fn kernel_pthread() -> Option<libc::pthread_t> {
    Some(SHARED.get()?.glibc.pthread(kernel_descriptor()))
}

/// The [number](Identity::number) that an identity would get if it were made now.
#[cfg(feature = "tracing")]
pub(crate) fn next_number() -> usize {
    SHARED.get().map_or(0, |shared| shared.table.lock().next_number())
}

/// The [number](Identity::number) of the identity that this thread is in.
#[inline]
pub(crate) fn current_number() -> Option<usize> {
    // SAFETY: the thread pointer leads to a descriptor.
    usize::try_from(unsafe { SHARED.get()?.glibc.tid(thread_pointer()) } - FIRST_TID).ok()
}

/// Calls `body` with the thread-locals of the kernel thread itself.
#[inline(always)]
pub(crate) fn at_home<R>(body: impl FnOnce() -> R) -> R {
    // SAFETY: the thread pointer leads to a descriptor.
    match unsafe { record_of(thread_pointer()) } {
        None => body(),
        // SAFETY: this thread has left its home for that identity, so nobody else is there.
        Some(record) => unsafe { call_as(record.home.get(), body) },
    }
}

/// Calls `body` with the thread pointer at `thread`. A panic is carried back across.
///
/// # Safety
///
/// No other thread may be using that descriptor.
#[inline(always)]
pub(super) unsafe fn call_as<R>(thread: ThreadPointer, body: impl FnOnce() -> R) -> R {
    #[inline(never)]
    unsafe fn switched<R>(thread: ThreadPointer, body: impl FnOnce() -> R) -> R {
        let own = thread_pointer();
        // SAFETY: passed on to the caller.
        unsafe {
            set_thread_pointer(thread);
            let result = apart(body);
            set_thread_pointer(own);
            result
        }
    }
    // Each side counts its own panics, so none may unwind from one into the other.
    let caught = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    // SAFETY: passed on to the caller.
    unsafe { switched(thread, caught) }.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Keeps the thread-locals that `body` reaches out of a function that changes the thread pointer.
#[inline(never)]
fn apart<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Destroys the Rust and C++ thread-locals that have been used so far, as a thread's exit does.
///
/// # Safety
///
/// None of them may be borrowed.
#[cfg(feature = "tracing")]
pub(crate) unsafe fn destroy_thread_locals() {
    // SAFETY: passed on to the caller.
    SHARED.get().inspect(|shared| unsafe { (shared.glibc.call_tls_destructors)() });
}
