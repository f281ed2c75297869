//! The queue of those who wait for one direction of a descriptor.
//!
//! A future has a numbered entry, which it takes back when it is dropped. A `poll_*` method has
//! nowhere to keep a number, and nothing says when its caller gives up. Its *anonymous* entry
//! would stay until the next event, and on a quiet descriptor keep a dead task's memory for ever.
//! So when there are too many, they are all woken: those who still wait come back.
//!
//! That must not keep a large crowd of live tasks going round. Each such eviction therefore keeps
//! one waker as a sample, and a sample that comes back doubles what counts as too many. The
//! samples of every second, fourth, eighth eviction and so on are kept that much longer, so that
//! a few of them are enough however long the way back is.

use std::collections::{HashSet, VecDeque};
use std::ptr;
use std::task::Waker;

/// The anonymous entries that are allowed before any sample has come back.
const FIRST_ALLOWANCE: usize = 64;

#[derive(Default)]
pub(super) struct Queue {
    /// The usual case: a future that has found the queue empty, kept here to spare it a cache miss.
    /// Its number is the last, and there are no `entries`.
    lone: Option<Waker>,
    /// In the order of their numbers. Neither the first nor the last is vacant.
    entries: VecDeque<Entry>,
    last_number: u64,
    /// How many entries the last tidying left.
    tidy_length: usize,
    evictions: Option<Box<Evictions>>,
}

struct Entry {
    number: u64,
    is_anonymous: bool,
    /// `None` once it has been taken back.
    waker: Option<Waker>,
}

struct Evictions {
    count: usize,
    allowance: usize,
    /// Holding a waker keeps its address from being given to another task.
    samples: Vec<Option<Waker>>,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.lone.is_none() && self.entries.is_empty()
    }

    /// At least the number of waiters.
    pub(super) fn len(&self) -> usize {
        usize::from(self.lone.is_some()) + self.entries.len()
    }

    /// Adds a future, and returns its number. `evicted` must be woken afterwards.
    #[inline]
    pub(super) fn push(&mut self, waker: &Waker, evicted: &mut Vec<Waker>) -> u64 {
        if !self.is_empty() {
            return self.push_entry(waker, false, evicted);
        }
        self.lone = Some(waker.clone());
        self.last_number += 1;
        self.last_number
    }

    /// Adds the caller of a `poll_*` method. `evicted` must be woken afterwards.
    #[inline]
    pub(super) fn push_anonymous(&mut self, waker: &Waker, evicted: &mut Vec<Waker>) {
        let last = self.entries.back().filter(|last| last.is_anonymous);
        if last.and_then(|last| last.waker.as_ref()).is_some_and(|last| last.will_wake(waker)) {
            return;
        }
        if let Some(evictions) = &mut self.evictions {
            evictions.recognise(waker);
        }
        self.push_entry(waker, true, evicted);
    }

    #[inline]
    fn push_entry(&mut self, waker: &Waker, is_anonymous: bool, evicted: &mut Vec<Waker>) -> u64 {
        if let waker @ Some(_) = self.lone.take() {
            self.entries.push_back(Entry { number: self.last_number, is_anonymous: false, waker });
        }
        if self.entries.len() >= 2 * self.tidy_length.max(FIRST_ALLOWANCE) {
            self.tidy(evicted);
        }
        self.last_number += 1;
        let (number, waker) = (self.last_number, Some(waker.clone()));
        self.entries.push_back(Entry { number, is_anonymous, waker });
        number
    }

    /// The waker of a future that is still queued.
    pub(super) fn get_mut(&mut self, number: u64) -> Option<&mut Waker> {
        self.waker(number)?.as_mut()
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Waker> {
        let waker = self.waker(number)?.take();
        self.trim();
        waker
    }

    /// Moves the first `count` wakers, at least one, to `woken`, and returns the number of the last of them.
    #[inline]
    pub(super) fn take_first(&mut self, count: usize, woken: &mut Vec<Waker>) -> Option<u64> {
        if let Some(waker) = self.lone.take() {
            woken.push(waker);
            return Some(self.last_number);
        }
        let mut last = None;
        for _ in 0..count {
            let Some(entry) = self.entries.pop_front() else { break };
            woken.extend(entry.waker);
            last = Some(entry.number);
            self.trim();
        }
        last
    }

    fn waker(&mut self, number: u64) -> Option<&mut Option<Waker>> {
        if self.lone.is_some() {
            return (number == self.last_number).then_some(&mut self.lone);
        }
        let index = self.entries.binary_search_by_key(&number, |entry| entry.number).ok()?;
        Some(&mut self.entries[index].waker)
    }

    #[inline]
    fn trim(&mut self) {
        while self.entries.pop_front_if(|entry| entry.waker.is_none()).is_some() {}
        while self.entries.pop_back_if(|entry| entry.waker.is_none()).is_some() {}
        self.tidy_length = self.tidy_length.min(self.entries.len());
    }

    /// Drops vacant and repeated entries, and evicts the anonymous ones if there are too many.
    #[cold]
    fn tidy(&mut self, evicted: &mut Vec<Waker>) {
        let mut anonymous = HashSet::new();
        self.entries.retain(|entry| {
            entry.waker.as_ref().is_some_and(|waker| {
                !entry.is_anonymous
                    || anonymous.insert((waker.data(), ptr::from_ref(waker.vtable())))
            })
        });
        if anonymous.len() > self.evictions.as_ref().map_or(FIRST_ALLOWANCE, |past| past.allowance)
        {
            self.entries.retain_mut(|entry| {
                evicted.extend(entry.waker.take_if(|_| entry.is_anonymous));
                !entry.is_anonymous
            });
            let first = || Evictions { count: 0, allowance: FIRST_ALLOWANCE, samples: Vec::new() };
            self.evictions.get_or_insert_with(|| Box::new(first())).sample(evicted);
        }
        self.tidy_length = self.entries.len();
    }
}

impl Evictions {
    /// Keeps the newest waker, since a few that wait for long are the oldest of every eviction.
    fn sample(&mut self, evicted: &mut Vec<Waker>) {
        self.count += 1;
        let level = self.count.trailing_zeros() as usize;
        self.samples.resize(self.samples.len().max(level + 1), None);
        let displaced = std::mem::replace(&mut self.samples[level], evicted.last().cloned());
        // Dropping it may free a task, which must not happen under the queue's lock.
        evicted.extend(displaced);
    }

    fn recognise(&mut self, waker: &Waker) {
        for sample in &mut self.samples {
            if sample.take_if(|sample| sample.data() == waker.data()).is_some() {
                self.allowance = self.allowance.saturating_mul(2);
            }
        }
    }
}
