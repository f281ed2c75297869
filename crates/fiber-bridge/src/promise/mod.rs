//! A promise is a value that one side sets, from any thread, and the other waits for in any way.
//!
//! [`when_all`] and [`when_any`] wait for several futures of any kind. For what needs no fiber,
//! such as `map`, use [`futures::FutureExt`].

#![deny(unsafe_code)]

mod blocking_get;
mod chain;
#[cfg(all(test, fiber_bridge_loom))]
mod loom_models;
mod pair;
#[allow(unsafe_code)]
mod slot;
mod when;
mod woken;

pub use blocking_get::BlockingGet;
pub use chain::{Shared, ready};
pub use pair::{BrokenPromise, Future, Promise};
pub use when::{FutureSet, when_all, when_any};
