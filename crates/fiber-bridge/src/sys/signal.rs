//! Catching a signal for as long as somebody listens, and no longer.
//!
//! The first [`Catcher`] of a signal installs a handler, and the last one to be dropped puts back
//! the action that was there. The handler counts the signal, writes to a pipe, and calls the
//! handler that it replaced, with that one's stack, mask and flags.
//!
//! Other code may install a handler of its own meanwhile, which calls ours in turn, as tokio's
//! does. Ours is then buried: it cannot be taken out, and the next catcher has to install on top.
//! One function would then be in the chain twice and call itself for ever. So there are several
//! copies of the handler, the *layers*, and each remembers what it replaced.

use std::ffi::{c_int, c_void};
use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::{io, mem, ptr, thread};

use super::descriptor::replace_nonblocking;
use super::lock::Mutex;
use super::os::{self, FIRST_REAL_TIME, SIGNALS};
use super::thread::KeepErrno;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A handler that returns from one of these meets the same fault again.
const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
const LAYERS: usize = 8;
const NO_LAYER: usize = usize::MAX;
static HANDLERS: [Handler; LAYERS] = [
    handle::<0>,
    handle::<1>,
    handle::<2>,
    handle::<3>,
    handle::<4>,
    handle::<5>,
    handle::<6>,
    handle::<7>,
];

/// What the handlers use of one signal. They can take no lock.
struct Slot {
    count: AtomicU64,
    /// The layer that counts, so that a signal which passes through several counts once. It is
    /// [`NO_LAYER`] while there is no catcher.
    top: AtomicUsize,
    replaced: [Replaced; LAYERS],
}

struct Replaced {
    handler: AtomicUsize,
    flags: AtomicI32,
}

static SLOTS: [Slot; SIGNALS] = [const {
    let replaced =
        [const { Replaced { handler: AtomicUsize::new(0), flags: AtomicI32::new(0) } }; _];
    Slot { count: AtomicU64::new(0), top: AtomicUsize::new(NO_LAYER), replaced }
}; _];
/// The numbers of the pipe's ends, or -1.
static READ_END: AtomicI32 = AtomicI32::new(-1);
static WRITE_END: AtomicI32 = AtomicI32::new(-1);
/// How many handlers may be using those numbers.
static WRITERS: AtomicUsize = AtomicUsize::new(0);

struct Registry {
    /// Open while any signal has a catcher.
    pipe: Option<(PipeReader, PipeWriter)>,
    catchers: [usize; SIGNALS],
    /// For each signal, the action that each layer in use has replaced.
    replaced: [Vec<libc::sigaction>; SIGNALS],
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { pipe: None, catchers: [0; _], replaced: [const { Vec::new() }; _] });

/// Keeps one signal caught.
#[derive(Debug)]
pub(crate) struct Catcher {
    signal: usize,
    seen: u64,
}

impl Catcher {
    pub(crate) fn new(signal: c_int) -> io::Result<Catcher> {
        // The C library refuses to tell of those that it keeps for itself.
        if !(1..SIGNALS as c_int).contains(&signal)
            || [libc::SIGKILL, libc::SIGSTOP].contains(&signal)
            || FAULTS.contains(&signal)
            || exchange(signal as usize, None).is_err()
        {
            let message = format!("signal {signal} cannot be waited for");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let (signal, mut registry) = (signal as usize, REGISTRY.lock());
        let seen = SLOTS[signal].count.load(SeqCst);
        registry.open()?;
        if registry.catchers[signal] == 0 {
            registry.install(signal).inspect_err(|_| registry.close_if_unused())?;
        }
        registry.catchers[signal] += 1;
        Ok(Catcher { signal, seen })
    }

    pub(crate) fn signal(&self) -> c_int {
        self.signal as c_int
    }

    /// Whether the signal has come since the last call. Each real-time signal counts by itself.
    pub(crate) fn take(&mut self) -> bool {
        let count = SLOTS[self.signal].count.load(SeqCst);
        let seen = if self.signal < FIRST_REAL_TIME { count } else { count.min(self.seen + 1) };
        mem::replace(&mut self.seen, seen) != seen
    }

    /// A descriptor that has an edge for reading after each caught signal. It must not be read.
    pub(crate) fn notifier(&self) -> io::Result<OwnedFd> {
        REGISTRY
            .lock()
            .pipe
            .as_ref()
            .expect("a catcher keeps it open")
            .0
            .try_clone()
            .map(Into::into)
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        let mut registry = REGISTRY.lock();
        registry.catchers[self.signal] -= 1;
        if registry.catchers[self.signal] == 0 {
            registry.restore(self.signal).expect("a signal that was caught can be restored");
            registry.close_if_unused();
        }
    }
}

impl Registry {
    fn open(&mut self) -> io::Result<()> {
        if self.pipe.is_none() {
            let (reader, writer) = io::pipe()?;
            replace_nonblocking(reader.as_raw_fd(), true)?;
            replace_nonblocking(writer.as_raw_fd(), true)?;
            READ_END.store(reader.as_raw_fd(), SeqCst);
            WRITE_END.store(writer.as_raw_fd(), SeqCst);
            self.pipe = Some((reader, writer));
        }
        Ok(())
    }

