//! Locks, channels and promise combinators, among fibers, tasks, tokio's tasks and threads.

mod allocation;
mod anywhere;
mod callers;
mod channel;
mod channel_model;
mod condvar;
mod coordination;
mod lock_model;
mod locks;
mod pipeline;
mod promise;
mod rendezvous;
mod select;
mod stepped;
mod stress;
