//! What a crate that interposes on libc needs from the runtime. Programs use `fiber-bridge-hook`.

mod thread_fiber;

use std::fmt::Display;
use std::future::poll_fn;
use std::os::fd::RawFd;
use std::task::{Context, Poll, Waker};

pub use self::thread_fiber::ThreadFiber;
pub use crate::context::interpose::{
    destroy_fiber_locals, disable, enable, is_enabled, note_failed_call, spend_budget,
};
use crate::context::{self, WaitReason};
pub use crate::driver::Polled;
pub use crate::job::VirtualThread;
use crate::scheduler::worker;
pub use crate::sys::critical::{
    count_sections, depth as critical_depth, is_starting_thread as is_starting_kernel_thread,
    section as critical_section, set_depth as set_critical_depth,
    start_thread as start_kernel_thread,
};
pub use crate::sys::fault::offer_overflows_to_program;
#[cfg(identities)]
pub use crate::sys::identity::describe_threads_with;

/// Gives the caller's worker to another thread, before a call that is going to block this one.
///
/// If that cannot be done now, it is left to the watchdog, as for any other job that blocks.
pub fn hand_over() {
    disable(|| worker::with(|worker| worker.map(|worker| worker.hand_over())));
}

/// Calls `body` with the thread-locals of the kernel thread that the caller is on.
///
/// # Safety
///
/// `body` must not wait, and must use no thread-local that the worker may be in the middle of using.
#[inline]
pub unsafe fn at_home<R>(body: impl FnOnce() -> R) -> R {
    crate::sys::identity::at_home(body)
}

/// Whether a wait for one of the program's locks may suspend the running job.
///
/// Locks know their waiters by thread-locals. And their holder may be a thread, for which a paused
/// clock waits only while a job is held in the kernel.
pub fn may_suspend_in_lock() -> bool {
    context::interpose::has_own_identity()
        && worker::with(|worker| worker.is_none_or(|worker| !worker.scheduler.clock.is_paused()))
}

/// Waits for one of the program's locks. Nothing interrupts that.
pub fn wait_for_lock<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let noted = poll_fn(|cx| {
        let poll = poll(cx);
        context::note(WaitReason::Lock);
        poll
    });
    context::shield(|| context::block_on(noted))
}

/// Has `waker` woken when `fd` may be readable, without adding that to an epoll instance.
/// `None` means that the caller is on no worker, or that its worker has as many such waits as it takes.
pub fn watch_with_poll(fd: RawFd, waker: &Waker) -> Option<Polled> {
    Polled::new(worker::with(|worker| Some(worker?.remote().reactor.clone()))?, fd, waker)
}

/// Whether another job is waiting for the caller's worker.
pub fn others_are_ready() -> bool {
    worker::with(|worker| worker.is_some_and(|worker| worker.remote().queue_len() > 0))
}

/// Whether glibc knows the caller by a thread id that the kernel does not.
pub fn has_invented_thread_id() -> bool {
    crate::sys::identity::current_number().is_some()
}

/// A number that is never zero, and changes in a child however that was forked.
pub fn process_number() -> u32 {
    crate::sys::Process::current().number()
}

/// Logs a warning as the runtime does.
pub fn warn(message: impl Display) {
    crate::warn::warn(message);
}

/// Whether the running job may come back from a wait to other thread-locals.
pub fn shares_thread_locals() -> bool {
    context::shares_thread_locals()
}
