//! Channels of capacity zero.
//!
//! Either side of a rendezvous can be dropped while it waits, so the rules are about who has the
//! message at each moment:
//!
//! 1. A plain send waits with its message on *offer*. It succeeds when a receiver takes that, which
//!    a receiver does only in the poll that returns it. Until then the sender can take it back.
//! 2. `try_send` cannot wait, and a `select!` has no message until its arm is chosen. They *claim*
//!    a waiting receiver, which binds that receiver's own `select!` to this channel, and then put
//!    the message in `delivered`. A receiver that meets a select wakes it to be claimed.
//! 3. A claimed receiver waits for the outcome even past its deadline. If it is dropped instead,
//!    the message stays in `delivered` for the next receiver.
//! 4. Whoever leaves calls [`State::introduce`], so no sender and receiver both stay asleep.
//! 5. Senders are served in order. A woken receiver competes with newcomers, but once it has lost
//!    [`PATIENCE`] races it is *owed* a message, which they leave to it. So nobody starves.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread::ThreadId;

use super::interest::{Choice, Interest, Role, may_proceed};
use super::{RecvError, SendError};
use crate::sync::monitor::{Monitor, Wakeups};
use crate::sync::wait_list::{Key, PATIENCE, WaitList};

pub(super) struct Rendezvous<T>(Monitor<State<T>>);

struct State<T> {
    delivered: VecDeque<T>,
    disconnected: bool,
    senders: WaitList<Sending<T>>,
    receivers: WaitList<Receiving>,
    /// How many of them are owed a message.
    owed: usize,
}

enum Sending<T> {
    /// `None` once a receiver has taken it.
    Offer(Option<T>),
    Select(Arc<Choice>),
}

#[derive(Default)]
struct Receiving {
    choice: Option<Arc<Choice>>,
    passive: bool,
    /// It waits only while a select might serve it: see [`Rendezvous::poll_probe`].
    probing: bool,
    /// While it is queued, a sender is making its message. Once notified, that sender is done.
    claimed: bool,
    /// How often it has been woken for a message.
    races: u8,
    owed: bool,
}

impl<T> Rendezvous<T> {
    pub(super) fn new() -> Self {
        Self(Monitor::new(State {
            delivered: VecDeque::new(),
            disconnected: false,
            senders: WaitList::new(),
            receivers: WaitList::new(),
            owed: 0,
        }))
    }

    /// Sends `message`, or puts it on offer. `Ready` with the message left means disconnected.
    pub(super) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<()> {
        self.0.with(|state, wakeups| {
            let Some(Interest { key, waker, .. }) = interest else {
                if !state.disconnected {
                    if !state.claim(None) {
                        return Poll::Pending;
                    }
                    state.deliver(message.take(), wakeups);
                }
                return Poll::Ready(());
            };
            if let Some(key) = key.take_if(|key| state.senders.is_notified(key)) {
                *message = state.senders.remove(key, wakeups).0.into_message();
                return Poll::Ready(());
            }
            if let Some(key) = key {
                state.senders.keep_waiting(key, waker, wakeups);
            } else if state.disconnected {
                return Poll::Ready(());
            } else {
                *key = Some(state.senders.push(waker, Sending::Offer(message.take())));
                state.wake_receiver(wakeups);
            }
            Poll::Pending
        })
    }

