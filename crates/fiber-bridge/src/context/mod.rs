//! What is running now, and the one way to wait.
//!
//! While a job is polled it has a *poll context* on the stack, and one thread-local (`current`)
//! points to that. Through it, [`block_on`] finds out how to wait: by suspending a carrier, or by
//! parking the thread. Cancellation with its grace, the budget and fiber-locals hang on it too. `run` holds the
//! runner's side: polling a job, resuming it and finishing it.
//!
//! Each carrier has a copy of that thread-local. So whoever resumes a carrier hands it their own
//! value, by which a job that has moved finds its new worker.

mod block_on;
pub(crate) mod budget;
mod cancel;
mod current;
mod gdb;
mod grace;
mod hosted;
pub(crate) mod interpose;
mod join;
mod limits;
pub(crate) mod local;
mod poll_context;
pub(crate) mod run;

pub use block_on::{block_on, try_block_on};
pub(crate) use block_on::{
    block_on_io, note, on_fiber_stack, outwait, park, pause, try_block_on_at, wait_to_write,
    yield_now,
};
pub(crate) use cancel::{Deadline, interrupt_when, is_in_grace, may_unwind, unwind_if_interrupted};
pub use cancel::{is_cancelled, no_unwind, shield};
#[cfg(not(fiber_bridge_loom))]
pub(crate) use current::current_job_id;
pub(crate) use current::{
    Host, claim_carrier, current_job, find_runtime, running_kind, shares_thread_locals, with_host,
    with_runtime,
};
pub(crate) use grace::GRACE;
pub use grace::WriteTarget;
pub(crate) use hosted::{Hosted, leaked_stacks};
pub use join::{CancelOnDrop, JoinHandle};
pub(crate) use limits::Limits;
pub(crate) use poll_context::WaitMode;
pub(crate) use run::{create, create_unchecked};

pub(crate) use crate::job::{Call, Job, Options, Plan};
pub use crate::job::{Cancelled, JobKind, JoinError, WaitReason};
