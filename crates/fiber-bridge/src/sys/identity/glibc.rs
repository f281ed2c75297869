//! How this glibc lays a thread out, as far as identities need to know.
//!
//! ```text
//!           low                            thread pointer                            high
//!  x86-64            | static thread-locals | descriptor (`struct pthread`) |
//!  aarch64  | descriptor (`struct pthread`) | two words | static thread-locals |
//! ```
//!
//! Sizes and offsets come from the symbols that glibc exports for debuggers and sanitizers. What a
//! new descriptor holds is copied from a real thread that has just started, so nothing here
//! depends on the fields that it does not name.
//!
//! glibc keeps every descriptor on a list. `dlopen` walks it to set up a new library's
//! initial-exec thread-locals, so identities must be on it, but its lock is not exported. Two real
//! threads that have exited and are never joined therefore serve as *anchors*. They are neighbours
//! on the list, and glibc adds only at its front, so the links between them are ours alone to write.

use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::time::Duration;
use std::{io, mem, ptr, slice, thread};

use super::pointer::{LOCALS_ARE_ABOVE, ThreadPointer, thread_pointer};
use crate::sys::thread::{Joinable, NewStack};
use crate::sys::{cpu, memory};

const WORD: usize = size_of::<usize>();
/// Room for an anchor's frames, and for a signal that may arrive meanwhile. On aarch64, glibc
/// starts no thread on less.
const ANCHOR_STACK: usize = 128 << 10;
/// What an anchor's memory is filled with, to see how much of it glibc writes.
const UNTOUCHED: u8 = 0xa5;
/// The stack on which an identity's destructors run, which is that of a std thread.
pub(super) const ENDING_STACK: usize = 2 << 20;
/// The size of the kernel's `struct rseq`, and what its `cpu_id` holds if it is not registered.
const RSEQ_SIZE: usize = 32;
const RSEQ_UNREGISTERED: i32 = -2;

/// One link of glibc's list of threads.
#[repr(C)]
struct Link {
    next: AtomicPtr<Link>,
    previous: AtomicPtr<Link>,
}

pub(super) struct Glibc {
    /// The bytes below the thread pointer, and from it on.
    pub(super) below: usize,
    pub(super) above: usize,
    pub(super) alignment: usize,
    /// How many of the lowest bytes a new thread leaves untouched. They are for the thread-locals of
    /// libraries that are yet to be loaded.
    pub(super) reserve: usize,
    descriptor_size: usize,
    /// Each offset is from the thread pointer.
    descriptor_offset: isize,
    tid_offset: isize,
    link_offset: isize,
    rseq_offset: Option<isize>,
    /// Where the thread-local that points at a thread's resolver state lies.
    resolver_pointer_offset: isize,
    allocate_tls: unsafe extern "C" fn(ThreadPointer) -> *mut c_void,
    deallocate_tls: unsafe extern "C" fn(ThreadPointer, bool),
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub(super) call_tls_destructors: unsafe extern "C" fn(),
    template: Template,
    /// The first anchor's link. Identities follow it.
    anchor: *const Link,
}

// SAFETY: the anchor lasts for ever, and is reached through atomics.
unsafe impl Send for Glibc {}
// SAFETY: as above.
unsafe impl Sync for Glibc {}

/// A descriptor as it is when its thread starts.
#[derive(Default)]
struct Template {
    words: Vec<usize>,
    /// Where it lay, and where its resolver state did.
    address: usize,
    resolver: usize,
}

/// The address of one of libc's symbols. For a thread-local, it is this thread's.
fn find<T>(name: &CStr) -> Result<*const T, &'static str> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null())
        .then_some(address.cast_const().cast())
        .ok_or("it needs glibc 2.34 or later")
}

/// # Safety
///
/// `F` must be the type of a pointer to that function.
unsafe fn function<F>(name: &CStr) -> Result<F, &'static str> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { mem::transmute_copy(&find::<c_void>(name)?) })
}

