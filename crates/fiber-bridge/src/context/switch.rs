//! The runner's side of a switch: going to a carrier, and what it finds when that comes back.

use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use super::poll_context::{Current, Place, Resumer};
use crate::carrier::{self, Carrier, Note, OwnStack, Running, Step, Suspended};
use crate::job::{Header, Runnable};
use crate::sys::thread::KernelThread;

/// Why control came back from a carrier.
#[must_use]
pub(crate) enum Switch {
    /// The closure returned this.
    Returned(Carrier, Option<Runnable>),
    /// This job has kept the carrier, and is to be [parked](Runnable::park).
    Suspended(Runnable),
}

/// Calls `body` on `carrier`, where it may [poll](super::run::poll) jobs that wait by suspending it.
///
/// # Safety
///
/// As for [`Carrier::run`].
#[inline]
pub(crate) unsafe fn start(
    carrier: Carrier,
    body: impl FnOnce(Running) -> Option<Runnable>,
) -> Switch {
    carrier::describe_overflows_with(describe);
    // SAFETY: passed on to the caller. The resumer waits, and an idle carrier keeps nothing of it.
    switch_to(carrier.thread(), |resumer| unsafe {
        carrier.run(move |running| {
            resumer.set();
            let next = body(running);
            Current::NONE.set();
            next.map_or(ptr::null(), |job| job.note())
        })
    })
}

/// # Safety
///
/// `label` must be null, or the note of a job that is being polled.
unsafe fn describe(label: Note, out: &mut dyn fmt::Write) -> fmt::Result {
    // SAFETY: passed on to the caller.
    match unsafe { label.cast::<Header>().as_ref() } {
        Some(job) => write!(out, "{job}"),
        None => out.write_str("a fiber"),
    }
}

/// Continues a suspended job.
pub(crate) fn resume(job: Runnable) -> Switch {
    resume_carrier(job.carrier.take().expect("the job is suspended"))
}

#[inline(never)]
fn resume_carrier(carrier: Suspended) -> Switch {
    switch_to(carrier.thread(), |current| {
        carrier.resume(ptr::from_ref(&Resumer { current, place: None }).cast())
    })
}

/// A thread's own stack, as a place to resume job after job from.
pub(crate) struct Base {
    resumer: Resumer,
    stack: OwnStack,
}

impl Base {
    /// # Safety
    ///
    /// The caller must not be on a carrier, and only it may use the result.
    pub(crate) unsafe fn here() -> Base {
        // SAFETY: passed on to the caller.
        let (place, stack) = unsafe { (Some(Place::here()), OwnStack::here()) };
        Base { resumer: Resumer { current: Current::get(), place }, stack }
    }

    /// [`resume`], with less to find out and to put back.
    #[inline(always)]
    pub(crate) fn resume(&self, job: Runnable) -> Switch {
        let carrier = job.carrier.take().expect("the job is suspended");
        let step = match self.stack.resume(carrier, ptr::from_ref(&self.resumer).cast()) {
            Ok(step) => step,
            Err(thread) => return resume_carrier(thread),
        };
        // A carrier that shares these thread-locals has changed the poll, and if it has returned, the link.
        match (&step, &self.resumer.place) {
            (Step::Suspended(..), Some(place)) => place.set_poll(self.resumer.current.poll),
            // SAFETY: it was current.
            _ => _ = unsafe { self.resumer.current.set() },
        }
        outcome_of(step)
    }
}

/// Makes a switch to a carrier, which may be a kernel `thread`, and takes stock afterwards.
#[inline(always)]
fn switch_to(thread: Option<KernelThread>, switch: impl FnOnce(Current) -> Step) -> Switch {
    let here = Current::get();
    // SAFETY: it lasts while this code runs, and the carrier comes back before that stops.
    let announced = unsafe { here.link.as_ref() }
        .zip(thread)
        .map(|(link, thread)| (link, link.carrier_thread.swap(thread.0, Relaxed)));
    let step = switch(here);
    announced.inspect(|(link, before)| link.carrier_thread.store(*before, Relaxed));
    // SAFETY: it was current. A carrier that shares these thread-locals has overwritten it.
    unsafe { here.set() };
    outcome_of(step)
}

#[inline(always)]
fn outcome_of(step: Step) -> Switch {
    let from_note = |note: Note| {
        // SAFETY: each note is a runnable that the carrier has given up: for good if it returned
        // it, and until it is resumed if it comes from `PollContext::suspend`.
        NonNull::new(note.cast_mut()).map(|job| unsafe { Runnable::from_raw(job.cast()) })
    };
    match step {
        Step::Returned(carrier, note) => Switch::Returned(carrier, from_note(note)),
        Step::Suspended(carrier, note) => {
            let job = from_note(note).expect("only a job suspends a carrier");
            job.footprint.set(carrier.footprint());
            job.carrier.put(carrier);
            Switch::Suspended(job)
        }
    }
}
