//! An `RwLock` has this state machine: a count of shares, who holds them, and a wait list.
//!
//! A reader takes one share and a writer takes them all. Readers queue in order, so a waiting writer
//! holds back new ones. That would deadlock a reader that comes back for a second share, so the
//! lock records who reads, and lets those past the queue.
//!
//! The futures of one task may overlap for ever, though, and must not starve the writer. So a guard
//! that a future got past the queue lets the next one follow only after a delay. The delays grow
//! while the writer waits, so that in the end one outlasts any guard that is not waiting for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::caller::Caller;
use super::deadline::Deadline;
use super::fast_path::{cooperate, eagerly};
use crate::context::{WaitReason, block_on, budget, on_fiber_stack};
use crate::wait_list::{Key, Monitor, Request, WaitList, Wakeups, rescuer};

/// More than there can be guards, even if they are forgotten as fast as they can be made.
const ALL: usize = usize::MAX >> 1;
const MAJORITY: usize = ALL / 2 + 1;
/// The first delay of a read that follows another past the queue.
const LEAST_DELAY: Duration = Duration::from_millis(10);

/// Who has taken a read guard, and how. Mistaking one for another only lets a reader in early.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reader {
    id: Id,
    /// Whether it is a future that has gone past the queue.
    overtook: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Id {
    Job(Caller),
    /// A task of another executor, known by the address in its waker.
    Task(usize),
}

impl Reader {
    #[inline]
    pub(super) fn current() -> Self {
        Self { id: Id::Job(Caller::current()), overtook: false }
    }

    /// The task that awaits this.
    pub(super) fn awaiting() -> impl Future<Output = Self> {
        poll_fn(|cx| {
            let task = Self { id: Id::Task(cx.waker().data().addr()), overtook: false };
            Poll::Ready(if on_fiber_stack() { Self::current() } else { task })
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Access {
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
            Self::Upgrade(_) => Request::urgent(ALL - MAJORITY),
        }
    }

    #[inline(always)]
    fn reader(self) -> Option<Reader> {
        if let Self::Read(reader) | Self::Upgradable(reader) = self { Some(reader) } else { None }
    }
}

pub(super) struct Shares(Monitor<State>);

// None of the user's code runs while the state is being changed.
impl std::panic::UnwindSafe for Shares {}

struct State {
    free: usize,
    readers: Readers,
    waiters: WaitList,
    /// When a read was first delayed for the sake of a writer that is still in the queue.
    delaying_since: Option<Instant>,
}

impl Shares {
    pub(super) const fn new() -> Self {
        Self(Monitor::new(State {
            free: ALL,
            readers: Readers { first: None, others: BTreeMap::new() },
            waiters: WaitList::new(),
            delaying_since: None,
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
                let free = state.waiters.is_idle() && state.free >= access.request().units;
                if free {
                    state.take(access);
                }
                free
            },
        );
        uncontended || self.take_contended(access)
    }

    /// Takes a share past any waiter if somebody is reading already, and otherwise as a newcomer.
    pub(super) fn take_recursive(&self, reader: Reader) -> bool {
        let joined = self.0.with(|state, _| {
            let is_read = (1..ALL).contains(&state.free);
            if is_read {
                state.take(Access::Read(reader));
            }
            is_read
        });
        joined || self.take(Access::Read(reader))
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
        Acquiring { shares: self, access, key: None, may_overlap: false, overtakes_at: None }
    }

    /// A read by a future, whose task can go on with others meanwhile. Gives the guard's reader.
    pub(super) async fn read_async(&self) -> Reader {
        let mut acquiring = self.acquire_async(Access::Read(Reader::awaiting().await));
        acquiring.may_overlap = true;
        (&mut acquiring).await;
        acquiring.access.reader().expect("it is a read")
    }

    /// Gives back the shares of `held`, except for those of `kept`.
    #[inline(always)]
    pub(super) fn release(&self, held: Access, kept: Option<Access>) {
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
                !state.waiters.is_idle()
            },
        );
        if contended {
            self.dispatch();
        }
    }

    #[cold]
    fn dispatch(&self) {
        self.0.with(|state, wakeups| state.waiters.dispatch(state.free, wakeups));
    }
}

impl State {
    #[inline(always)]
    fn admits(&mut self, key: Option<Key>, access: Access, wakeups: &mut Wakeups) -> bool {
        if let Access::Upgrade(_) = access {
            return self.free == ALL - MAJORITY;
        }
        if key.is_none() {
            // A release may be on its way to dispatch, with shares that are due to a waiter.
            self.waiters.dispatch(self.free, wakeups);
        }
        self.waiters.admits(key, access.request(), self.free, wakeups)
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

    #[inline]
    fn leave(&mut self, key: &mut Option<Key>, access: Access, wakeups: &mut Wakeups) {
        if key.is_some() {
            self.waiters.leave(key, self.free, wakeups);
            if access.reader().is_none() || self.waiters.is_idle() {
                self.delaying_since = None;
            }
        }
    }
}

/// A wait for shares. It takes them in the poll that ends it.
pub(super) struct Acquiring<'a> {
    shares: &'a Shares,
    access: Access,
    key: Option<Key>,
    /// Whether its job can drop other guards while this waits.
    may_overlap: bool,
    /// When the delay ends, if there is one.
    overtakes_at: Option<Instant>,
}

impl Acquiring<'_> {
    /// Whether this is a reader that has a guard already, and may now go past the queue for another.
    #[cold]
    fn overtakes(&mut self, state: &mut State) -> bool {
        let delay_ends = self.overtakes_at.take();
        let Some(Reader { id, .. }) = self.access.reader() else { return false };
        let holds = |overtook| state.readers.contains(Reader { id, overtook });
        if state.free < self.access.request().units || !(holds(false) || holds(true)) {
            return false;
        }
        if !self.may_overlap {
            return true;
        }
        if !holds(false) {
            let now = Instant::now();
            let since = *state.delaying_since.get_or_insert(now);
            let due = delay_ends.unwrap_or(now + (now - since).max(LEAST_DELAY));
            if now < due {
                self.overtakes_at = Some(due);
                return false;
            }
        }
        self.access = Access::Read(Reader { id, overtook: true });
        true
    }
}

impl Future for Acquiring<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (shares, this) = (self.shares, &mut *self);
        budget::operate(cx, WaitReason::Lock, |waker| {
            let poll = shares.0.with(|state, wakeups| {
                if state.admits(this.key, this.access, wakeups) || this.overtakes(state) {
                    state.take(this.access);
                    state.leave(&mut this.key, this.access, wakeups);
                    return Poll::Ready(());
                }
                state.waiters.wait(
                    &mut this.key,
                    this.access.request(),
                    waker,
                    state.free,
                    wakeups,
                );
                Poll::Pending
            });
            if poll.is_pending() && this.overtakes_at.is_some() {
                rescuer::wake_soon(waker);
            }
            poll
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
