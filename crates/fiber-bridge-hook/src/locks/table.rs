//! The fibers that wait for locks, by the locks' addresses.
//!
//! # Rules
//!
//! 1. A waiter enlists, and then looks at its lock once more. A waker changes the lock, and then
//!    looks here. So one of them sees the other.
//! 2. Nothing is allocated or freed under a bucket's lock, since an allocator's unlock comes here.
//! 3. A waker in a critical section can take no lock and wake no job. It leaves the address for a
//!    thread that does so, and which wakes all who wait there. Every lock bears a needless wake-up.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{ptr, thread};

use fiber_bridge::{interpose, time};
use futures::task::AtomicWaker;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeAtomicLink, intrusive_adapter};

use super::allocator;
use super::deadline::Deadline;
use crate::clock::pause;
use crate::forking::PerProcess;
use crate::hook::{are_handlers_wrapped, aside, is_on, or_abort};
use crate::thread::interrupt::{Heed, interruptible};

/// The number of waiters, by a hash of their address. It spares most unlocks any more work.
static COUNTS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; _];
static BUCKETS: [PerProcess<Bucket>; 1 << 10] = [const { PerProcess::new(Bucket::new()) }; _];
/// The process in which the thread of rule 3 has been started, or zero, and the word that it sleeps on.
static SERVED_IN: AtomicU32 = AtomicU32::new(0);
static BELL: AtomicU32 = AtomicU32::new(0);
static STARTING: PerProcess<Mutex<()>> = PerProcess::new(Mutex::new(()));

/// A fiber yields after it has woken others this many times. Otherwise one that takes a lock or a
/// pool's connection again at once would keep it for ever from those on its worker. It is prime, so
/// as not to fall in step with a loop.
const WAKES_PER_TURN: u32 = 7;
/// The same for [parked](Place::take_parked) fibers.
const UNPARKS_PER_TURN: u32 = 251;
/// Stands for several overdue addresses.
const ALL: usize = usize::MAX;

struct Bucket {
    waiters: Mutex<Waiters>,
    /// The address that rule 3 has left, or zero.
    overdue: AtomicUsize,
}

struct Waiters {
    by_place: RBTree<ByPlace>,
    tickets: usize,
}

#[derive(Default)]
struct Waiter {
    link: RBTreeAtomicLink,
    address: usize,
    wakes_per_turn: u32,
    ticket: AtomicUsize,
    is_woken: AtomicBool,
    waker: AtomicWaker,
}

