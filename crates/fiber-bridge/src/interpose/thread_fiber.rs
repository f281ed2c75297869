//! The fiber under a virtual thread.
//!
//! It differs from others as a thread does. It inherits nothing, its carrier is new, no cancellation
//! reaches it, and a shutdown leaves it running, with the workers that it needs.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::carrier::{Carriers, SingleUse};
use crate::context::{self, Call, Job, JobKind, Options, Plan};
use crate::job::{self, ThreadName, ThreadPart, VirtualThread, WakeBits};
use crate::runtime::{Handle, current};
use crate::scheduler::{ThreadPermit, worker};
use crate::sys::cpu::FloatModes;
use crate::sys::lock::Mutex;
use crate::time;

/// A virtual thread's stack and identity, and then its job. They last until this has been dropped and
/// the job has ended.
pub struct ThreadFiber {
    carrier: SingleUse,
    permit: Mutex<Option<ThreadPermit>>,
    job: OnceLock<Job>,
}

impl ThreadFiber {
    /// Makes one on the current runtime, or else on the default one. `None` means that neither can
    /// run a thread with no kernel thread, or that there is no room for such a stack.
    pub fn reserve(stack_size: usize) -> Option<ThreadFiber> {
        let on = |runtime: Handle| {
            (runtime.carriers() == Carriers::Identities).then(|| runtime.admit_thread())?
        };
        let permit = Handle::try_current()
            .and_then(on)
            .or_else(|| on(current::default_with_identities()?))?;
        let carrier = SingleUse::new(&permit.scheduler().carriers, stack_size)?;
        Some(ThreadFiber { carrier, permit: Mutex::new(Some(permit)), job: OnceLock::new() })
    }

    /// The addresses of its stack.
    pub fn stack(&self) -> Range<usize> {
        self.carrier.stack()
    }

    /// Calls `visitor` in its identity, before it is started.
    pub fn visit<R: Send>(&mut self, visitor: impl FnOnce() -> R + Send) -> R {
        self.carrier.visit(visitor)
    }

    /// Has it run `thread`, with hooks on and the caller's floating-point modes.
    ///
    /// # Panics
    ///
    /// If it has been started before.
    #[track_caller]
    pub fn start(&self, name: [u8; 16], thread: Arc<dyn VirtualThread>) {
        let permit = self.permit.lock().take().expect("a thread is started once");
        let (carrier, scheduler) = (self.carrier.lend(), permit.scheduler().clone());
        let spec = carrier.as_ref().map(|carrier| carrier.spec());
        let part = Box::new(ThreadPart {
            name: ThreadName::default(),
            thread: Arc::downgrade(&thread),
            carrier: Mutex::new(carrier),
            timer: |time| Box::pin(time::sleep(time)),
            hooked_waits: 0.into(),
        });
        part.name.set(name);
        let modes = FloatModes::reset();
        modes.restore();
        let body = move || {
            modes.restore();
            context::interpose::enable(|| thread.run());
            if thread.is_pinned() {
                worker::spend_thread();
            }
            drop(permit);
        };
        let options = Options {
            carrier: spec,
            uncancellable: true,
            thread: Some(part),
            ..Options::default()
        };
        // SAFETY: the closure is `Send`, and borrows nothing.
        let (job, _detached) = unsafe {
            job::create(Call::new(body), Plan::new(JobKind::VirtualThread).with(options))
        };
        self.job.get_or_init(|| Job::clone(&job));
        scheduler.submit(job);
    }

    /// Has it resumed if it is suspended. Its wait goes on afterwards.
    pub fn nudge(&self) {
        self.job.get().inspect(|job| job.wake(WakeBits::NUDGE));
    }

    /// The name that dumps show, padded with zeroes.
    pub fn name(&self) -> [u8; 16] {
        self.part().map(|part| part.name.get()).unwrap_or_default()
    }

    /// Changes that name.
    pub fn set_name(&self, name: [u8; 16]) {
        self.part().inspect(|part| part.name.set(name));
    }

    fn part(&self) -> Option<&ThreadPart> {
        self.job.get()?.thread()
    }
}

impl fmt::Debug for ThreadFiber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ThreadFiber").field(&self.part()).finish()
    }
}
