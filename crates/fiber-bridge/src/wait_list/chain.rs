//! Doubly linked lists through the slots of a slab.
//!
//! Slots are reused, so a wait does not allocate. The slab owns them, so a future that is forgotten
//! leaks its slot but leaves no dangling link.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// A slab that empties keeps room for this many values.
const KEPT_CAPACITY: usize = 256;

/// Names a waiter's entry, until its owner removes that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(NonZeroU32);

impl Key {
    /// That of the first value in new [`Nodes`].
    pub(super) const FIRST: Key = Key(NonZeroU32::MIN);

    #[inline(always)]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The two ends of one list.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub(super) head: Option<Key>,
    pub(super) tail: Option<Key>,
}

impl Chain {
    pub(super) const EMPTY: Self = Self { head: None, tail: None };
}

/// Values, each of which is on at most one [`Chain`].
pub(super) struct Nodes<T>(Slab<Node<T>>);

struct Node<T> {
    previous: Option<Key>,
    next: Option<Key>,
    value: T,
}

impl<T> Nodes<T> {
    pub(super) const fn new() -> Self {
        Self(Slab::new())
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, value: T) -> Key {
        let index = self.0.insert(Node { previous: None, next: None, value });
        Key(u32::try_from(index + 1).ok().and_then(NonZeroU32::new).expect("2^32 waiters"))
    }

    /// Frees a value that is on no chain.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> T {
        let node = self.0.remove(key.index());
        if self.0.is_empty() && self.0.capacity() > KEPT_CAPACITY {
            self.0 = Slab::new();
        }
        node.value
    }

    #[inline(always)]
    pub(super) fn next(&self, key: Key) -> Option<Key> {
        self.0[key.index()].next
    }

    /// Puts `key` behind `previous`, or with `None` at the head.
    #[inline(always)]
    pub(super) fn link(&mut self, chain: &mut Chain, previous: Option<Key>, key: Key) {
        let next = previous.map_or(chain.head, |previous| self.next(previous));
        self.join(chain, previous, Some(key));
        self.join(chain, Some(key), next);
    }

    #[inline(always)]
    pub(super) fn append(&mut self, chain: &mut Chain, key: Key) {
        let previous = chain.tail.replace(key);
        let node = &mut self.0[key.index()];
        (node.previous, node.next) = (previous, None);
        match previous {
            Some(previous) => self.0[previous.index()].next = Some(key),
            None => chain.head = Some(key),
        }
    }

    #[inline(always)]
    pub(super) fn unlink(&mut self, chain: &mut Chain, key: Key) {
        let Node { previous, next, .. } = self.0[key.index()];
        self.join(chain, previous, next);
    }

    /// Makes `back` follow `front`. `None` stands for that end of the chain.
    #[inline(always)]
    fn join(&mut self, chain: &mut Chain, front: Option<Key>, back: Option<Key>) {
        match front {
            Some(front) => self.0[front.index()].next = back,
            None => chain.head = back,
        }
        match back {
            Some(back) => self.0[back.index()].previous = front,
            None => chain.tail = front,
        }
    }
}

impl<T> Index<Key> for Nodes<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, key: Key) -> &T {
        &self.0[key.index()].value
    }
}

impl<T> IndexMut<Key> for Nodes<T> {
    #[inline(always)]
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.0[key.index()].value
    }
}
