//! How cancellation and deadlines reach a wait, and how code keeps them out.

use std::cell::Cell;
use std::hint::cold_path;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::thread;
use std::time::Instant;

use super::current;
use super::grace::{Grace, WriteTarget};
use super::interrupts::{Interruption, Trigger};
use super::poll_context::{PollContext, with_value};

/// The payload with which an interrupted wait unwinds.
pub(super) struct Unwind(Interruption);

impl Interruption {
    #[cold]
    pub(super) fn unwind(self) -> ! {
        // Nothing catches for the destructors that this is about to run.
        current::with(|running| running.interrupts.is_caught.set(false));
        panic::resume_unwind(Box::new(Unwind(self)))
    }
}

/// A timer that neither waits nor spends budget. The layer that has the clocks implements it.
pub(crate) trait Deadline: Future<Output = ()> + Unpin + 'static {
    fn now() -> Instant;

    fn at(instant: Instant) -> Self;
}

impl PollContext {
    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        let job = self.job();
        if !job.state.is_cancelled() && !self.limits().is_stopping() {
            return false;
        }
        cold_path();
        (job.state.is_cancelled() || job.is_cancellable()) && !self.interrupts.shielded.get()
    }

    /// [`is_cancelled`](Self::is_cancelled) for a caller that acts on it.
    #[inline]
    pub(super) fn heeds_cancellation(&self) -> bool {
        let cancelled = self.is_cancelled();
        if cancelled {
            self.interrupts.was_interrupted.set(true);
        }
        cancelled
    }

    pub(super) fn may_unwind(&self) -> bool {
        cfg!(panic = "unwind")
            && !self.interrupts.no_unwind.get()
            && (self.interrupts.is_caught.get()
                || !self.interrupts.ending.get() && !thread::panicking())
    }

    /// The triggers that apply, from the innermost outwards.
    fn triggers(&self) -> impl Iterator<Item = &Trigger> {
        // SAFETY: a trigger is in its poll context only while `interrupt_when` holds it further up.
        let follow = |trigger: *const Trigger| unsafe { trigger.as_ref() };
        std::iter::successors(follow(self.interrupts.trigger.get()), move |trigger| {
            follow(trigger.outer)
        })
    }

    /// The triggers that would interrupt a wait. The others are set to nudge the job when they fire.
    fn fired_triggers(&self) -> impl Iterator<Item = &Trigger> {
        self.triggers()
            .filter(|trigger| !trigger.grace.is_in_use.get() && trigger.has_fired(self.job()))
    }

    /// The outermost cause to interrupt a wait, and its grace. Asking has no effect.
    #[inline(never)]
    pub(super) fn cause(&self) -> Option<(Interruption, &Grace)> {
        if self.is_cancelled() && !self.interrupts.grace.is_in_use.get() {
            return Some((Interruption::CANCELLATION, &self.interrupts.grace));
        }
        let trigger = self.fired_triggers().last()?;
        Some((trigger.cause(), &trigger.grace))
    }

    /// The outermost cause to interrupt a wait, which the caller must then do.
    #[inline(never)]
    pub(super) fn interruption(&self) -> Option<Interruption> {
        let (cause, _) = self.cause()?;
        match self.triggers().find(|trigger| trigger.cause() == cause) {
            Some(trigger) => trigger.interrupted_a_wait.set(true),
            None => self.interrupts.was_interrupted.set(true),
        }
        Some(cause)
    }

    /// Notes that a write to `target` has been interrupted.
    #[cold]
    pub(super) fn interrupt_write(&self, target: Option<&WriteTarget>, has_progressed: bool) {
        self.cause().inspect(|(_, grace)| grace.deny(target));
        if !has_progressed {
            self.interruption();
        }
    }

    /// Calls `wait` safe from the causes that have come already. A new one interrupts it as usual.
    /// Returns `false` if `grace` is over, or if its end has failed the wait.
    #[cold]
    pub(super) fn in_grace<D: Deadline>(
        &self,
        grace: &Grace,
        target: Option<&WriteTarget>,
        wait: &mut dyn FnMut(),
    ) -> bool {
        let Some(ends_at) = grace.admit(target, D::now()) else { return false };
        let cancellation = (self.is_cancelled() && !self.interrupts.grace.is_in_use.get())
            .then_some(&self.interrupts.grace);
        let graces: Vec<_> =
            self.fired_triggers().map(|trigger| &trigger.grace).chain(cancellation).collect();
        let set_in_use = |on| graces.iter().for_each(|grace| grace.is_in_use.set(on));
        set_in_use(true);
        let _restore = scopeguard::guard(false, set_in_use);
        interrupt_when(&mut D::at(ends_at), || {
            // The end of a grace has no grace of its own.
            self.triggers().next().inspect(|end| end.grace.exhaust());
            wait();
        })
        .is_some()
    }
}

