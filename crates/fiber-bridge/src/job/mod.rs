//! A job's memory, its state word, and the references to it.
//!
//! A *job* is a future with a name: an async task, a fiber (whose one poll calls a closure), a
//! closure on the blocking pool, or a plain thread that is inside `block_on`. It is one allocation:
//! a `header`, and then the future or its output (`cell`, `content`). Its `state` word says who may touch
//! what. This module does not run jobs; `context` does.
//!
//! # Ownership rules
//!
//! 1. A job's memory is counted. Each [`Job`], waker, [`Joiner`] and [`Runnable`] holds one
//!    reference, and the last one frees it.
//! 2. There is one [`Runnable`] until the job ends. Only its holder, the *runner*, touches the
//!    future and the fiber-locals, and resumes the suspended carrier.
//! 3. To park a job that has a [`Schedule`] is to leave the `Runnable` in its state word. The one
//!    waker that ends the parking takes it out. Any other job keeps its runner, as does one that
//!    holds its thread while it waits.
//! 4. What a job holds that is not `Send` stays on its carrier, which the job keeps meanwhile. So
//!    any thread may be its next runner.
//! 5. The runner drops the future and the fiber-locals before the job ends. The output belongs to
//!    the `Joiner` if there is one at that moment, and otherwise to the runner. So freeing a job
//!    runs none of the user's code.
//! 6. The join waker belongs to the `Joiner` while `JOIN_WAKER` is clear. While it is set, nobody
//!    touches it but the runner, once, on finishing.
//! 7. The runner gives a job its [`Home`] once, before it first parks. Only the runner reads that, and
//!    a waker that has ended a parking.

pub(crate) mod cache;
mod cell;
mod content;
mod error;
mod header;
mod info;
mod joiner;
mod locals;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod plan;
mod runnable;
mod state;
mod unjoined;
mod virtual_thread;
mod waker;

pub(crate) use cell::{Call, POLL_FILE, boxed_if_large, create, create_for_thread};
pub(crate) use error::Output;
pub use error::{Cancelled, JoinError};
pub(crate) use header::{Header, Home, Job, Runnable, Schedule};
pub use info::{JobId, JobInfo, JobKind, JobState, Priority, WaitReason};
pub(crate) use joiner::Joiner;
pub(crate) use locals::{Inherit, Local, Locals};
pub(crate) use plan::{Options, Plan};
pub(crate) use state::{Finish, PARKED, Park, WakeBits};
pub(crate) use unjoined::Unjoined;
pub use virtual_thread::VirtualThread;
pub(crate) use virtual_thread::{ThreadName, ThreadPart};
pub(crate) use waker::is_job_waker;
