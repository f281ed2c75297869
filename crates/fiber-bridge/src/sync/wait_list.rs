//! The queue in which every primitive keeps its waiters.

use std::task::Waker;

use slab::Slab;

use super::monitor::Wakeups;

/// How many times a waiter may be woken only to find that a newcomer was quicker.
pub(crate) const PATIENCE: u8 = if cfg!(fiber_bridge_loom) { 1 } else { 4 };

/// A list that empties keeps room for this many waiters.
const KEPT_CAPACITY: usize = 256;

/// A first-in, first-out queue of waiters, each with a `W` that says what it waits for.
///
/// A waiter is *queued* until it is *notified*, which takes it out of the queue. Either way it
/// keeps its entry until its owner removes it. Entries are reused, so a wait does not allocate,
/// and the list owns them, so forgetting a future leaks but cannot dangle.
pub(crate) struct WaitList<W> {
    entries: Slab<Entry<W>>,
    head: Link,
    tail: Link,
}

/// Its owner's handle on an entry.
#[derive(Debug)]
pub(crate) struct Key(u32);

type Link = Option<u32>;

struct Entry<W> {
    previous: Link,
    next: Link,
    /// `Some` exactly while queued.
    waker: Option<Waker>,
    waiter: W,
}

impl<W> WaitList<W> {
    pub(crate) const fn new() -> Self {
        Self { entries: Slab::new(), head: None, tail: None }
    }

    /// Makes sure that the owner of `key` is queued, and that `waker` is how to reach it.
    ///
    /// A newcomer goes to the back. One that was notified in vain goes back to the front.
    #[inline(always)]
    pub(crate) fn wait(
        &mut self,
        key: &mut Option<Key>,
        waker: &Waker,
        wakeups: &mut Wakeups,
        waiter: impl FnOnce() -> W,
    ) {
        match key {
            Some(key) => self.keep_waiting(key, waker, wakeups),
            None => *key = Some(self.push(waker, waiter())),
        }
    }

    /// Queues a newcomer at the back.
    #[inline]
    pub(crate) fn push(&mut self, waker: &Waker, waiter: W) -> Key {
        let index = self.entries.insert(Entry {
            previous: None,
            next: None,
            waker: Some(waker.clone()),
            waiter,
        });
        let index = u32::try_from(index).expect("more than 2^32 waiters");
        self.join(self.tail, Some(index));
        self.tail = Some(index);
        Key(index)
    }

    /// [`wait`](Self::wait) for a waiter that has an entry.
    #[inline(always)]
    pub(crate) fn keep_waiting(&mut self, key: &Key, waker: &Waker, wakeups: &mut Wakeups) {
        let slot = &mut self.entry(key.0).waker;
        if slot.as_ref().is_some_and(|known| known.will_wake(waker)) {
            return;
        }
        match slot.replace(waker.clone()) {
            Some(stale) => wakeups.discard(stale),
            None => {
                self.join(Some(key.0), self.head);
                self.join(None, Some(key.0));
            }
        }
    }

    /// Frees an entry. Returns its waiter, and whether that had been notified.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key, wakeups: &mut Wakeups) -> (W, bool) {
        let entry = self.entries.remove(key.0 as usize);
        let notified = entry.waker.is_none();
        if let Some(stale) = entry.waker {
            self.join(entry.previous, entry.next);
            wakeups.discard(stale);
        }
        if self.entries.is_empty() && self.entries.capacity() > KEPT_CAPACITY {
            self.entries = Slab::new();
        }
        (entry.waiter, notified)
    }

    pub(crate) fn is_notified(&self, key: &Key) -> bool {
        self.entries[key.0 as usize].waker.is_none()
    }

    pub(crate) fn get(&mut self, key: &Key) -> &mut W {
        &mut self.entry(key.0).waiter
    }

    /// The first queued waiter that is `wanted`.
    pub(crate) fn find(&mut self, wanted: impl FnMut(&W) -> bool) -> Option<&mut W> {
        let index = self.position(self.head, wanted)?;
        Some(&mut self.entry(index).waiter)
    }

    /// Every waiter, queued or notified, in no order.
    pub(crate) fn waiters(&self) -> impl Iterator<Item = &W> {
        self.entries.iter().map(|(_, entry)| &entry.waiter)
    }

    /// Notifies the first queued waiter that is `wanted`.
    #[inline(always)]
    pub(crate) fn notify_first(
        &mut self,
        wakeups: &mut Wakeups,
        wanted: impl FnMut(&W) -> bool,
    ) -> Option<&mut W> {
        let index = self.position(self.head, wanted)?;
        Some(&mut self.notify(index, wakeups).waiter)
    }

    /// Notifies every queued waiter that is `wanted`, and counts them.
    pub(crate) fn notify_all(
        &mut self,
        wakeups: &mut Wakeups,
        mut wanted: impl FnMut(&W) -> bool,
    ) -> usize {
        let (mut from, mut count) = (self.head, 0);
        while let Some(index) = self.position(from, &mut wanted) {
            from = self.notify(index, wakeups).next;
            count += 1;
        }
        count
    }

    #[inline]
    fn position(&self, mut from: Link, mut wanted: impl FnMut(&W) -> bool) -> Link {
        loop {
            let entry = &self.entries[from? as usize];
            if wanted(&entry.waiter) {
                return from;
            }
            from = entry.next;
        }
    }

    #[inline(always)]
    fn notify(&mut self, index: u32, wakeups: &mut Wakeups) -> &mut Entry<W> {
        let entry = self.entry(index);
        wakeups.wake(entry.waker.take().expect("a queued waiter has a waker"));
        let (previous, next) = (entry.previous, entry.next);
        self.join(previous, next);
        self.entry(index)
    }

    /// Makes `back` follow `front`. `None` stands for that end of the list.
    #[inline]
    fn join(&mut self, front: Link, back: Link) {
        match front {
            Some(front) => self.entry(front).next = back,
            None => self.head = back,
        }
        match back {
            Some(back) => self.entry(back).previous = front,
            None => self.tail = front,
        }
    }

    #[inline]
    fn entry(&mut self, index: u32) -> &mut Entry<W> {
        &mut self.entries[index as usize]
    }
}
