//! The state machine behind `RwLock`: a count of shares, who holds them, and a wait list.
//!
//! A reader takes one share and a writer takes them all. Readers queue in order, so a waiting writer
//! holds back new ones. That would deadlock a reader that comes back for a second share, so the
//! lock records who reads, and lets those past the queue.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::context::{WaitReason, block_on, on_fiber_stack};
use crate::sync::blocking::{Deadline, cooperate, eagerly, operate};
use crate::sync::caller::Caller;
use crate::wait_list::{Key, Monitor, Request, WaitList, Wakeups};

/// More than there can be guards, even if they are forgotten as fast as they can be made.
const ALL: usize = usize::MAX >> 1;
const MAJORITY: usize = ALL / 2 + 1;

/// Who has taken a read guard. Mistaking one for another only lets a reader in early.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sync) enum Reader {
    Job(Caller),
    /// A task of another executor, known by the address in its waker.
    Task(usize),
}

impl Reader {
    pub(super) fn current() -> Self {
        Self::Job(Caller::current())
    }

    /// The task that awaits this.
    pub(super) async fn awaiting() -> Self {
        if on_fiber_stack() {
            return Self::current();
        }
        poll_fn(|cx| Poll::Ready(Self::Task(cx.waker().data().addr()))).await
    }
}

#[derive(Clone, Copy)]
pub(in crate::sync) enum Access {
    Read(Reader),
    Write,
    Upgradable(Reader),
    /// From `Upgradable` to `Write`. It comes before everybody else.
    Upgrade(Reader),
}

impl Access {
    #[inline(always)]
    fn request(self) -> Request {
        match self {
            Self::Read(_) => Request::in_order(1),
            Self::Upgradable(_) => Request::in_order(MAJORITY),
            Self::Write => Request::barging(ALL),
            Self::Upgrade(_) => Request::barging(ALL - MAJORITY),
        }
    }

    #[inline(always)]
    fn reader(self) -> Option<Reader> {
        if let Self::Read(reader) | Self::Upgradable(reader) = self { Some(reader) } else { None }
    }
}

pub(in crate::sync) struct Shares(Monitor<State>);

struct State {
    free: usize,
    readers: Readers,
    waiters: WaitList,
    upgrader: WaitList,
    upgrading: bool,
}

impl Shares {
    pub(super) const fn new() -> Self {
        Self(Monitor::new(State {
            free: ALL,
            readers: Readers { first: None, others: BTreeMap::new() },
            waiters: WaitList::new(),
            upgrader: WaitList::new(),
            upgrading: false,
        }))
    }

    pub(super) fn is_locked(&self) -> bool {
        self.0.with(|state, _| state.free < ALL)
    }

    pub(super) fn is_locked_exclusive(&self) -> bool {
        self.0.with(|state, _| state.free == 0)
    }

    pub(super) fn try_acquire(&self, access: Access) -> bool {
        cooperate();
        self.take(access)
    }

    /// Takes shares as a newcomer, and never lets other jobs run.
    #[inline(always)]
    pub(super) fn take(&self, access: Access) -> bool {
        let uncontended = self.0.with(
            #[inline(always)]
            |state, _| {
                let free = !state.is_contended() && state.free >= access.request().units;
                if free {
                    state.take(access);
                }
                free
            },
        );
        uncontended || self.take_contended(access)
    }

    #[cold]
    fn take_contended(&self, access: Access) -> bool {
        self.0.with(|state, wakeups| {
            let admitted = state.admits(None, access, wakeups);
            if admitted {
                state.take(access);
            }
            admitted
        })
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn acquire(&self, access: Access) {
        if eagerly(|| self.take(access).then_some(())).is_none() {
            block_on(self.acquire_async(access));
        }
    }

    pub(super) async fn acquire_by(&self, access: Access, deadline: Deadline) -> bool {
        deadline.limit(self.acquire_async(access)).await.is_some() || self.take(access)
    }

    pub(super) fn acquire_async(&self, access: Access) -> Acquiring<'_> {
        Acquiring { shares: self, access, key: None }
    }

