//! Locks, channels and promise combinators, among fibers, tasks, tokio's tasks and threads.

mod accounting;
mod allocation;
mod anywhere;
mod callers;
mod channel;
mod channel_model;
mod clock;
mod condvar;
mod coordination;
mod crowds;
mod dynamic_select;
mod giving_way;
mod guards;
mod idle_futures;
mod lock_model;
mod locks;
mod once;
mod pipeline;
mod promise;
mod reentry;
mod rendezvous;
mod select;
mod stepped;
mod stress;
