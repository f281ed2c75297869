//! Workers, and how jobs reach them.
//!
//! A runtime has a fixed number of *workers*. Each is a `role` that some kernel thread plays, with
//! a `queue` of ready jobs, a `registry` of those that have waited, and a reactor. All that is
//! `shared`, since any thread may need it. What belongs to the thread itself is its `worker`, and
//! `run_loop` is what it does.
//!
//! `submit` takes a new or woken job to the queue of the worker that is running, or through the
//! *injector* if another thread is. `search` moves jobs between workers and puts one to sleep, and
//! `idle` decides when to wake it.
//!
//! When a job holds its thread, the runtime's watchdog has `threads` give the role to a spare, which
//! goes on with the queue, the sockets and the timers. `caller` lets a thread of the user's play a
//! worker while it waits. `tuning` has the constants.

mod activity;
mod alarm;
mod caller;
mod config;
mod idle;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod pace;
mod peers;
mod queue;
mod registry;
mod role;
mod run_loop;
mod search;
mod shared;
mod submit;
mod thread_permit;
mod threads;
mod tuning;
pub(crate) mod worker;

pub(crate) use self::activity::{Activity, Count};
pub(crate) use self::caller::CALLERS_WORKER;
pub(crate) use self::config::{Config, ThreadHooks};
pub(crate) use self::role::{Status, Term};
pub(crate) use self::shared::{Owner, Remote, Scheduler};
pub(crate) use self::tuning::MAX_STRIDE;
pub(crate) use thread_permit::ThreadPermit;