    /// Gives back the shares of `held`, except for those of `kept`.
    #[inline(always)]
    pub(in crate::sync) fn release(&self, held: Access, kept: Option<Access>) {
        let contended = self.0.with(
            #[inline(always)]
            |state, _| {
                state.free += held.request().units;
                if let Some(reader) = held.reader() {
                    state.readers.remove(reader);
                }
                if let Some(kept) = kept {
                    state.take(kept);
                }
                state.is_contended()
            },
        );
        if contended {
            self.dispatch();
        }
    }

    #[cold]
    fn dispatch(&self) {
        self.0.with(State::dispatch);
    }
}

impl State {
    #[inline(always)]
    fn is_contended(&self) -> bool {
        self.upgrading || !self.waiters.is_idle()
    }

    /// The shares that the main list may give out.
    #[inline]
    fn on_offer(&self) -> usize {
        if self.upgrading { 0 } else { self.free }
    }

    #[inline(always)]
    fn admits(&mut self, key: Option<Key>, access: Access, wakeups: &mut Wakeups) -> bool {
        if let Access::Upgrade(_) = access {
            return self.free == ALL - MAJORITY;
        }
        if key.is_none() {
            // A release may be on its way to dispatch, with shares that are due to a waiter.
            self.dispatch(wakeups);
        }
        self.waiters.admits(key, access.request(), self.on_offer(), wakeups)
    }

    /// Whether this is a reader that has a guard already, and can be given another.
    fn readmits(&self, access: Access) -> bool {
        access.reader().is_some_and(|reader| self.readers.contains(reader))
            && self.free >= access.request().units
    }

    #[inline(always)]
    fn take(&mut self, access: Access) {
        self.free -= access.request().units;
        match access {
            Access::Read(reader) | Access::Upgradable(reader) => self.readers.add(reader),
            Access::Upgrade(reader) => self.readers.remove(reader),
            Access::Write => {}
        }
    }

    fn leave(&mut self, key: &mut Option<Key>, access: Access, wakeups: &mut Wakeups) {
        if let Access::Upgrade(_) = access {
            self.upgrading = false;
            self.upgrader.leave(key, 0, wakeups);
            self.dispatch(wakeups);
        } else {
            self.waiters.leave(key, self.on_offer(), wakeups);
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, wakeups: &mut Wakeups) {
        if !self.upgrading {
            self.waiters.dispatch(self.free, wakeups);
        } else if self.free == ALL - MAJORITY {
            self.upgrader.release_all(wakeups);
        }
    }
}

/// A wait for shares. It takes them in the poll that ends it.
pub(super) struct Acquiring<'a> {
    shares: &'a Shares,
    access: Access,
    key: Option<Key>,
}

impl Future for Acquiring<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { shares, access, ref mut key } = *self;
        operate(cx, WaitReason::Lock, |waker| {
            shares.0.with(|state, wakeups| {
                if state.admits(*key, access, wakeups) || state.readmits(access) {
                    state.take(access);
                    state.leave(key, access, wakeups);
                    return Poll::Ready(());
                }
                if let Access::Upgrade(_) = access {
                    state.upgrading = true;
                    state.upgrader.wait(key, access.request(), waker, 0, wakeups);
                } else {
                    state.waiters.wait(key, access.request(), waker, state.on_offer(), wakeups);
                }
                Poll::Pending
            })
        })
    }
}

impl Drop for Acquiring<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.key.is_some() {
            self.shares.0.with(|state, wakeups| state.leave(&mut self.key, self.access, wakeups));
        }
    }
}

/// One record for each read guard. The first is kept apart, so that a lone reader allocates nothing.
struct Readers {
    first: Option<Reader>,
    others: BTreeMap<Reader, usize>,
}

impl Readers {
    #[inline]
    fn add(&mut self, reader: Reader) {
        match self.first {
            None => self.first = Some(reader),
            Some(_) => *self.others.entry(reader).or_default() += 1,
        }
    }

    #[inline]
    fn remove(&mut self, reader: Reader) {
        if self.first == Some(reader) {
            self.first = None;
        } else if let Entry::Occupied(mut guards) = self.others.entry(reader) {
            *guards.get_mut() -= 1;
            if *guards.get() == 0 {
                guards.remove();
            }
        }
    }

    fn contains(&self, reader: Reader) -> bool {
        self.first == Some(reader) || self.others.contains_key(&reader)
    }
}
