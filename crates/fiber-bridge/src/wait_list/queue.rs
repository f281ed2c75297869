//! The entries of a wait list, and the stages that they go through.
//!
//! An entry stays until its owner removes it. Each stage but the last has a chain of its own, so
//! that no operation has to search past entries that do not concern it.

// Forced inlining is for optimised builds only: elsewhere it just makes the callers' frames large.

use std::iter::successors;
use std::mem;
use std::task::Waker;

use super::chain::{Chain, Key, Nodes};
use super::{Request, Wakeups};

/// How many older waiters one that queues again goes behind. The limit keeps a crowd linear.
const REORDERED: usize = 8;
/// The most waiters that one tick rouses. If they are only slow, more would make them slower.
const MOST_ROUSED: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Asleep, in the order of arrival.
    Queued,
    /// Woken for something that is there, and expected to come back.
    Notified,
    /// Notified too long ago. If it does come back, it is ahead of those that are queued.
    Lapsed,
    /// Woken to look whether something is there, and expected to come back.
    Roused,
    /// Roused too long ago.
    Ignored,
    /// Out of the queue, and nobody else depends on it.
    Released,
}

#[derive(Clone, Copy)]
pub(crate) struct Totals {
    /// How many waiters are queued.
    pub(crate) queued: usize,
    /// How many are roused or ignored.
    pub(crate) roused: usize,
    /// The units for which waiters are notified.
    pub(crate) promised: usize,
    /// The part of those that nobody else may take.
    pub(crate) reserved: usize,
}

impl Totals {
    pub(super) const NONE: Self = Self { queued: 0, roused: 0, promised: 0, reserved: 0 };
}

pub(crate) struct Queue<W> {
    entries: Nodes<Entry<W>>,
    chains: [Chain; 5],
    totals: Totals,
    /// Counts arrivals, and wraps.
    tickets: u32,
    watched: bool,
    /// Whether a waiter has come back late since the last tick.
    seen_late: bool,
}

struct Entry<W> {
    stage: Stage,
    request: Request,
    ticket: u32,
    /// How many whole ticks of the rescuer it is given to act on a wake-up.
    grace: u8,
    /// How many of them are left.
    ticks_left: u8,
    /// How many units it is notified for.
    promised: usize,
    waker: Option<Waker>,
    waiter: W,
}

impl<W> Entry<W> {
    #[inline]
    fn reserved(&self) -> usize {
        if self.request.is_in_order() { self.promised } else { 0 }
    }
}

impl<W> Queue<W> {
    pub(super) const fn new() -> Self {
        Self {
            entries: Nodes::new(),
            chains: [Chain::EMPTY; 5],
            totals: Totals::NONE,
            tickets: 0,
            watched: false,
            seen_late: false,
        }
    }

    /// How many entries there are, at any stage.
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(crate) fn totals(&self) -> Totals {
        self.totals
    }

    pub(crate) fn stage(&self, key: Key) -> Stage {
        self.entries[key].stage
    }

    pub(crate) fn get(&self, key: Key) -> &W {
        &self.entries[key].waiter
    }

    pub(crate) fn get_mut(&mut self, key: Key) -> &mut W {
        &mut self.entries[key].waiter
    }

    /// The entries at a stage other than `Released`, oldest first.
    #[inline]
    pub(crate) fn keys(&self, stage: Stage) -> impl Iterator<Item = Key> {
        successors(self.chains[stage as usize].head, |&key| self.entries.next(key))
    }

    /// Whether a waiter has to be served before any newcomer.
    pub(crate) fn bars_newcomers(&self) -> bool {
        let first = self.keys(Stage::Queued).next();
        self.totals.reserved > 0 || first.is_some_and(|key| self.entries[key].request.is_in_order())
    }

    /// Whether a waiter may have lost interest unseen, and can still be passed over for that.
    pub(crate) fn is_passive(&self, key: Key) -> bool {
        let request = self.entries[key].request;
        request.passive && !request.is_in_order()
    }

