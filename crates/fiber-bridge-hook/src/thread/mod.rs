//! What a virtual thread is, apart from the calls by which a program reaches it.
//!
//! A virtual thread is a hooked fiber on a carrier that nothing has run on before. Its `pthread_t`
//! is the descriptor of that carrier's identity, and a [`Thread`] in `record` holds the rest.
//!
//! What the kernel keeps for a thread is dealt with in one of two ways. The signal mask goes along
//! from one kernel thread to the next. For anything else the thread is *pinned*: it keeps the kernel
//! thread that it is on or comes to next, makes libc's own calls from then on, and takes that
//! kernel thread with it when it ends. `kernel` does both.
//!
//! `interrupt` ends a hook's wait for a signal or a `pthread_cancel`, `handler` calls the signal's
//! handler, and `relay` finds a taker for a signal to the process.
//!
//! `life` runs a thread from its start to its end: `assembly` catches a
//! `pthread_exit`, its `destructors` run, and the `census` notices if it was the last. `raw` goes past
//! the hooks.

mod assembly;
pub(crate) mod census;
mod destructors;
pub(crate) mod handler;
pub(crate) mod interrupt;
mod kernel;
pub(crate) mod life;
pub(crate) mod raw;
mod record;
mod relay;

pub(crate) use self::kernel::{clock_of, nudge_overdue, waits_in_kernel};
pub(crate) use self::record::{Handler, Local, Routine, Thread, by_id, current, find};
