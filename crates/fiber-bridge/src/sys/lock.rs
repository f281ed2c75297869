//! The runtime's own blocking locks. To wait for one or to hold it is a [critical section](critical).
//!
//! parking_lot's would not do under hooks. A fiber that waits for one of the program's is suspended
//! inside parking_lot, with its thread's one queue entry in use, and to suspend it takes these.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crossbeam_utils::Backoff;
use parking_lot::lock_api::{self, GuardNoSend};

use super::critical;
use super::parker::Parker;
use super::platform::futex;

pub(crate) type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub(crate) type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;
/// For a value that is hardly ever written, since a wait for it is polled.
pub(crate) type RwLock<T> = lock_api::RwLock<RawRwLock, T>;
pub(crate) type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;
pub(crate) type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

pub(crate) struct RawMutex(AtomicU32);

// SAFETY: only a change from `FREE` takes it, and that acquires what `unlock` has released.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        critical::enter();
        if !self.take() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        enter_if(|| self.take())
    }

    #[inline]
    unsafe fn unlock(&self) {
        let word = &raw const self.0;
        if self.0.swap(FREE, Release) == CONTENDED {
            futex::wake_one(word);
        }
        critical::leave();
    }
}

impl RawMutex {
    #[inline]
    fn take(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn lock_contended(&self) {
        let backoff = Backoff::new();
        while !backoff.is_completed() {
            backoff.snooze();
            if self.0.load(Relaxed) == FREE && self.take() {
                return;
            }
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            futex::wait(&self.0, CONTENDED, None);
        }
    }
}

/// The bit of a writer that has the lock or is next. The rest counts readers.
const WRITER: u32 = 1 << 31;

pub(crate) struct RawRwLock(AtomicU32);

// SAFETY: a reader enters only while `WRITER` is clear. The one who has set that enters once the
// readers have left. Each entry acquires what the exits have released.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self(AtomicU32::new(FREE));

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock_shared(&self) {
        critical::enter();
        if !self.add_reader() {
            poll_until(|| self.add_reader());
        }
    }

    fn try_lock_shared(&self) -> bool {
        enter_if(|| self.add_reader())
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.0.fetch_sub(1, Release);
        critical::leave();
    }

    fn lock_exclusive(&self) {
        critical::enter();
        poll_until(|| self.0.fetch_or(WRITER, Acquire) & WRITER == 0);
        poll_until(|| self.0.load(Acquire) == WRITER);
    }

    fn try_lock_exclusive(&self) -> bool {
        enter_if(|| self.0.compare_exchange(FREE, WRITER, Acquire, Relaxed).is_ok())
    }

    unsafe fn unlock_exclusive(&self) {
        self.0.store(FREE, Release);
        critical::leave();
    }
}

impl RawRwLock {
    #[inline]
    fn add_reader(&self) -> bool {
        let add = |state| (state & WRITER == 0).then_some(state + 1);
        self.0.fetch_update(Acquire, Relaxed, add).is_ok()
    }
}

/// Enters a critical section if `take` gets its lock.
#[inline]
pub(crate) fn enter_if(take: impl FnOnce() -> bool) -> bool {
    let is_taken = take();
    if is_taken {
        critical::enter();
    }
    is_taken
}

/// Spins, then yields, and then sleeps. Yielding does not help a holder that was preempted and has
/// a lower priority.
#[cold]
pub(crate) fn poll_until(mut is_done: impl FnMut() -> bool) {
    const NAP: Duration = Duration::from_micros(50);
    let backoff = Backoff::new();
    while !is_done() {
        match backoff.is_completed() {
            true => _ = Parker::default().park_for(Some(NAP)),
            false => backoff.snooze(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn holders_exclude_each_other() {
        let (mutex, rwlock) = (Mutex::new(0), RwLock::new([0; 2]));
        let work = || {
            for round in 0..2000 {
                let mut count = mutex.lock();
                let seen = *count;
                if round % 100 == 0 {
                    thread::sleep(Duration::from_micros(100));
                }
                *count = seen + 1;
                drop(count);
                rwlock.write().iter_mut().for_each(|half| *half += 1);
                let pair = rwlock.read();
                assert!(pair[0] == pair[1] && rwlock.try_write().is_none());
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        assert_eq!((mutex.into_inner(), rwlock.into_inner()), (8000, [8000; 2]));
    }
}
