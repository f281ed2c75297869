//! A channel of capacity zero hands each message straight from a sender to a receiver.
//!
//! Either side of a rendezvous can be dropped while it waits, and a future that is dropped cannot
//! report that it had succeeded. So each side takes effect only in its own call or poll:
//!
//! 1. A sender waits with its message in its own hands. The waiting receivers are the units that the
//!    senders' wait list gives out, so a receiver that queues wakes a sender.
//! 2. A sender *claims* a waiting receiver, which binds that receiver's `select!` to this channel,
//!    and puts the message in a *packet* for it. A `select!` makes its message between the two steps.
//! 3. A claimed receiver takes its packet even past its deadline. If it is dropped instead, the
//!    message is *orphaned*, and goes to the next receive.
//! 4. If a claimed future is not polled, its notification lapses and another receiver may take the
//!    packet. The job that sent it has to wait longer, so that it does not get its own message back.
//! 5. A receive that will not wait still *probes*: it queues for as long as a sender that is there
//!    needs to answer.
//!
//! This file has the state, `send` and `receive` have the two sides, and each of their operations
//! ends in [`Locked::wake_partners`], so that no sender and receiver both stay asleep.

mod receive;
mod send;

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use slab::Slab;

use super::interest::{Choice, Side};
use crate::sync::caller::Caller;
use crate::wait_list::{Key, Monitor, Queue, Request, Stage, WaitList, Wakeups};

pub(super) struct Rendezvous<T>(Monitor<State<T>>);

struct State<T> {
    senders: WaitList<Sending>,
    receivers: WaitList<Receiving>,
    exchange: Exchange<T>,
    /// Those who want to know when each [`Side`] is ready, and will take no part themselves.
    watchers: [WaitList; 2],
}

struct Exchange<T> {
    packets: Slab<Packet<T>>,
    orphaned: VecDeque<T>,
    disconnected: bool,
    /// The receivers that are probing, and have not been told that a sender has left.
    probes: BTreeSet<Key>,
    /// How many probes in a row have found only senders that could not answer.
    misses: u8,
    /// A job that has found no sender able to answer it, until another job's sender queues. It
    /// spares a loop of probes the search among that job's own futures.
    unanswered: Option<Caller>,
}

struct Packet<T> {
    /// `None` if the receiver has left while the message was being made.
    receiver: Option<Key>,
    message: Option<T>,
    /// Recorded if the receiver is a future, for rule 4.
    sender: Option<Caller>,
    /// When that job first asked for it.
    wanted_back: Option<Instant>,
}

struct Sending {
    choice: Option<Arc<Choice>>,
    /// If it is a future, the job that last polled it, which cannot while it blocks in a probe.
    job: Option<Caller>,
}

struct Receiving {
    choice: Option<Arc<Choice>>,
    blocking: bool,
    probing_since: Option<Instant>,
    claim: Claim,
}

/// How far a sender has got with a receiver. The number is that of the packet.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    None,
    Making(usize),
    Made(usize),
    /// The sender made no message, or another receiver took it.
    Void,
}

/// A channel that is locked for one operation.
struct Locked<'a, T> {
    senders: &'a mut Queue<Sending>,
    receivers: &'a mut Queue<Receiving>,
    exchange: &'a mut Exchange<T>,
    wakeups: &'a mut Wakeups,
}

impl<T> Rendezvous<T> {
    pub(super) fn new() -> Self {
        Self(Monitor::new(State {
            senders: WaitList::new(),
            receivers: WaitList::new(),
            exchange: Exchange {
                packets: Slab::new(),
                orphaned: VecDeque::new(),
                disconnected: false,
                probes: BTreeSet::new(),
                misses: 0,
                unanswered: None,
            },
            watchers: [WaitList::new(), WaitList::new()],
        }))
    }

    pub(super) fn disconnect(&self) {
        self.locked(|channel| channel.exchange.disconnected = true);
    }

    pub(super) fn take_messages(&self) -> VecDeque<T> {
        self.0.with(|state, _| mem::take(&mut state.exchange.orphaned))
    }