/// Calls `body`, and interrupts its waits once `trigger` has ended. Returns `None` if that
/// happened to any.
#[inline]
pub(crate) fn interrupt_when<T>(
    trigger: &mut impl Deadline,
    body: impl FnOnce() -> T,
) -> Option<T> {
    current::with(|running| {
        let trigger = Trigger {
            future: Cell::new(Some(NonNull::from(trigger))),
            interrupted_a_wait: Cell::new(false),
            grace: Grace::default(),
            outer: running.interrupts.trigger.get(),
        };
        let ours = trigger.cause();
        // Directly under a shield, whatever interrupts `body` is caught here at the latest. So it
        // may be unwound even if this call is in a destructor, which must not be.
        let catches_for_destructor = running.interrupts.shielded.get()
            && trigger.outer.is_null()
            && (running.interrupts.ending.get() || thread::panicking());
        let _uncaught = catches_for_destructor.then(|| {
            scopeguard::guard(running.interrupts.is_caught.replace(true), |was| {
                running.interrupts.is_caught.set(was)
            })
        });
        let ended = with_value(&running.interrupts.trigger, &trigger, || {
            panic::catch_unwind(AssertUnwindSafe(body))
        });
        let has_failed_hook = running.interrupts.failed_hook.get() == Some(ours);
        if has_failed_hook {
            running.interrupts.failed_hook.set(None);
        }
        match ended {
            Ok(value) => (!trigger.interrupted_a_wait.get()).then_some(value),
            Err(payload)
                if payload
                    .downcast_ref()
                    .map_or(has_failed_hook, |Unwind(cause)| *cause == ours) =>
            {
                None
            }
            Err(payload) => panic::resume_unwind(payload),
        }
    })
}

/// Whether the caller is part of an operation that runs in a grace.
pub(crate) fn is_in_grace() -> bool {
    current::try_with(|running| {
        running.is_some_and(|running| {
            running.interrupts.grace.is_in_use.get()
                || running.triggers().any(|trigger| trigger.grace.is_in_use.get())
        })
    })
}

/// Whether a cancellation could unwind the caller.
pub(crate) fn may_unwind() -> bool {
    current::with(PollContext::may_unwind)
}

/// Unwinds if a wait here would.
pub(crate) fn unwind_if_interrupted() {
    current::with(|running| {
        running.may_unwind().then(|| running.interruption().map(Interruption::unwind))
    });
}

/// Whether a wait here would be interrupted: the job is cancelled, or an enclosing
/// [`timeout`](crate::fiber::timeout) has passed. Long computations can ask this to end early.
///
/// It is `false` under [`shield`], whatever has happened outside it.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let cruncher = fiber::spawn(|| while !fiber::is_cancelled() {});
/// cruncher.cancel();
/// let _ended = cruncher.join();
/// ```
pub fn is_cancelled() -> bool {
    current::try_with(|running| {
        running.is_some_and(|running| {
            running.heeds_cancellation() || running.fired_triggers().next().is_some()
        })
    })
}

/// Calls `body` with its waits safe from cancellation, and from timeouts set outside it.
///
/// A [`timeout`](crate::fiber::timeout) inside still fires, even in a destructor that a panic or a
/// cancellation runs. The cancellation is not lost: it arrives at the first wait after the shield.
/// Use it for cleanup that reads or needs more than a second, or to wait for C code that still
/// holds a buffer.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber;
///
/// struct Journal;
///
/// impl Drop for Journal {
///     fn drop(&mut self) {
///         let flush = || fiber::sleep(Duration::from_millis(1));
///         let _ = fiber::shield(|| fiber::timeout(Duration::from_secs(5), flush));
///     }
/// }
/// # drop(Journal);
/// ```
pub fn shield<T>(body: impl FnOnce() -> T) -> T {
    current::with(|running| {
        let body = || with_value(&running.interrupts.is_caught, false, body);
        with_value(&running.interrupts.shielded, true, || {
            with_value(&running.interrupts.trigger, ptr::null(), body)
        })
    })
}

/// Calls `body` so that no cancellation or timeout unwinds it, as is needed under C frames.
///
/// Waits that return an error for cancellation still do. The others go on waiting.
///
/// ```
/// use fiber_bridge::fiber;
///
/// extern "C" fn callback() -> i32 {
///     fiber::block_on(async { 7 })
/// }
///
/// assert_eq!(fiber::no_unwind(|| callback()), 7);
/// ```
pub fn no_unwind<T>(body: impl FnOnce() -> T) -> T {
    current::with(|running| with_value(&running.interrupts.no_unwind, true, body))
}