    fn close_if_unused(&mut self) {
        if self.catchers.iter().all(|&count| count == 0) {
            WRITE_END.store(-1, SeqCst);
            while WRITERS.load(SeqCst) != 0 {
                thread::yield_now();
            }
            self.pipe = None;
        }
    }

    fn install(&mut self, signal: usize) -> io::Result<()> {
        let (slot, replaced) = (&SLOTS[signal], &mut self.replaced[signal]);
        let current = exchange(signal, None)?;
        // Whoever buried a layer has put it back.
        if let Some(layer) = layer_of(&current).filter(|&layer| layer < replaced.len()) {
            replaced.truncate(layer + 1);
            slot.top.store(layer, SeqCst);
            return Ok(());
        }
        let mut ours = current;
        if is_function(current.sa_sigaction) {
            ours.sa_flags = current.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
        } else {
            // Nothing calls the buried layers any more.
            replaced.clear();
            ours.sa_flags = libc::SA_RESTART | libc::SA_SIGINFO;
            // A process that has asked for no zombies still gets none.
            if signal == libc::SIGCHLD as usize
                && (current.sa_sigaction == libc::SIG_IGN
                    || current.sa_flags & libc::SA_NOCLDWAIT != 0)
            {
                ours.sa_flags |= libc::SA_NOCLDWAIT;
            }
        }
        let layer = replaced.len();
        let too_many = || io::Error::other("too many other handlers have replaced this signal's");
        ours.sa_sigaction = *HANDLERS.get(layer).ok_or_else(too_many)? as usize;
        slot.replaced[layer].flags.store(current.sa_flags, SeqCst);
        slot.replaced[layer].handler.store(current.sa_sigaction, SeqCst);
        slot.top.store(layer, SeqCst);
        exchange(signal, Some(&ours))?;
        replaced.push(current);
        Ok(())
    }

    /// Puts back what the installed layer replaced. Another's handler on top of it stays.
    fn restore(&mut self, signal: usize) -> io::Result<()> {
        let replaced = &mut self.replaced[signal];
        let installed = layer_of(&exchange(signal, None)?);
        if let Some(layer) = installed.filter(|&layer| layer < replaced.len()) {
            // A handler with `SA_RESETHAND` may have been used up.
            let sa_sigaction = SLOTS[signal].replaced[layer].handler.load(SeqCst);
            exchange(signal, Some(&libc::sigaction { sa_sigaction, ..replaced[layer] }))?;
            replaced.truncate(layer);
        }
        SLOTS[signal].top.store(NO_LAYER, SeqCst);
        Ok(())
    }
}

fn layer_of(action: &libc::sigaction) -> Option<usize> {
    HANDLERS.iter().position(|&handler| handler as usize == action.sa_sigaction)
}

fn is_function(handler: libc::sighandler_t) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

/// Returns a signal's action, and sets a new one if that is given.
fn exchange(signal: usize, new: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: zeroes are a valid action.
    let mut old = unsafe { mem::zeroed() };
    // SAFETY: both pointers are valid. A new handler is ours, or one that was installed before.
    match unsafe { libc::sigaction(signal as _, new.map_or(ptr::null(), ptr::from_ref), &mut old) }
    {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}

extern "C" fn handle<const LAYER: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let slot = &SLOTS[signal as usize];
    let flags = slot.replaced[LAYER].flags.load(SeqCst);
    let next = match flags & libc::SA_RESETHAND {
        0 => slot.replaced[LAYER].handler.load(SeqCst),
        _ => slot.replaced[LAYER].handler.swap(libc::SIG_DFL, SeqCst),
    };
    match slot.top.load(SeqCst) {
        NO_LAYER if next == libc::SIG_DFL => take_default_action_if_installed(signal),
        top if top == LAYER => {
            slot.count.fetch_add(1, SeqCst);
            notify();
        }
        _ => {}
    }
    if !is_function(next) {
        return;
    }
    let next = ptr::with_exposed_provenance::<()>(next);
    // SAFETY: it was installed as this signal's handler, and its flags say which type it has.
    unsafe {
        match flags & libc::SA_SIGINFO {
            0 => mem::transmute::<*const (), extern "C" fn(c_int)>(next)(signal),
            _ => mem::transmute::<*const (), Handler>(next)(signal, info, context),
        }
    }
}

/// Ends a layer that was buried when its last catcher went, and that has been put back since.
fn take_default_action_if_installed(signal: c_int) {
    if exchange(signal as usize, None).is_ok_and(|action| layer_of(&action).is_some()) {
        // SAFETY: both calls are allowed in a signal handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// Makes an edge on the pipe. It takes out what earlier calls have left, so that never fills.
fn notify() {
    WRITERS.fetch_add(1, SeqCst);
    let writer = WRITE_END.load(SeqCst);
    if writer >= 0 {
        let (_errno, mut bytes) = (KeepErrno::new(), [0_u8; 64]);
        // SAFETY: `WRITERS` keeps both ends open, and the buffer has as many bytes.
        unsafe {
            os::read(READ_END.load(SeqCst), bytes.as_mut_ptr().cast(), bytes.len());
            os::write(writer, bytes.as_ptr().cast(), 1);
        }
    }
    WRITERS.fetch_sub(1, SeqCst);
}
