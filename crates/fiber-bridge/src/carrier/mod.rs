//! Carriers: what a job runs on, and keeps while it waits.
//!
//! A *carrier* is a stack and an *identity*, paired for life. The identity is all that makes code
//! feel that it is on one particular thread: its thread-locals, `errno`, `pthread_self` and the
//! locks that it owns. Nothing on a carrier belongs to the thread that resumes it, so a suspended
//! one may go on anywhere.
//!
//! There are two ways to build one. `stack` maps a stack and switches to it, and the thread that
//! does so borrows an identity from `sys`. Where that cannot be done, `thread` parks a kernel
//! thread, which runs while its resumer sleeps. `head` hides the difference from everything
//! above. Idle carriers lie in a `pool`, until `release` ends them. One that is for `single_use`
//! is never idle.
//!
//! # Ownership rules
//!
//! 1. A carrier has one owner: a [`Carrier`] while it is idle, the call that switched to it while
//!    it runs, and a [`Suspended`] while it holds frames.
//! 2. A suspended carrier is never unmapped and never unwound from outside: dropping it leaks it.
//! 3. Stacks are switched under the kernel thread's own identity, where `generator` keeps its
//!    thread-local. Everything else on a carrier runs under the carrier's.
//! 4. A carrier comes back to its resumer on the kernel thread that resumed it.
//! 5. A [`Slot`] lends its carrier to one visitor at a time, who never returns into its frames.

mod budget;
mod error;
mod head;
mod inspect;
mod overflow;
mod pool;
pub(crate) mod registry;
mod release;
mod single_use;
mod slot;
mod spec;
mod stack;
mod switch;
mod thread;

pub(crate) use budget::{RESERVED, STACKS};
pub(crate) use error::CarrierError;
pub(crate) use head::{Note, is_on_carrier};
pub use inspect::StackUse;
pub(crate) use inspect::{HEAD_OFFSETS, reset_peak, usage};
pub(crate) use overflow::describe_overflows_with;
pub(crate) use pool::{Cache, Pool};
pub(crate) use single_use::SingleUse;
pub(crate) use slot::Slot;
pub use spec::Carriers;
pub(crate) use spec::Spec;
pub(crate) use switch::{Carrier, Footprint, OwnStack, Running, Step, Suspended};
