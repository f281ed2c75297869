//! A sender of a rendezvous claims a receiver, and then fills its packet.

use std::sync::Arc;
use std::task::Poll;

use super::{Claim, Locked, Packet, Rendezvous, Sending, partners};
use crate::channel::SendError;
use crate::channel::interest::{Choice, Interest, Role, Slot, may_proceed};
use crate::sync::caller::Caller;
use crate::wait_list::{Key, Request, Stage};

/// After this many misses a waiting sender may leave its message orphaned. A job that polls both a send
/// and a loop of `try_recv` is never on both sides at once, so the two would otherwise never meet.
pub(super) const MISSES: u8 = 2;

impl<T> Rendezvous<T> {
    /// Sends `message` if a receiver waits. `Ready` with the message left means disconnected.
    pub(in crate::channel) fn poll_send(
        &self,
        message: &mut Option<T>,
        interest: Option<Interest<'_>>,
    ) -> Poll<()> {
        self.locked(|channel| {
            let packet = std::task::ready!(channel.poll_reserve(interest));
            let sent = message.take_if(|_| !channel.exchange.disconnected);
            channel.fulfil(packet, sent);
            Poll::Ready(())
        })
    }

    /// Claims a receiver for [`fulfil`](Self::fulfil), which also reports a disconnection.
    pub(in crate::channel) fn poll_reserve(&self, interest: Option<Interest<'_>>) -> Poll<Slot> {
        self.locked(|channel| channel.poll_reserve(interest)).map(Slot)
    }

    /// Ends a claim, with a message or without.
    pub(in crate::channel) fn fulfil(
        &self,
        Slot(packet): Slot,
        mut message: Option<T>,
    ) -> Result<(), SendError<T>> {
        self.locked(|channel| {
            let sent = message.take_if(|_| !channel.exchange.disconnected);
            channel.fulfil(packet, sent);
        });
        message.map_or(Ok(()), |unsent| Err(SendError(unsent)))
    }

    pub(in crate::channel) fn withdraw_sender(&self, key: Key) {
        self.locked(|channel| {
            channel.remove_sender(key);
            channel.wake_probe();
        });
    }
}

impl<T> Locked<'_, T> {
    #[inline]
    fn poll_reserve(&mut self, interest: Option<Interest<'_>>) -> Poll<usize> {
        let key = interest.as_ref().and_then(|it| *it.key);
        let choice = interest.as_ref().and_then(|it| it.role.choice());
        let receiver = self.claim(key, choice);
        let invited = key.is_some() && self.exchange.misses >= MISSES;
        if receiver.is_some()
            || (self.exchange.disconnected || invited) && may_proceed(interest.as_ref())
        {
            if let Some(key) = interest.and_then(|it| it.key.take()) {
                self.remove_sender(key);
            }
            self.exchange.misses = 0;
            let packet = Packet { receiver, message: None, sender: None, wanted_back: None };
            let packet = self.exchange.packets.insert(packet);
            if let Some(receiver) = receiver {
                self.receivers.get_mut(receiver).claim = Claim::Making(packet);
            }
            return Poll::Ready(packet);
        }
        if let Some(Interest { key, waker, role, blocking }) = interest
            && !role.is_decided()
        {
            let passive = matches!(role, Role::Passive);
            let request = if passive { Request::PASSIVE } else { Request::in_order(1) };
            let job = (!blocking).then(Caller::current);
            self.exchange.unanswered.take_if(|prober| Some(*prober) != job);
            if let Some(key) = *key {
                self.senders.get_mut(key).job = job;
            }
            let sending = || Sending { choice: role.choice().cloned(), job };
            self.senders.wait(key, request, waker, sending, self.wakeups);
        }
        Poll::Pending
    }

    /// Takes the first receiver that is free for this sender out of the queue.
    fn claim(&mut self, key: Option<Key>, choice: Option<&Arc<Choice>>) -> Option<Key> {
        let waiting = self.unclaimed();
        if waiting == 0
            || self.exchange.disconnected
            || !self.senders.admits(key, Request::barging(1), waiting)
        {
            return None;
        }
        loop {
            let receivers = &*self.receivers;
            let mut others = partners(receivers, choice);
            let first = others.next()?;
            // A stream may have been abandoned, so one that is not alone is only asked to queue again.
            let doubtful = receivers.is_passive(first) && receivers.stage(first) == Stage::Queued;
            let second = doubtful.then(|| others.next()).flatten();
            let second = second.filter(|&key| receivers.stage(key) == Stage::Queued);
            drop(others);
            let receiver = second.unwrap_or(first);
            if Choice::make_both(choice, receivers.get(receiver).choice.as_ref()) {
                if second.is_some() {
                    self.receivers.wake(first, Stage::Ignored, self.wakeups);
                }
                self.receivers.set_aside(receiver);
                return Some(receiver);
            }
            if choice.is_some_and(|choice| choice.is_made()) {
                return None;
            }
            // Its select has gone another way. Left here, it would be passed by every later sender.
            self.receivers.wake(receiver, Stage::Released, self.wakeups);
        }
    }

    #[inline]
    fn fulfil(&mut self, index: usize, message: Option<T>) {
        let packet = &mut self.exchange.packets[index];
        let Some(key) = packet.receiver else {
            self.exchange.packets.remove(index);
            self.exchange.orphaned.extend(message);
            return self.offer_spare();
        };
        let passive = self.receivers.is_passive(key);
        let receiving = self.receivers.get_mut(key);
        let mut stage = Stage::Released;
        if message.is_none() {
            receiving.claim = Claim::Void;
            self.exchange.packets.remove(index);
        } else {
            receiving.claim = Claim::Made(index);
            packet.message = message;
            if !receiving.blocking {
                packet.sender = Some(Caller::current());
                stage = if passive { Stage::Lapsed } else { Stage::Notified };
            }
        }
        self.receivers.wake(key, stage, self.wakeups);
        if stage == Stage::Lapsed {
            self.offer_spare();
        }
    }

    fn remove_sender(&mut self, key: Key) {
        self.senders.remove(key, self.wakeups);
        if self.senders.len() == 0 {
            self.exchange.misses = 0;
        }
    }

    /// Tells one probe that a sender has left, if there are no longer enough for all who wait.
    fn wake_probe(&mut self) {
        while self.senders.len() < self.unclaimed()
            && let Some(key) = self.exchange.probes.pop_last()
        {
            if self.receivers.stage(key) == Stage::Queued {
                return self.receivers.wake(key, Stage::Ignored, self.wakeups);
            }
        }
    }
}
