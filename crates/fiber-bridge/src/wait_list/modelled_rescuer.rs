//! The rescuer under loom, which has no clock: a model says when it ticks.

use std::cell::RefCell;
use std::sync::Weak;
use std::task::Waker;

use super::Watched;

thread_local! {
    /// Loom runs all the threads of a model on one real thread.
    static QUEUES: RefCell<Vec<Weak<dyn Watched>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn watch(queue: Weak<dyn Watched>) {
    QUEUES.with_borrow_mut(|queues| {
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(queue);
    });
}

/// No time limit ends in a model, so a wait that depends on one shows as a deadlock.
pub(crate) fn wake_soon(_: &Waker) {}

/// Ticks every watched queue once. Returns whether any needs another tick.
#[cfg(test)]
pub(crate) fn tick() -> bool {
    let mut queues = QUEUES.take();
    queues.retain(|queue| queue.upgrade().is_some_and(|queue| queue.tick()));
    QUEUES.with_borrow_mut(|watched| {
        watched.append(&mut queues);
        !watched.is_empty()
    })
}
