//! A kernel thread that behaves as a coroutine: it runs only while its resumer sleeps.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::CarrierError;
use super::budget::BUDGET;
use super::spec::{Kind, Spec};
use crate::sys::Parker;
use crate::sys::cpu::FloatModes;
use crate::sys::critical;
use crate::sys::lock::Mutex;
use crate::sys::thread::{self as kernel, Joinable, KernelThread};

/// Room for what glibc and std put at the top of a thread's stack.
const HEADROOM: usize = 32 << 10;
/// A thread's stack and its stack for signals, each with a guard.
const MAPPINGS: usize = 4;
/// How often a thread that stays for its child processes looks whether they have gone.
const LINGER: Duration = Duration::from_millis(200);

/// The two sides wake each other in turn, so only one runs at a time.
#[derive(Default)]
pub(super) struct ThreadCoroutine {
    to_carrier: Parker,
    to_resumer: Parker,
    thread: OnceLock<KernelThread>,
    joinable: Mutex<Option<Joinable>>,
}

impl ThreadCoroutine {
    /// Runs `body` on a new thread, until it calls [`suspend`](Self::suspend), which it must. It
    /// is told the bounds of its stack.
    pub(super) fn start(
        spec: Spec,
        body: impl FnOnce(Arc<ThreadCoroutine>, Range<usize>) + Send + 'static,
    ) -> Result<(), CarrierError> {
        BUDGET.lock().admit(spec.size + HEADROOM, MAPPINGS)?;
        let coroutine = Arc::new(ThreadCoroutine::default());
        let own = coroutine.clone();
        let main = move || {
            FloatModes::reset();
            own.thread.get_or_init(KernelThread::current);
            let here = crate::sys::cpu::Registers::here().sp;
            let bottom = kernel::stack().map_or(here - spec.size, |stack| stack.start);
            body(own, bottom..here);
            while spec.kind != Kind::Dedicated && kernel::has_children() {
                thread::sleep(LINGER);
            }
        };
        let builder = thread::Builder::new().name("fiber-carrier".into());
        let thread = critical::start_thread(builder.stack_size(spec.size + HEADROOM), main);
        *coroutine.joinable.lock() = Some(thread.map_err(|_| CarrierError::Threads)?.into());
        coroutine.to_resumer.park();
        Ok(())
    }

    pub(super) fn thread(&self) -> Option<KernelThread> {
        self.thread.get().copied()
    }

    #[inline(never)]
    pub(super) fn resume(&self) {
        self.to_carrier.unpark();
        self.to_resumer.park();
    }

    #[inline(never)]
    pub(super) fn suspend(&self) {
        self.to_resumer.unpark();
        self.to_carrier.park();
    }

    /// Resumes the thread for the last time, and does not wait for it.
    pub(super) fn dismiss(&self) -> Option<Joinable> {
        self.to_carrier.unpark();
        self.joinable.lock().take()
    }
}
