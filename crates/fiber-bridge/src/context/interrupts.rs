//! What may interrupt the waits of one poll, and what keeps that out. `cancel` applies it.

use std::cell::Cell;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::Context;

use super::grace::Grace;
use crate::job::{Job, WakeBits};

#[derive(Default)]
pub(super) struct Interrupts {
    /// The innermost deadline that applies.
    pub(super) trigger: Cell<*const Trigger>,
    /// The grace after the job's cancellation.
    pub(super) grace: Grace,
    /// Whether the job is under `shield`, and under `no_unwind`.
    pub(super) shielded: Cell<bool>,
    pub(super) no_unwind: Cell<bool>,
    /// Whether the job's destructors are running. They may wait, but must not be unwound.
    pub(super) ending: Cell<bool>,
    /// Whether an interruption would be caught before it left the destructor that it is in.
    pub(super) is_caught: Cell<bool>,
    /// Whether a cancellation has reached the job's code.
    pub(super) was_interrupted: Cell<bool>,
    /// What has failed a hooked call whose caller may panic at that. Such a panic stands for it.
    pub(super) failed_hook: Cell<Option<Interruption>>,
}

/// What interrupted a wait: the address of a trigger, or zero for the job's cancellation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Interruption(usize);

impl Interruption {
    pub(super) const CANCELLATION: Interruption = Interruption(0);
}

/// A future whose end interrupts the waits inside one call of `interrupt_when`.
pub(super) struct Trigger {
    /// `None` once it has ended.
    pub(super) future: Cell<Option<NonNull<dyn Future<Output = ()> + Unpin>>>,
    pub(super) interrupted_a_wait: Cell<bool>,
    pub(super) grace: Grace,
    pub(super) outer: *const Trigger,
}

impl Trigger {
    /// The interruption that it causes.
    pub(super) fn cause(&self) -> Interruption {
        Interruption(ptr::from_ref(self).addr())
    }

    /// If it has not, it nudges `job` when it does.
    pub(super) fn has_fired(&self, job: &Job) -> bool {
        if let Some(mut future) = self.future.get() {
            // SAFETY: `interrupt_when` lends it for as long as the trigger is in a poll context.
            // It does not wait, so this is not reentered.
            let future = Pin::new(unsafe { future.as_mut() });
            let reason = job.reason();
            if future.poll(&mut Context::from_waker(&job.waker(WakeBits::NUDGE))).is_ready() {
                self.future.set(None);
            }
            job.set_reason(reason);
        }
        self.future.get().is_none()
    }
}