    /// Whether the owner of `key`, or a newcomer, may take its units out of `available`.
    #[inline]
    pub(crate) fn admits(&self, key: Option<Key>, request: Request, available: usize) -> bool {
        let woken = key.map(|key| &self.entries[key]).filter(|it| it.stage != Stage::Queued);
        let withheld = match woken {
            Some(entry) => self.totals.reserved - entry.reserved(),
            None if !request.is_in_order() => self.totals.reserved,
            None if self.totals.queued == 0 => self.totals.promised,
            None => return false,
        };
        available.saturating_sub(withheld) >= request.units
    }

    /// Makes sure that the owner of `key` is queued, and that `waker` is how to reach it.
    ///
    /// A newcomer goes to the back. One that was woken in vain has lost a race, and goes back to
    /// its place at the front.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wait(
        &mut self,
        key: &mut Option<Key>,
        request: Request,
        waker: &Waker,
        waiter: impl FnOnce() -> W,
        wakeups: &mut Wakeups,
    ) {
        let Some(key) = *key else {
            *key = Some(self.push(request, waker.clone(), waiter()));
            return;
        };
        self.set_waker(key, waker, wakeups);
        if self.stage(key) != Stage::Queued {
            self.requeue(key);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn push(&mut self, request: Request, waker: Waker, waiter: W) -> Key {
        self.tickets = self.tickets.wrapping_add(1);
        let key = self.entries.insert(Entry {
            stage: Stage::Released,
            request,
            ticket: self.tickets,
            grace: 1,
            ticks_left: 0,
            promised: 0,
            waker: Some(waker),
            waiter,
        });
        self.append(key, Stage::Queued);
        if request.urgent {
            // It counts as the oldest waiter, so that none who queues again gets ahead of it.
            self.entries[key].ticket = self.tickets.wrapping_sub(u32::MAX / 2);
            self.requeue(key);
        }
        key
    }

    fn requeue(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        self.seen_late |= matches!(entry.stage, Stage::Lapsed | Stage::Ignored);
        if entry.stage == Stage::Lapsed && entry.request.is_in_order() {
            entry.grace = entry.grace.saturating_mul(2);
        }
        self.set_aside(key);
        let age = |key| self.tickets.wrapping_sub(self.entries[key].ticket);
        let older = self.keys(Stage::Queued).take(REORDERED).take_while(|&it| age(it) > age(key));
        let previous = older.last();
        self.entries.link(&mut self.chains[Stage::Queued as usize], previous, key);
        self.totals.queued += 1;
        let entry = &mut self.entries[key];
        entry.stage = Stage::Queued;
        entry.request.races = entry.request.races.saturating_sub(1);
    }

    #[inline]
    pub(crate) fn set_waker(&mut self, key: Key, waker: &Waker, wakeups: &mut Wakeups) {
        let slot = &mut self.entries[key].waker;
        if !slot.as_ref().is_some_and(|known| known.will_wake(waker))
            && let Some(stale) = slot.replace(waker.clone())
        {
            wakeups.discard(stale);
        }
    }

    /// Frees an entry. What it was notified for must be dispatched again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn remove(&mut self, key: Key, wakeups: &mut Wakeups) -> W {
        self.set_aside(key);
        let entry = self.entries.remove(key);
        if let Some(stale) = entry.waker {
            wakeups.discard(stale);
        }
        entry.waiter
    }

    /// Notifies as many of the `eligible` waiters as `available` units can serve.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn dispatch(
        &mut self,
        available: usize,
        mut eligible: impl FnMut(&W) -> bool,
        wakeups: &mut Wakeups,
    ) {
        if available <= self.totals.promised {
            return;
        }
        let mut next = self.chains[Stage::Queued as usize].head;
        // Only one is passed over, or a crowd of streams would all wake for each message.
        let mut passed_over = false;
        while let Some(key) = next
            && self.entries[key].request.units <= available.saturating_sub(self.totals.promised)
        {
            next = self.entries.next(key);
            if !eligible(self.get(key)) {
                continue;
            }
            if !passed_over && self.is_passive(key) {
                passed_over = true;
                self.wake(key, Stage::Ignored, wakeups);
            } else {
                self.wake(key, Stage::Notified, wakeups);
                let entry = &mut self.entries[key];
                entry.promised = entry.request.units;
                self.totals.promised += entry.promised;
                self.totals.reserved += entry.reserved();
            }
        }
    }

    /// Wakes one waiter, with no units promised to it, and moves it to `stage`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wake(&mut self, key: Key, stage: Stage, wakeups: &mut Wakeups) {
        self.set_aside(key);
        let entry = &mut self.entries[key];
        entry.ticks_left = entry.grace;
        if let Some(waker) = entry.waker.take() {
            wakeups.wake(waker);
        }
        if stage != Stage::Released {
            self.append(key, stage);
        }
    }

    /// Wakes the first queued waiter if there is one, and moves it to `stage`.
    pub(crate) fn wake_first(&mut self, stage: Stage, wakeups: &mut Wakeups) -> bool {
        let first = self.keys(Stage::Queued).next();
        first.map(|key| self.wake(key, stage, wakeups)).is_some()
    }

    /// Wakes every queued waiter, and counts them.
    pub(crate) fn release_all(&mut self, wakeups: &mut Wakeups) -> usize {
        let count = self.totals.queued;
        while self.wake_first(Stage::Released, wakeups) {}
        count
    }

    /// Releases a waiter and leaves it asleep.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn set_aside(&mut self, key: Key) {
        let entry = &mut self.entries[key];
        let stage = mem::replace(&mut entry.stage, Stage::Released);
        match stage {
            Stage::Queued => self.totals.queued -= 1,
            Stage::Notified => {
                self.totals.reserved -= entry.reserved();
                self.totals.promised -= mem::take(&mut entry.promised);
            }
            Stage::Roused | Stage::Ignored => self.totals.roused -= 1,
            Stage::Lapsed => {}
            Stage::Released => return,
        }
        self.entries.unlink(&mut self.chains[stage as usize], key);
    }

    /// Moves a released entry to the back of a chain.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn append(&mut self, key: Key, stage: Stage) {
        self.entries[key].stage = stage;
        self.totals.queued += usize::from(stage == Stage::Queued);
        self.totals.roused += usize::from(matches!(stage, Stage::Roused | Stage::Ignored));
        self.entries.append(&mut self.chains[stage as usize], key);
    }

    /// Whether somebody would be held up if a notified waiter never came back.
    #[inline]
    fn is_at_risk(&self) -> bool {
        let any = |stage| self.keys(stage).next().is_some();
        self.totals.queued | self.totals.reserved != 0
            && (any(Stage::Notified) || any(Stage::Roused))
    }

    /// Returns true if the caller must now hand this queue to the rescuer.
    #[inline]
    pub(super) fn start_watch(&mut self) -> bool {
        let starts = !self.watched && self.is_at_risk();
        self.watched |= starts;
        starts
    }

    /// Lets the notifications lapse whose time is up. Returns whether to tick again.
    ///
    /// This does not know what is free, so it rouses one waiter to look and to dispatch. If that one
    /// stays away too it rouses two, then four, which soon gets past many idle futures. A waiter that
    /// comes back late shows that they are not idle, and that starts again at one.
    pub(super) fn tick(&mut self, wakeups: &mut Wakeups) -> bool {
        let ignored = self.expire(Stage::Roused, Stage::Ignored, wakeups);
        let lapsed = self.expire(Stage::Notified, Stage::Lapsed, wakeups);
        let most = if mem::take(&mut self.seen_late) { 1 } else { MOST_ROUSED };
        for _ in 0..lapsed.min(1).max(2 * ignored).min(most) {
            let Some(key) = self.keys(Stage::Queued).next() else { break };
            self.wake(key, Stage::Roused, wakeups);
            // This is the start of a tick, so it has the whole of this one.
            self.entries[key].ticks_left -= 1;
        }
        self.watched = self.is_at_risk();
        self.watched
    }

    fn expire(&mut self, from: Stage, to: Stage, wakeups: &mut Wakeups) -> usize {
        let (mut next, mut count) = (self.chains[from as usize].head, 0);
        while let Some(key) = next {
            next = self.entries.next(key);
            if let Some(left) = self.entries[key].ticks_left.checked_sub(1) {
                self.entries[key].ticks_left = left;
            } else {
                self.wake(key, to, wakeups);
                count += 1;
            }
        }
        count
    }
}