    /// Claims a receiver for [`fulfil`](Self::fulfil), which also reports a disconnection.
    pub(super) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<()> {
        self.0.with(|state, wakeups| {
            let ready = if state.disconnected {
                may_proceed(interest.as_ref())
            } else {
                state.claim(interest.as_ref().and_then(|it| it.role.choice()))
            };
            if let Some(Interest { key, waker, role }) = interest {
                if !ready {
                    let choice = role.choice().expect("only a select reserves");
                    let select = || Sending::Select(Arc::clone(choice));
                    state.senders.wait(key, waker, wakeups, select);
                } else if let Some(key) = key.take() {
                    state.remove_sender(key, wakeups);
                }
            }
            if ready { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Ends a claim, with a message or without.
    pub(super) fn fulfil(&self, message: Option<T>) -> Result<(), SendError<T>> {
        self.0.with(|state, wakeups| match message {
            Some(message) if state.disconnected => Err(SendError(message)),
            message => {
                state.deliver(message, wakeups);
                Ok(())
            }
        })
    }

    pub(super) fn poll_recv(&self, interest: Option<Interest<'_>>) -> Poll<Result<T, RecvError>> {
        self.0.with(|state, wakeups| {
            let Some(mut interest) = interest else {
                if !state.is_readable(None) || state.is_spoken_for() {
                    return Poll::Pending;
                }
                return Poll::Ready(state.take(&mut None, wakeups).ok_or(RecvError));
            };
            let claimed = std::task::ready!(state.poll_claim(&mut interest, wakeups));
            let role = interest.role;
            let may_take = state.redeem(interest.key) || !state.is_spoken_for();
            if may_take
                && state.is_readable(role.choice())
                && (claimed || may_proceed(Some(&interest)))
            {
                return Poll::Ready(state.take(interest.key, wakeups).ok_or(RecvError));
            }
            if claimed && let Some(choice) = role.choice() {
                // The other arms stood still while this one was claimed: poll them again.
                choice.reopen();
                wakeups.wake(interest.waker.clone());
            }
            let receiving = || Receiving {
                choice: role.choice().cloned(),
                passive: role.is_passive(),
                ..Receiving::default()
            };
            state.receivers.wait(interest.key, interest.waker, wakeups, receiving);
            if let Some(Sending::Select(_)) = state.senders.find(foreign_to(role.choice())) {
                state.senders.notify_first(wakeups, foreign_to(role.choice()));
            }
            Poll::Pending
        })
    }

    /// Receives from any sender that is waiting already, which gives `None` if there is none.
    ///
    /// A waiting select has yet to make its message, so this is `Pending` until it has, provided
    /// that it is a blocking one on a thread that `can_run` meanwhile.
    pub(super) fn poll_probe(
        &self,
        key: &mut Option<Key>,
        waker: &Waker,
        can_run: impl Fn(ThreadId) -> bool,
    ) -> Poll<Option<Result<T, RecvError>>> {
        let will_serve = |sending: &Sending<T>| match sending {
            Sending::Select(choice) => choice.thread.is_some_and(&can_run),
            Sending::Offer(_) => false,
        };
        self.0.with(|state, wakeups| {
            let role = Role::Call;
            std::task::ready!(state.poll_claim(&mut Interest { key, waker, role }, wakeups));
            let offered = state.senders.find(Sending::is_offer).is_some();
            let may_take = state.redeem(key) || !state.is_spoken_for();
            if may_take && (offered || state.is_readable(None)) {
                return Poll::Ready(Some(state.take(key, wakeups).ok_or(RecvError)));
            }
            if !state.senders.waiters().any(will_serve) {
                state.remove_receiver(key.take(), wakeups);
                return Poll::Ready(None);
            }
            let probing = || Receiving { probing: true, ..Receiving::default() };
            state.receivers.wait(key, waker, wakeups, probing);
            state.senders.notify_first(wakeups, will_serve);
            Poll::Pending
        })
    }

    /// Withdraws a receiver whose time is up, but by rule 3 first sees a claim through.
    pub(super) fn poll_settle(&self, key: &mut Option<Key>, waker: &Waker) -> Poll<Option<T>> {
        self.0.with(|state, wakeups| {
            let role = Role::Call;
            let claim = state.poll_claim(&mut Interest { key, waker, role }, wakeups);
            claim.map(|claimed| {
                if claimed {
                    return state.take(key, wakeups);
                }
                state.remove_receiver(key.take(), wakeups);
                None
            })
        })
    }

    /// Returns the sender's message if it is still on offer.
    pub(super) fn withdraw_sender(&self, key: Key) -> Option<T> {
        self.0.with(|state, wakeups| state.remove_sender(key, wakeups))
    }

    pub(super) fn withdraw_receiver(&self, key: Key) {
        self.0.with(|state, wakeups| state.remove_receiver(Some(key), wakeups));
    }

    pub(super) fn disconnect(&self) {
        self.0.with(|state, wakeups| {
            state.disconnected = true;
            state.senders.notify_all(wakeups, |_| true);
            state.receivers.notify_all(wakeups, |_| true);
        });
    }

    pub(super) fn take_messages(&self) -> VecDeque<T> {
        self.0.with(|state, _| mem::take(&mut state.delivered))
    }
}

impl<T> State<T> {
    /// Claims the first receiver that is free to take a message from the select `sender`.
    fn claim(&mut self, sender: Option<&Arc<Choice>>) -> bool {
        let receiver =
            self.receivers.find(|it| !it.claimed && Choice::make_both(sender, it.choice.as_ref()));
        receiver.map(|it| it.claimed = true).is_some()
    }

    /// Releases a claimed receiver. Any will do, since they all wait for the same thing.
    fn deliver(&mut self, message: Option<T>, wakeups: &mut Wakeups) {
        self.delivered.extend(message);
        if self.notify_receiver(wakeups, |it| it.claimed).is_none_or(|it| it.passive) {
            self.introduce(wakeups);
        }
    }

    /// `Pending` while a sender is making this receiver's message. Then says whether one had.
    fn poll_claim(&mut self, interest: &mut Interest<'_>, wakeups: &mut Wakeups) -> Poll<bool> {
        let Some(key) = interest.key else {
            return Poll::Ready(false);
        };
        if self.receivers.get(key).claimed && !self.receivers.is_notified(key) {
            self.receivers.keep_waiting(key, interest.waker, wakeups);
            return Poll::Pending;
        }
        Poll::Ready(mem::take(&mut self.receivers.get(key).claimed))
    }

    /// Whether a receive would end now. An offer waits its turn behind a select, which would
    /// otherwise starve.
    fn is_readable(&mut self, receiver: Option<&Arc<Choice>>) -> bool {
        let first = self.senders.find(foreign_to(receiver));
        first.is_some_and(|it| it.is_offer()) || !self.delivered.is_empty() || self.disconnected
    }

    /// Whether every message there is must be left to receivers that are owed one.
    fn is_spoken_for(&mut self) -> bool {
        let mut messages = self.delivered.len();
        let one_too_many = |sending: &Sending<T>| {
            messages += usize::from(sending.is_offer());
            messages > self.owed
        };
        self.owed >= self.delivered.len().max(1)
            && !self.disconnected
            && self.senders.find(one_too_many).is_none()
    }

    /// Says whether a receiver is owed a message, which it is not any more.
    fn redeem(&mut self, key: &Option<Key>) -> bool {
        let owed = key.as_ref().is_some_and(|key| mem::take(&mut self.receivers.get(key).owed));
        self.owed -= usize::from(owed);
        owed
    }

    /// Ends a receive with the oldest message there is.
    fn take(&mut self, key: &mut Option<Key>, wakeups: &mut Wakeups) -> Option<T> {
        let message = self.delivered.pop_front().or_else(|| {
            let offer = self.senders.notify_first(wakeups, Sending::is_offer)?;
            mem::replace(offer, Sending::Offer(None)).into_message()
        });
        self.remove_receiver(key.take(), wakeups);
        message
    }

    fn remove_receiver(&mut self, key: Option<Key>, wakeups: &mut Wakeups) {
        self.redeem(&key);
        if let Some(key) = key {
            self.receivers.remove(key, wakeups);
        }
        self.introduce(wakeups);
    }

    fn remove_sender(&mut self, key: Key, wakeups: &mut Wakeups) -> Option<T> {
        let (sending, _) = self.senders.remove(key, wakeups);
        if !sending.is_offer() {
            self.receivers.notify_all(wakeups, |it| it.probing && !it.claimed);
        }
        self.introduce(wakeups);
        sending.into_message()
    }

    /// If both sides have somebody asleep, wakes the one who can bring them together.
    fn introduce(&mut self, wakeups: &mut Wakeups) {
        if self.is_readable(None) {
            self.wake_receiver(wakeups);
        } else if self.receivers.find(|it| !it.claimed).is_some() {
            self.senders.notify_first(wakeups, |_| true);
        }
    }

    fn wake_receiver(&mut self, wakeups: &mut Wakeups) {
        while !self.is_spoken_for()
            && self.notify_receiver(wakeups, |it| !it.claimed).is_some_and(|it| it.passive)
        {
        }
    }

    /// Wakes the first receiver that is `wanted`, to take a message.
    fn notify_receiver(
        &mut self,
        wakeups: &mut Wakeups,
        wanted: impl FnMut(&Receiving) -> bool,
    ) -> Option<&Receiving> {
        let receiver = self.receivers.notify_first(wakeups, wanted)?;
        receiver.owed = receiver.races == PATIENCE && !receiver.passive;
        receiver.races += u8::from(receiver.races < PATIENCE);
        self.owed += usize::from(receiver.owed);
        Some(receiver)
    }
}

impl<T> Sending<T> {
    fn is_offer(&self) -> bool {
        matches!(self, Self::Offer(_))
    }

    fn into_message(self) -> Option<T> {
        match self {
            Self::Offer(message) => message,
            Self::Select(_) => None,
        }
    }
}

/// Picks out the senders that are not arms of the select `receiver`, which cannot meet itself.
fn foreign_to<T>(receiver: Option<&Arc<Choice>>) -> impl Fn(&Sending<T>) -> bool {
    move |sending| match (sending, receiver) {
        (Sending::Select(sender), Some(receiver)) => !Arc::ptr_eq(sender, receiver),
        _ => true,
    }
}
