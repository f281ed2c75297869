//! Signal masks, signals to one thread, and cancellation.

use fiber_bridge::interpose;
use libc::{c_int, pid_t, pthread_t, sigset_t, sigval};

use crate::hook::{hooks, set_errno};
use crate::locks;
use crate::thread::{self, Thread, raw};

hooks! {
    everywhere(real):

    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        changing_mask(!new.is_null(), || real(how, new, old))
    }

    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
        changing_mask(!new.is_null(), || real(how, new, old))
    }

    fn sighold(signal: c_int) -> c_int {
        changing_mask(true, || real(signal))
    }

    fn sigrelse(signal: c_int) -> c_int {
        changing_mask(true, || real(signal))
    }

    fn sigblock(mask: c_int) -> c_int {
        changing_mask(true, || real(mask))
    }

    fn sigsetmask(mask: c_int) -> c_int {
        changing_mask(true, || real(mask))
    }

    fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
        thread::current().filter(|_| !new.is_null()).map(Thread::pin);
        real(new, old)
    }

    fn raise(signal: c_int) -> c_int {
        thread::current().inspect(|thread| pin_if_blocked(thread, signal));
        real(signal)
    }

    fn pthread_kill(handle: pthread_t, signal: c_int) -> c_int {
        match thread::find(handle) {
            Some(_) if is_reserved(signal) => libc::EINVAL,
            Some(thread) => holding(thread, |thread| kill(thread, signal)).err().unwrap_or(0),
            None => real(handle, signal),
        }
    }

    fn tgkill(process: pid_t, id: pid_t, signal: c_int) -> c_int {
        kill_by_id(Some(process), id, signal).unwrap_or_else(|| real(process, id, signal))
    }

    fn pthread_sigqueue(handle: pthread_t, signal: c_int, value: sigval) -> c_int {
        match thread::find(handle) {
            Some(_) if is_reserved(signal) => libc::EINVAL,
            Some(thread) => holding(thread, kernel_id).map_or(libc::ESRCH, |id| queue(id, signal, value)),
            None => real(handle, signal, value),
        }
    }

    fn pthread_cancel(handle: pthread_t) -> c_int {
        let Some(thread) = thread::find(handle) else { return real(handle) };
        let cancel = |thread: &Thread| {
            pin(thread);
            // glibc has marked the descriptor, and found that it has to interrupt the thread.
            if real(handle) == libc::ESRCH {
                let _is_never_queued = thread.await_place().map(|id| raw::send(id, raw::SIGCANCEL));
            }
            thread.note_cancelled();
        };
        if !thread.has_ended() {
            holding(thread, cancel);
        }
        0
    }
}

/// Calls `f` with a thread that may end because of it, and be joined or freed at once. The caller's own
/// needs no holding, and may not come back from `f`.
///
/// # Safety
///
/// The thread must exist at the call.
unsafe fn holding<R>(thread: *const Thread, f: impl FnOnce(&Thread) -> R) -> R {
    // SAFETY: passed on to the caller, and what is released has been held.
    unsafe {
        let held = (!(*thread).is_current()).then(|| (*thread).hold());
        let result = f(&*thread);
        held.into_iter().for_each(|held| Thread::release(held));
        result
    }
}

/// Makes a call that may change the caller's signal mask.
pub(super) fn changing_mask<T>(may_change: bool, call: impl FnOnce() -> T) -> T {
    let Some(thread) = thread::current().filter(|_| may_change) else { return call() };
    let result = call();
    thread.note_mask();
    result
}

fn pin(thread: &Thread) -> Option<pid_t> {
    let id = thread.pin();
    if id.is_none() && interpose::critical_depth() > 0 {
        locks::ring_for_overdue();
    }
    id
}

/// Pins a thread, and returns its kernel thread's id. It is `None` if the thread has ended.
pub(super) fn kernel_id(thread: &Thread) -> Option<pid_t> {
    if thread.has_ended() { None } else { pin(thread).or_else(|| thread.await_place()) }
}

fn is_reserved(signal: c_int) -> bool {
    (raw::SIGCANCEL..libc::SIGRTMIN()).contains(&signal)
}

/// A signal that the caller sends itself and blocks would be pending for its kernel thread.
fn pin_if_blocked(thread: &Thread, signal: c_int) {
    if (1..=64).contains(&signal) && raw::swap_mask(None) & raw::bit(signal) != 0 {
        thread.pin();
    }
}

fn kill(thread: &Thread, signal: c_int) -> Result<(), c_int> {
    match signal {
        ..0 | 65.. => Err(libc::EINVAL),
        _ if signal == 0 || thread.has_ended() => Ok(()),
        _ if thread.is_current() => {
            pin_if_blocked(thread, signal);
            raw::send(raw::kernel_id(), signal)
        }
        // The kernel counts these, and knows how many it has room for.
        raw::SIGCANCEL.. => kernel_id(thread).map_or(Ok(()), |id| raw::send(id, signal)),
        _ => {
            let sent = thread.send(signal);
            if interpose::critical_depth() > 0 {
                locks::ring_for_overdue();
            }
            sent
        }
    }
}

/// What `tgkill` returns, if the id is a virtual thread's.
pub(super) fn kill_by_id(process: Option<pid_t>, id: pid_t, signal: c_int) -> Option<c_int> {
    let is_ours = id > 0 && process.is_none_or(|process| process as u32 == std::process::id());
    let sent = is_ours.then(|| thread::by_id(id, |thread| kill(thread, signal)))??;
    Some(sent.map_err(set_errno).map_or(-1, |()| 0))
}

/// Does what `pthread_sigqueue` does, for a kernel thread.
fn queue(id: pid_t, signal: c_int, value: sigval) -> c_int {
    /// A `siginfo_t`, as the kernel reads it for `SI_QUEUE`.
    #[repr(C)]
    struct Info {
        signal_error_and_code: [c_int; 4],
        sender: pid_t,
        user: libc::uid_t,
        value: sigval,
        rest: [usize; 12],
    }
    // SAFETY: neither call has preconditions.
    let (sender, user) = unsafe { (libc::getpid(), libc::getuid()) };
    let signal_error_and_code = [signal, 0, libc::SI_QUEUE, 0];
    let info = Info { signal_error_and_code, sender, user, value, rest: [0; _] };
    let arguments = [sender as usize, id as usize, signal as usize, (&raw const info) as usize];
    // SAFETY: the pointer leads to as many bytes as a `siginfo_t` has.
    unsafe { raw::call(libc::SYS_rt_tgsigqueueinfo, arguments) }.err().unwrap_or(0)
}
