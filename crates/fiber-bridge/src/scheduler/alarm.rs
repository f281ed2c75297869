//! How the watchdog is woken. It sleeps while no worker is busy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::driver::{Clock, Reactor};

pub(crate) struct Alarm {
    pub(crate) reactor: Reactor,
    /// The watchdog sets this, and then looks whether any worker is busy.
    pub(crate) is_asleep: AtomicBool,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Alarm> {
        let reactor = Reactor::new(Arc::new(Clock::new(false)))?;
        Ok(Alarm { reactor, is_asleep: AtomicBool::new(false) })
    }

    pub(crate) fn ring(&self) {
        self.reactor.wake();
    }

    /// Called after a change that the watchdog has to keep an eye on.
    #[inline]
    pub(crate) fn ring_if_asleep(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.ring();
        }
    }
}
