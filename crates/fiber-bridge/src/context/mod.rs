//! What is running now, and the one way to wait.
//!
//! While a job is polled it has a `poll_context` on the stack, and one thread-local points to that.
//! `current` follows it. Through it, [`block_on`] finds out how to `suspend`: by switching away from
//! a carrier, or by parking the thread. What can `cancel` a wait, the `grace` after that, the `budget`
//! and each `local` hang on it too. `create` makes a job, and `run` is the runner's side: polling it and
//! finishing it. `switch` takes the runner to a carrier and back.
//!
//! Each carrier has a copy of that thread-local. So whoever resumes a carrier hands it their own
//! value, by which a job that has moved finds its new worker.

mod block_on;
pub(crate) mod budget;
mod cancel;
mod create;
mod current;
mod grace;
mod hosted;
pub(crate) mod interpose;
mod interrupts;
mod join;
mod limits;
pub(crate) mod local;
mod local_store;
mod poll_context;
pub(crate) mod run;
mod scoped_local;
mod suspend;
pub(crate) mod switch;

#[cfg(feature = "tokio")]
pub(crate) use block_on::in_own_job;
pub use block_on::{block_on, try_block_on};
pub(crate) use block_on::{
    block_on_io, block_on_uninterrupted, note, on_fiber_stack, park, pause, try_block_on_at,
    wait_to_write, yield_now,
};
pub(crate) use cancel::{Deadline, interrupt_when, is_in_grace, may_unwind, unwind_if_interrupted};
pub use cancel::{is_cancelled, no_unwind, shield};
pub(crate) use create::{NewJob, create, create_unchecked, inherit_again, propagate};
#[cfg(not(fiber_bridge_loom))]
pub(crate) use current::current_job_id;
pub(crate) use current::{
    claim_carrier, current_job, find_runtime, running_kind, shares_thread_locals, with_link,
    with_runtime, with_runtime_and_link,
};
pub(crate) use grace::GRACE;
pub use grace::WriteTarget;
pub(crate) use hosted::{Hosted, leaked_stacks};
#[cfg(feature = "tokio")]
pub(crate) use join::hold_paused_clock;
pub use join::{CancelOnDrop, JoinHandle};
pub(crate) use limits::Limits;
pub(crate) use poll_context::{Place, WaitMode, WorkerLink};
pub use scoped_local::LocalScope;

pub(crate) use crate::job::{Call, Job, Options, Plan};
pub use crate::job::{Cancelled, JobKind, JoinError, WaitReason};