impl Glibc {
    pub(super) fn discover() -> Result<Glibc, &'static str> {
        // A field is described by its width, its count and its offset.
        // SAFETY: each of these symbols is three such numbers.
        let offset = |name| Ok::<_, &str>(unsafe { (*find::<[u32; 3]>(name)?)[2] } as isize);
        let (mut size, mut alignment) = (0, 0);
        // SAFETY: these are the types of the symbols, in every glibc that exports them all.
        let mut glibc = unsafe {
            let descriptor_size = *find::<u32>(c"_thread_db_sizeof_pthread")? as usize;
            type StaticInfo = unsafe extern "C" fn(&mut usize, &mut usize);
            function::<StaticInfo>(c"_dl_get_tls_static_info")?(&mut size, &mut alignment);
            // The size counts the descriptor only where that lies above the thread pointer.
            let (below, above, descriptor_offset) = match LOCALS_ARE_ABOVE {
                true => (descriptor_size, size, -(descriptor_size as isize)),
                false => (size - descriptor_size, descriptor_size, 0),
            };
            Glibc {
                below: below.next_multiple_of(alignment),
                above: above.next_multiple_of(WORD),
                alignment,
                reserve: 0,
                descriptor_size,
                descriptor_offset,
                tid_offset: descriptor_offset + offset(c"_thread_db_pthread_tid")?,
                link_offset: descriptor_offset + offset(c"_thread_db_pthread_list")?,
                rseq_offset: find::<isize>(c"__rseq_offset").ok().map(|offset| *offset),
                resolver_pointer_offset: find::<u8>(c"__resp")?.addr() as isize
                    - thread_pointer().addr() as isize,
                allocate_tls: function(c"_dl_allocate_tls")?,
                deallocate_tls: function(c"_dl_deallocate_tls")?,
                call_tls_destructors: function(c"__call_tls_dtors")?,
                template: Template::default(),
                anchor: ptr::null(),
            }
        };
        glibc.drop_anchors().map_err(|_| "no thread could be started")??;
        Ok(glibc)
    }

    /// Starts threads until two in a row are neighbours, which only another's thread can prevent.
    fn drop_anchors(&mut self) -> io::Result<Result<(), &'static str>> {
        let mut last = self.start_anchor()?;
        for _ in 0..8 {
            self.anchor = self.start_anchor()?;
            // SAFETY: an anchor is never freed.
            if ptr::eq(unsafe { (*self.anchor).next.load(Acquire) }, last) {
                return Ok(Ok(()));
            }
            last = self.anchor;
        }
        Ok(Err("glibc does not list its threads as expected"))
    }

    /// Runs a thread that fills in the template, and returns its link once it has exited.
    fn start_anchor(&mut self) -> io::Result<*const Link> {
        extern "C" fn main(glibc: *mut c_void) -> *mut c_void {
            // SAFETY: the starter lends it until this thread has exited. The descriptor and the
            // thread-local are this thread's own. It calls nothing that would leave a mark on them.
            unsafe {
                let (glibc, own) = (&mut *glibc.cast::<Glibc>(), thread_pointer());
                let descriptor = own.offset(glibc.descriptor_offset);
                let words = slice::from_raw_parts(descriptor.cast(), glibc.template.words.len());
                glibc.template.words.copy_from_slice(words);
                glibc.template.address = descriptor.expose_provenance();
                glibc.template.resolver = *own.offset(glibc.resolver_pointer_offset).cast();
                let is_untouched = |depth: &usize| own.sub(*depth).read_volatile() == UNTOUCHED;
                glibc.reserve = (1..=glibc.below).rev().take_while(is_untouched).count();
            }
            ptr::null_mut()
        }

        let size = ANCHOR_STACK + self.below + self.above + 2 * self.alignment;
        let size = size.next_multiple_of(*memory::PAGE);
        let stack = memory::map(size)?.as_ptr();
        let Glibc { descriptor_offset, tid_offset, .. } = *self;
        self.template.words = vec![0; self.descriptor_size / WORD];
        // SAFETY: the stack is never unmapped, and `self` is left alone until the thread has
        // exited, which is when the kernel clears its id.
        unsafe {
            stack.add(ANCHOR_STACK).write_bytes(UNTOUCHED, size - ANCHOR_STACK);
            let thread = Joinable::spawn(NewStack::At(stack, size), main, (&raw mut *self).cast())?;
            let thread = stack.with_addr(thread.into_raw() as usize).offset(-descriptor_offset);
            while AtomicI32::from_ptr(thread.offset(tid_offset).cast()).load(Acquire) != 0 {
                thread::sleep(Duration::from_micros(20));
            }
            Ok(thread.offset(self.link_offset).cast())
        }
    }

    /// What `pthread_self` returns under this thread pointer.
    pub(super) fn pthread(&self, thread: ThreadPointer) -> libc::pthread_t {
        thread.wrapping_offset(self.descriptor_offset).expose_provenance() as libc::pthread_t
    }

    /// The thread id that a descriptor holds.
    ///
    /// # Safety
    ///
    /// It must be a descriptor.
    #[inline(always)]
    pub(super) unsafe fn tid(&self, thread: ThreadPointer) -> i32 {
        // SAFETY: passed on to the caller.
        unsafe { *thread.offset(self.tid_offset).cast() }
    }

    /// Starts to load the program's and libc's thread-locals, and the fields that libc's calls read.
    #[inline]
    pub(super) fn prefetch(&self, thread: usize) {
        const LOCALS: usize = 768;
        cpu::prefetch(if LOCALS_ARE_ABOVE { thread } else { thread - LOCALS }, LOCALS + WORD);
        cpu::prefetch(thread.wrapping_add_signed(self.tid_offset), 128);
    }

    /// Makes a thread's descriptor and thread-locals, and puts it on glibc's list. If this fails,
    /// it is on the list all the same.
    ///
    /// # Safety
    ///
    /// The memory around `thread` must be the caller's, and aligned. Calls of this and of
    /// [`unlist`](Self::unlist) must not overlap.
    pub(super) unsafe fn create(&self, thread: ThreadPointer, tid: i32) -> io::Result<()> {
        let Template { words, address, resolver } = &self.template;
        let descriptor = thread.wrapping_offset(self.descriptor_offset);
        let relocate = |word: usize| match word.wrapping_sub(*address) {
            offset if offset < self.descriptor_size => descriptor.expose_provenance() + offset,
            _ => word,
        };
        // SAFETY: all writes but the links' lie in the caller's memory. The links that change lie
        // between the anchors, and glibc sees the new one only once it is complete.
        unsafe {
            for (index, &word) in words.iter().enumerate() {
                descriptor.cast::<usize>().add(index).write(relocate(word));
            }
            thread.offset(self.tid_offset).cast::<i32>().write(tid);
            // Only a kernel thread has a restartable sequence, so `sched_getcpu` has to ask.
            if let Some(rseq) = self.rseq_offset.map(|offset| thread.offset(offset)) {
                rseq.write_bytes(0, RSEQ_SIZE);
                rseq.cast::<i32>().add(1).write(RSEQ_UNREGISTERED);
            }

            // Listed first, so that no library is loaded unseen between the two steps.
            let link = thread.offset(self.link_offset).cast::<Link>();
            let next = (*self.anchor).next.load(Acquire);
            link.write(Link { next: next.into(), previous: self.anchor.cast_mut().into() });
            (*next).previous.store(link, Release);
            (*self.anchor).next.store(link, Release);

            if (self.allocate_tls)(thread).is_null() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            thread.offset(self.resolver_pointer_offset).cast::<usize>().write(relocate(*resolver));
        }
        Ok(())
    }

    /// Takes a descriptor off the list. glibc may go on reading it until [`wait_for_list_readers`].
    ///
    /// # Safety
    ///
    /// It must be from [`create`](Self::create), and calls of the two must not overlap.
    pub(super) unsafe fn unlist(&self, thread: ThreadPointer) {
        // SAFETY: its neighbours are identities or anchors.
        unsafe {
            let link = &*thread.offset(self.link_offset).cast::<Link>();
            let (next, previous) = (link.next.load(Acquire), link.previous.load(Acquire));
            (*previous).next.store(next, Release);
            (*next).previous.store(previous, Release);
        }
    }

    /// Frees the thread-locals that lie outside the static block.
    ///
    /// # Safety
    ///
    /// Nothing may use the descriptor any more.
    pub(super) unsafe fn destroy(&self, thread: ThreadPointer) {
        // SAFETY: passed on to the caller.
        unsafe { (self.deallocate_tls)(thread, false) }
    }
}

/// Returns once every walk of glibc's list that had begun has ended. Walks hold the list's lock,
/// which is taken to start a thread, also if the kernel then refuses it.
pub(super) fn wait_for_list_readers() {
    extern "C" fn main(_: *mut c_void) -> *mut c_void {
        ptr::null_mut()
    }
    // SAFETY: the thread does nothing.
    let thread = unsafe { Joinable::spawn(NewStack::OfSize(ENDING_STACK), main, ptr::null_mut()) };
    let _detached_if_slow = thread.map(|thread| thread.join_within(Duration::from_secs(1)));
}
