//! Signal handlers, in which every hooked call passes straight through.
//!
//! A handler may have interrupted anything, so it must not suspend. The kernel is therefore given a
//! *trampoline* in its place, which calls it in a critical section. Each trampoline stands for one
//! handler for ever. So installing one needs no lock, and a trampoline that leaks out, as through
//! a raw system call, can be called or put back like the handler itself.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

use libc::{c_int, c_void, sighandler_t, siginfo_t};

use crate::hook::{hooks, note_bare_handler};
use crate::thread::{Handler, handler};

macro_rules! sixteen_trampolines_from {
    ($($first:literal)*) => {
        [$(sixteen_trampolines_from!($first + 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*]
    };
    ($first:literal + $($offset:literal)*) => {
        [$(trampoline::<{ $first + $offset }>),*]
    };
}

static TRAMPOLINES: [[Handler; 16]; 8] = sixteen_trampolines_from!(0 16 32 48 64 80 96 112);
/// The handler that each trampoline stands for, or zero.
static HANDLERS: [AtomicUsize; 128] = [const { AtomicUsize::new(0) }; _];

/// What `sigset` takes in place of a handler, to block the signal.
const SIG_HOLD: sighandler_t = 2;

hooks! {
    everywhere(real):

    fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
        let new = new.as_ref().map(|new| libc::sigaction { sa_sigaction: wrap(new.sa_sigaction), ..*new });
        let result = real(number, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if result == 0 && !old.is_null() {
            (*old).sa_sigaction = unwrap((*old).sa_sigaction);
        }
        result
    }

    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        unwrap(real(number, wrap(handler)))
    }

    fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        unwrap(real(number, wrap(handler)))
    }

    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        unwrap(real(number, wrap(handler)))
    }

    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t {
        unwrap(real(number, wrap(handler)))
    }

    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t {
        unwrap(real(number, wrap(handler)))
    }
}

/// It owns nothing, since a handler may jump out, throw, or end its thread.
unsafe extern "C-unwind" fn trampoline<const INDEX: usize>(
    number: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
) {
    // SAFETY: this is installed only once its handler is recorded, and in that one's place.
    unsafe {
        let handler = mem::transmute::<usize, Handler>(HANDLERS[INDEX].load(SeqCst));
        handler::deliver(handler, number, info, context);
    }
}

fn pairs() -> impl Iterator<Item = (sighandler_t, &'static AtomicUsize)> {
    TRAMPOLINES.as_flattened().iter().map(|&trampoline| trampoline as usize).zip(&HANDLERS)
}

fn wrap(handler: sighandler_t) -> sighandler_t {
    let handler = unwrap(handler);
    if matches!(handler, libc::SIG_DFL | libc::SIG_IGN | libc::SIG_ERR | SIG_HOLD) {
        return handler;
    }
    let claim = |slot: &AtomicUsize| {
        slot.compare_exchange(0, handler, SeqCst, SeqCst).err().is_none_or(|held| held == handler)
    };
    let Some((trampoline, _)) = pairs().find(|(_, slot)| claim(slot)) else {
        note_bare_handler();
        return handler;
    };
    trampoline
}

fn unwrap(installed: sighandler_t) -> sighandler_t {
    let pair = pairs().find(|&(trampoline, _)| trampoline == installed);
    pair.map_or(installed, |(_, handler)| handler.load(SeqCst))
}
