//! Turns descriptor readiness and the passing of time into wake-ups.
//!
//! Each worker has a `reactor` of its own, so that a fiber's events arrive at the worker where it
//! last ran. Any thread may register with one, and any thread may drive it: that is how the
//! watchdog stands in for a worker that is stuck.
//!
//! There are four things to wait for, each with a handle that takes its waker back when dropped:
//!
//! | To wait for | Hold a | The reactor keeps it in |
//! |---|---|---|
//! | a descriptor that you own | [`Source`] | its `readiness`, which has a queue of `waiters` |
//! | a descriptor of somebody else's, once | [`Oneshot`] | the `oneshot_table` |
//! | the same, where epoll must not have it | [`Polled`] | the `polled_table` |
//! | an instant of its `clock` | [`TimerEntry`] | the `timers`, which lie in a `wheel` |

mod clock;
mod oneshot;
mod oneshot_table;
mod polled;
mod polled_table;
mod reactor;
mod readiness;
mod relay;
mod source;
mod timer_entry;
mod timers;
mod waiters;
mod wheel;

pub(crate) use clock::Clock;
pub(crate) use oneshot::Oneshot;
pub use polled::Polled;
pub(crate) use reactor::{Driver, Reactor, ReactorId};
pub(crate) use readiness::Direction;
pub(crate) use source::{Seen, Source, Ticket};
pub(crate) use timer_entry::TimerEntry;
