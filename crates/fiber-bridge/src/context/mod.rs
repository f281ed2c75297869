//! Jobs, and the one way to wait.
//!
//! A *job* is a future with an identity: an async task, a fiber (whose one poll runs a closure),
//! a closure on the blocking pool, or a plain thread that is inside [`block_on`]. While a job runs
//! it has a *frame* on the stack, through which `block_on` finds out how to wait.
//!
//! # Ownership rules
//!
//! 1. A job's memory is counted. Each [`Job`], waker, [`JoinHandle`] and [`Runnable`] holds one
//!    reference, and the last one frees it.
//! 2. There is one [`Runnable`] until the job ends. Only its holder, the *runner*, touches the
//!    future and the fiber-locals, and resumes the suspended stack.
//! 3. To park a job that has a [`Scheduler`] is to leave the `Runnable` in its state word. The one
//!    waker that ends the parking takes it out. A job with any other home keeps its runner.
//! 4. A job is pinned to a worker whenever it holds something that is not `Send`: a local future,
//!    a suspended stack, or such a fiber-local. It then runs on that worker's thread alone.
//! 5. The runner drops the future and the fiber-locals before the job ends. The output belongs to
//!    the `JoinHandle` if there is one at that moment, and otherwise to the runner. So freeing a
//!    job runs none of the user's code.
//! 6. The join waker belongs to the `JoinHandle` while `JOIN_WAKER` is clear. While it is set,
//!    nobody touches it but the runner, once, on finishing.
//! 7. `CURRENT` points to the innermost frame that is running on this thread. A frame takes itself
//!    off that chain before it suspends.

pub(crate) mod ambient;
mod block_on;
pub(crate) mod budget;
mod cancel;
mod cell;
mod frame;
mod gdb;
mod hosted;
mod info;
pub mod interpose;
mod job;
mod join;
mod join_error;
pub(crate) mod local;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod recycle;
mod runnable;
mod state;
mod terms;

pub use block_on::{block_on, try_block_on};
pub(crate) use block_on::{block_on_io, note, on_fiber_stack, outwait, park, pause, yield_now};
pub use cancel::{Cancelled, is_cancelled, no_unwind, shield};
pub(crate) use cancel::{interrupt_when, may_unwind, unwind_if_interrupted};
pub(crate) use cell::{Call, Plan, create, create_unchecked};
pub(crate) use frame::{
    Footing, claim_stack, current_job, find_runtime, with_runtime, without_job,
};
pub(crate) use hosted::{Hosted, leaked_stacks, suspended_here};
pub use info::{JobId, JobInfo, JobKind, JobState, WaitReason};
pub(crate) use job::{Home, Job, Options, Scheduler};
pub use join::{CancelOnDrop, JoinHandle};
pub use join_error::JoinError;
pub(crate) use runnable::{Polled, Runnable, Switch, run_on};
pub(crate) use terms::Terms;