intrusive_adapter!(ByPlace = Arc<Waiter>: Waiter { link => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByPlace {
    type Key = (usize, usize);

    fn get_key(&self, waiter: &Waiter) -> Self::Key {
        (waiter.address, waiter.ticket.load(Relaxed))
    }
}

impl Bucket {
    const fn new() -> Bucket {
        let waiters = Waiters { by_place: RBTree::new(ByPlace::NEW), tickets: 0 };
        Bucket { waiters: Mutex::new(waiters), overdue: AtomicUsize::new(0) }
    }

    fn of(address: usize) -> &'static Bucket {
        &BUCKETS[hash(address) % BUCKETS.len()]
    }

    fn with<T>(&self, f: impl FnOnce(&mut Waiters) -> T) -> T {
        interpose::critical_section(|| {
            f(&mut self.waiters.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }

    /// Wakes the first `most` of those that wait at `address` now, and counts them. It also gives
    /// the wakes that one of them allows its waker in a turn.
    fn wake(&self, address: usize, most: usize) -> (usize, Option<u32>) {
        let mut last_ticket = None;
        let mut take = |waiters: &mut Waiters| {
            let last_ticket = *last_ticket.get_or_insert(waiters.tickets);
            let mut cursor = waiters.by_place.lower_bound_mut(Bound::Included(&(address, 0)));
            cursor
                .get()
                .filter(|it| it.address == address && it.ticket.load(Relaxed) <= last_ticket)?;
            let waiter = cursor.remove()?;
            count(address).fetch_sub(1, SeqCst);
            waiter.is_woken.store(true, Release);
            Some(waiter)
        };
        let woken = (0..most).map_while(|_| self.with(&mut take)).inspect(|it| it.waker.wake());
        woken.fold((0, None), |(count, _), waiter| (count + 1, Some(waiter.wakes_per_turn)))
    }

    fn wake_overdue(&self) {
        match self.overdue.swap(0, SeqCst) {
            0 => {}
            ALL => {
                let after = |last| {
                    let bound = Bound::Excluded(&(last, usize::MAX));
                    self.with(|waiters| {
                        waiters.by_place.lower_bound(bound).get().map(|it| it.address)
                    })
                };
                let addresses = std::iter::successors(after(0), |&last| after(last));
                addresses.for_each(|address| _ = self.wake(address, usize::MAX));
            }
            address => _ = self.wake(address, usize::MAX),
        }
    }
}

#[inline]
fn hash(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48
}

#[inline]
fn count(address: usize) -> &'static AtomicU32 {
    &COUNTS[hash(address)]
}

/// A fiber's place among the waiters at one address.
#[must_use]
pub(super) struct Place(Arc<Waiter>);

impl Place {
    pub(super) fn take(address: usize) -> Place {
        Place::enlist(address, WAKES_PER_TURN)
    }

    /// For std's `park`. Its channels unpark under a lock, so a waker that yields holds others up.
    pub(super) fn take_parked(address: usize) -> Place {
        Place::enlist(address, UNPARKS_PER_TURN)
    }

    fn enlist(address: usize, wakes_per_turn: u32) -> Place {
        let waiter = Arc::new(Waiter { address, wakes_per_turn, ..Waiter::default() });
        Bucket::of(address).with(|waiters| {
            waiters.tickets += 1;
            waiter.ticket.store(waiters.tickets, Relaxed);
            waiters.by_place.insert(waiter.clone());
            count(address).fetch_add(1, SeqCst);
        });
        fence(SeqCst);
        Place(waiter)
    }

    /// Suspends until the fiber is woken or the deadline has passed, and says whether it was woken.
    pub(super) fn wait(self, deadline: Deadline) -> bool {
        interpose::wait_for_lock(self.end(deadline));
        self.leave()
    }

    /// [`wait`](Self::wait) at a cancellation point. `None` means that it was [`interruptible`].
    pub(super) fn wait_heeding(self, heed: Heed, deadline: Deadline) -> Option<bool> {
        let ended = {
            let mut end = pin!(interruptible(heed, poll_fn(self.end(deadline))));
            interpose::wait_for_lock(|cx| end.as_mut().poll(cx))
        };
        match ended {
            Some(()) => return Some(self.leave()),
            None => self.pass_on(),
        }
        None
    }

    fn end(&self, deadline: Deadline) -> impl FnMut(&mut Context<'_>) -> Poll<()> {
        let mut timer = None;
        move |cx| {
            self.0.waker.register(cx.waker());
            while !self.0.is_woken.load(Acquire) {
                let Some(left) = deadline.time_left() else { return Poll::Pending };
                if left.is_zero() {
                    break;
                }
                ready!(Pin::new(timer.get_or_insert_with(|| time::sleep(left))).poll(cx));
                timer = None;
            }
            Poll::Ready(())
        }
    }

    /// Gives the place up, and says whether a wake-up has been spent on it.
    #[must_use]
    pub(super) fn leave(self) -> bool {
        let key = ByPlace::NEW.get_key(&self.0);
        let remove = |waiters: &mut Waiters| waiters.by_place.find_mut(&key).remove();
        let removed = (!self.0.is_woken.load(Acquire)).then(|| Bucket::of(key.0).with(remove));
        removed.flatten().inspect(|_| _ = count(key.0).fetch_sub(1, SeqCst)).is_none()
    }

    /// Gives the place up, and any wake-up to the next in line.
    pub(super) fn pass_on(self) {
        let address = self.0.address;
        if self.leave() {
            wake(address, 1);
        }
    }
}

/// Calls `attempt` until it has an answer, each time that `address` is woken. It gives `ETIMEDOUT`
/// after a last try at the deadline.
pub(super) fn retry(
    address: usize,
    deadline: Deadline,
    attempt: impl FnMut() -> Option<libc::c_int>,
) -> libc::c_int {
    retry_after(address, |place| Some(place.wait(deadline)), attempt)
}

/// [`retry`] with a `wait` that may be interrupted, which gives `EINTR`.
pub(super) fn retry_after(
    address: usize,
    wait: impl Fn(Place) -> Option<bool>,
    mut attempt: impl FnMut() -> Option<libc::c_int>,
) -> libc::c_int {
    loop {
        let place = Place::take(address);
        if let Some(answer) = attempt() {
            place.pass_on();
            return answer;
        }
        let Some(is_woken) = wait(place) else { return libc::EINTR };
        match attempt() {
            Some(answer) => return answer,
            None if is_woken => {}
            None => return libc::ETIMEDOUT,
        }
    }
}

/// Wakes up to `most` of the fibers that wait at `address`, and counts those that it knows it has.
/// Any thread may call it, also in a signal handler. It does not read the address.
#[inline]
pub(super) fn wake(address: usize, most: usize) -> usize {
    if is_vacant(address) { 0 } else { wake_enlisted(address, most) }
}

/// Whether no fiber waits at `address`, for a caller that has just released the lock there.
#[inline]
pub(super) fn is_vacant(address: usize) -> bool {
    // On x86-64, each of glibc's releases is a full barrier.
    if cfg!(not(target_arch = "x86_64")) {
        fence(SeqCst);
    }
    count(address).load(SeqCst) == 0
}

#[cold]
fn wake_enlisted(address: usize, most: usize) -> usize {
    thread_local!(static WAKES: Cell<u32> = const { Cell::new(0) });

    // These are the parent's waiters, and a thread that this child lacks may hold their bucket.
    if SERVED_IN.load(SeqCst) != interpose::process_number() {
        return 0;
    }
    let bucket = Bucket::of(address);
    if interpose::critical_depth() > 0 || !are_handlers_wrapped() {
        let join = |held| Some(if held == 0 || held == address { address } else { ALL });
        let _always_stored = bucket.overdue.fetch_update(SeqCst, SeqCst, join);
        ring();
        return 0;
    }
    let (woken, wakes_per_turn) = aside(|| or_abort(|| bucket.wake(address, most)));
    if let Some(period) = wakes_per_turn {
        WAKES.set(WAKES.get().wrapping_add(1));
        if WAKES.get().is_multiple_of(period) && is_on() && interpose::may_suspend_in_lock() {
            aside(|| or_abort(|| pause(Duration::ZERO)));
        }
    }
    woken
}

/// Whether the caller, which is in a hook's body, may wait in the table.
pub(super) fn may_suspend() -> bool {
    interpose::may_suspend_in_lock() && is_served()
}

/// Has the thread of rule 3 [probe](allocator::probe) a mutex.
pub(super) fn probe(address: usize) {
    allocator::suspect(address);
    ring();
}

/// Wakes the thread of rule 3, which also resumes the virtual threads that a signal handler could not.
pub(crate) fn ring() {
    if BELL.swap(1, SeqCst) == 0 {
        aside(|| use_bell(libc::FUTEX_WAKE, 1));
    }
}

fn use_bell(operation: libc::c_int, value: u32) {
    let (operation, forever) = (operation | libc::FUTEX_PRIVATE_FLAG, ptr::null::<u8>());
    // SAFETY: the word is a static.
    unsafe { libc::syscall(libc::SYS_futex, BELL.as_ptr(), operation, value, forever) };
}

/// Starts the thread of rule 3 if there is none yet, and says whether there is one.
pub(super) fn is_served() -> bool {
    let here = interpose::process_number();
    // A child that was forked past libc has not renewed the buckets, and cannot use them.
    if let process @ 1.. = SERVED_IN.load(SeqCst) {
        return process == here;
    }
    let serve = || loop {
        use_bell(libc::FUTEX_WAIT, 0);
        BELL.store(0, SeqCst);
        BUCKETS.iter().for_each(|bucket| bucket.wake_overdue());
        crate::thread::nudge_overdue();
        allocator::probe();
    };
    let _alone = STARTING.lock();
    let start = || {
        interpose::start_kernel_thread::<()>(
            thread::Builder::new().name("fiber-locks".into()),
            serve,
        )
    };
    if SERVED_IN.load(SeqCst) == 0 && start().is_ok() {
        SERVED_IN.store(here, SeqCst);
    }
    SERVED_IN.load(SeqCst) == here
}

/// # Safety
///
/// As for [`PerProcess::renew`].
pub(crate) unsafe fn forget_all() {
    // SAFETY: passed on to the caller.
    unsafe { STARTING.renew(Mutex::new(())) };
    if SERVED_IN.swap(0, SeqCst) == 0 {
        return;
    }
    // The counts stay too high, which only costs the child's wakers a look.
    for bucket in &BUCKETS {
        // SAFETY: passed on to the caller.
        unsafe { bucket.renew(Bucket::new()) };
    }
}
