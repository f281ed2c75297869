//! Single waits on descriptors that must stay out of every epoll instance, such as another one.
//!
//! Whoever looks for a reactor's events passes these to `poll(2)`, beside the reactor's own.

use std::fmt;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::reactor::Reactor;

/// A waker that a reactor holds until a descriptor may be readable. Dropping this takes it back.
pub struct Polled {
    reactor: Arc<Reactor>,
    key: usize,
}

impl Polled {
    /// Returns `None` if the reactor is closed, or has as many of these as it takes.
    pub(crate) fn new(reactor: Arc<Reactor>, fd: RawFd, waker: &Waker) -> Option<Polled> {
        let mut table = (!reactor.process.is_ancestor()).then(|| reactor.polled.lock())?;
        let (key, is_being_polled) = (table.insert(fd, waker)?, table.is_being_polled());
        drop(table);
        reactor.source_count.fetch_add(1, Relaxed);
        if is_being_polled {
            reactor.wake();
        }
        Some(Polled { reactor, key })
    }

    /// Whether the waker has been woken, or is about to be.
    pub fn has_ended(&self) -> bool {
        self.reactor.process.is_ancestor() || self.reactor.polled.lock().has_ended(self.key)
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        if self.reactor.process.is_ancestor() {
            return;
        }
        let mut table = self.reactor.polled.lock();
        let (waker, is_being_polled) = (table.remove(self.key), table.is_being_polled());
        drop(table);
        self.reactor.source_count.fetch_sub(1, Relaxed);
        // `poll` would keep the file open.
        if waker.is_some() && is_being_polled {
            self.reactor.wake();
        }
    }
}

impl fmt::Debug for Polled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Polled").field("has_ended", &self.has_ended()).finish()
    }
}

#[cfg(all(test, not(fiber_bridge_loom)))]
mod tests {
    use std::io::{self, Write};
    use std::os::fd::AsRawFd;
    use std::thread;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::driver::Clock;

    const DEADLINE: Duration = Duration::from_secs(60);

    /// Calls `change` while another thread sleeps on the reactor, and fails unless that wakes it.
    fn waking<T>(reactor: &Reactor, sleep: fn(&Reactor), change: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let value = thread::scope(|scope| {
            scope.spawn(|| sleep(reactor));
            while !reactor.polled.lock().is_being_polled() {
                assert!(start.elapsed() < DEADLINE, "it does not sleep");
                thread::yield_now();
            }
            change()
        });
        assert!(start.elapsed() < DEADLINE, "it has slept on");
        reactor.drive();
        value
    }

    #[test]
    fn a_sleeper_wakes_for_a_new_wait_its_withdrawal_and_its_event() {
        let sleeps: [fn(&Reactor); 2] = [
            |reactor| reactor.driver().sleep(Some(DEADLINE)),
            |reactor| _ = Reactor::sleep_on_all(&[reactor], Some(DEADLINE)),
        ];
        for sleep in sleeps {
            let reactor = Arc::new(Reactor::new(Arc::new(Clock::new(false))).unwrap());
            let (reader, mut writer) = io::pipe().unwrap();
            let begin = || Polled::new(reactor.clone(), reader.as_raw_fd(), Waker::noop()).unwrap();
            let [withdrawn, kept] = [(); 2].map(|()| waking(&reactor, sleep, begin));
            waking(&reactor, sleep, || drop(withdrawn));
            assert!(!kept.has_ended());
            waking(&reactor, sleep, || writer.write_all(b"x").unwrap());
            assert!(kept.has_ended());
        }
    }
}