    /// Is ready if an operation on `side` would find the other side there.
    pub(super) fn poll_ready(&self, side: Side, key: &mut Option<Key>, waker: &Waker) -> Poll<()> {
        self.0.with(|state, wakeups| {
            if state.locked(wakeups, |channel| channel.is_ready(side)) {
                return Poll::Ready(());
            }
            state.watchers[side as usize].wait(key, Request::barging(1), waker, 0, wakeups);
            Poll::Pending
        })
    }

    pub(super) fn unwatch(&self, side: Side, key: &mut Option<Key>) {
        self.0.with(|state, wakeups| state.watchers[side as usize].leave(key, 0, wakeups));
    }

    #[inline(always)]
    fn locked<R>(&self, operation: impl FnOnce(&mut Locked<'_, T>) -> R) -> R {
        self.0.with(
            #[inline(always)]
            |state, wakeups| state.locked(wakeups, operation),
        )
    }
}

impl<T> State<T> {
    #[inline(always)]
    fn locked<R>(
        &mut self,
        wakeups: &mut Wakeups,
        operation: impl FnOnce(&mut Locked<'_, T>) -> R,
    ) -> R {
        let Self { senders, receivers, exchange, watchers } = self;
        senders.with(
            wakeups,
            #[inline(always)]
            |senders, wakeups| {
                receivers.with(
                    wakeups,
                    #[inline(always)]
                    |receivers, wakeups| {
                        let mut channel = Locked { senders, receivers, exchange, wakeups };
                        let result = operation(&mut channel);
                        channel.wake_partners();
                        for side in [Side::Send, Side::Receive] {
                            let watchers = &mut watchers[side as usize];
                            if watchers.may_have_queued() && channel.is_ready(side) {
                                watchers.release_all(channel.wakeups);
                            }
                        }
                        result
                    },
                )
            },
        )
    }
}

impl<T> Locked<'_, T> {
    /// Wakes a sender for each unclaimed receiver, or everybody if the channel has ended.
    #[inline(always)]
    fn wake_partners(&mut self) {
        if self.exchange.disconnected {
            self.senders.release_all(self.wakeups);
            if self.is_over() {
                self.receivers.release_all(self.wakeups);
            }
        } else if self.senders.totals().queued > 0 {
            let receivers = &*self.receivers;
            let has_partner =
                |it: &Sending| partners(receivers, it.choice.as_ref()).next().is_some();
            self.senders.dispatch(self.unclaimed(), has_partner, self.wakeups);
        }
    }

    /// How many receivers a sender could claim.
    #[inline]
    fn unclaimed(&self) -> usize {
        let totals = self.receivers.totals();
        totals.queued + totals.roused
    }

    /// Whether no message can come any more. One in a packet still can, by rules 3 and 4.
    fn is_over(&self) -> bool {
        self.exchange.disconnected && self.exchange.packets.is_empty()
    }

    #[inline]
    fn is_ready(&self, side: Side) -> bool {
        let (senders, receivers) = (self.senders.len(), self.unclaimed());
        self.exchange.disconnected
            || match side {
                Side::Send => receivers > self.senders.totals().reserved,
                Side::Receive => senders > receivers || !self.exchange.orphaned.is_empty(),
            }
    }
}

/// The stages of a receiver that can be claimed, with those most likely to answer first.
const UNCLAIMED: [Stage; 3] = [Stage::Queued, Stage::Roused, Stage::Ignored];

/// The receivers that a sender could claim, if `choice` is that of its select.
#[inline(always)]
fn partners(
    receivers: &Queue<Receiving>,
    choice: Option<&Arc<Choice>>,
) -> impl Iterator<Item = Key> {
    let [queued, roused, ignored] = UNCLAIMED.map(|stage| receivers.keys(stage));
    let unclaimed = queued.chain(roused).chain(ignored);
    unclaimed.filter(move |&key| !Choice::same(choice, &receivers.get(key).choice))
}
