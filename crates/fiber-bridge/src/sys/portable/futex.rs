//! Sleeping on a word of memory, by way of a table of sleepers and a condition variable for each.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::sys::posix::thread::KeepErrno;

/// A prime, so that words at any regular distance spread over all of them.
const BUCKETS: usize = 251;

struct Sleeper {
    word: usize,
    woken: Arc<Condvar>,
}

type Table = [Mutex<Vec<Sleeper>>; BUCKETS];

/// Null until it is needed. A forked child starts a new one, since the old may be locked for ever.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

pub(in crate::sys) fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let (_errno, mut sleepers) = (KeepErrno::new(), bucket(word));
    // Whoever changes the word takes the lock afterwards, and then finds this sleeper.
    if word.load(Relaxed) != expected {
        return;
    }
    let woken = Arc::new(Condvar::new());
    sleepers.push(Sleeper { word: word.as_ptr().addr(), woken: woken.clone() });
    let mut sleepers = match limit {
        None => woken.wait(sleepers).unwrap_or_else(PoisonError::into_inner),
        Some(limit) => {
            woken.wait_timeout(sleepers, limit).unwrap_or_else(PoisonError::into_inner).0
        }
    };
    sleepers.retain(|sleeper| !Arc::ptr_eq(&sleeper.woken, &woken));
}

pub(in crate::sys) fn wake_one(word: *const AtomicU32) {
    let (_errno, mut sleepers) = (KeepErrno::new(), bucket(word));
    if let Some(index) = sleepers.iter().position(|sleeper| sleeper.word == word.addr()) {
        let sleeper = sleepers.remove(index);
        drop(sleepers);
        sleeper.woken.notify_one();
    }
}

fn bucket(word: *const AtomicU32) -> MutexGuard<'static, Vec<Sleeper>> {
    // SAFETY: a table is never freed once it has been published.
    let table = unsafe { TABLE.load(Acquire).as_ref() }.unwrap_or_else(start_table);
    table[word.addr() % BUCKETS].lock().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
fn start_table() -> &'static Table {
    extern "C" fn forget() {
        TABLE.store(ptr::null_mut(), Relaxed);
    }
    let new = Box::into_raw(Box::new([const { Mutex::new(Vec::new()) }; BUCKETS]));
    // SAFETY: the handler makes one store. The table that has lost the race was never published.
    unsafe {
        libc::pthread_atfork(None, None, Some(forget));
        match TABLE.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) {
            Ok(_) => &*new,
            Err(first) => {
                drop(Box::from_raw(new));
                &*first
            }
        }
    }
}
