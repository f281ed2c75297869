//! A receiver of a rendezvous waits to be claimed, probes for a sender, or takes a spare message.

use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::send::MISSES;
use super::{Claim, Locked, Receiving, Rendezvous, UNCLAIMED};
use crate::channel::RecvError;
use crate::channel::interest::{Interest, Probe, Role, may_proceed};
use crate::sync::caller::Caller;
use crate::wait_list::{Key, Stage, rescuer};

/// How long the other side may take to act on a wake-up before it counts as abandoned. A wrong guess
/// changes an answer and not merely an order, so this outlasts a stall of a loaded machine.
const ANSWER_TIME: Duration =
    if cfg!(fiber_bridge_loom) { Duration::MAX } else { Duration::from_millis(250) };

/// Where there is a message that is not for one receiver alone.
enum Spare {
    Orphaned,
    /// In the packet of this receiver.
    Packet(Key, usize),
    /// In a packet that the caller has sent, and may not take yet.
    Later,
}

impl<T> Rendezvous<T> {
    pub(in crate::channel) fn poll_recv(
        &self,
        interest: Interest<'_>,
    ) -> Poll<Result<T, RecvError>> {
        let (waker, mut look_again) = (interest.waker, false);
        let poll = self.locked(|channel| {
            if let Some(message) = ready!(channel.poll_claim(interest.key, waker)) {
                return Poll::Ready(Ok(message));
            }
            let spare = channel.find_spare();
            look_again = matches!(spare, Some(Spare::Later));
            if (spare.is_some() && !look_again || channel.is_over()) && may_proceed(Some(&interest))
            {
                let message = spare.and_then(|spare| channel.take_spare(spare));
                channel.remove_receiver(interest.key);
                return Poll::Ready(message.ok_or(RecvError));
            }
            if !interest.role.is_decided() {
                channel.queue(interest, None);
            }
            Poll::Pending
        });
        if look_again {
            rescuer::wake_soon(waker);
        }
        poll
    }

    /// Receives from a sender that is waiting already, and gives `None` if there is none.
    pub(in crate::channel) fn poll_probe(
        &self,
        key: &mut Option<Key>,
        waker: &Waker,
        probe: Probe,
        blocking: bool,
    ) -> Poll<Option<Result<T, RecvError>>> {
        let poll = self.locked(|channel| {
            let since = key.and_then(|key| channel.receivers.get(key).probing_since);
            let expired = since.is_some_and(|since| since.elapsed() > ANSWER_TIME);
            match channel.poll_claim(key, waker) {
                Poll::Ready(Some(message)) => return Poll::Ready(Some(Ok(message))),
                Poll::Pending if !(expired && probe == Probe::Only) => return Poll::Pending,
                _ => {}
            }
            let message = channel.find_spare().and_then(|spare| channel.take_spare(spare));
            let ended = channel.is_over() || channel.exchange.disconnected && probe != Probe::First;
            if message.is_some() || ended {
                channel.remove_receiver(key);
                return Poll::Ready(Some(message.ok_or(RecvError)));
            }
            let counted = key.is_some_and(|key| UNCLAIMED.contains(&channel.receivers.stage(key)));
            let rivals = channel.unclaimed() - usize::from(counted);
            if channel.senders.len() > rivals && !channel.exchange.disconnected {
                if !expired && channel.has_sender_that_can_answer(blocking) {
                    let interest = Interest { key, waker, role: Role::Call, blocking };
                    channel.queue(interest, since.or_else(|| Some(Instant::now())));
                    return Poll::Pending;
                }
                channel.note_miss(expired, probe);
            }
            channel.remove_receiver(key);
            Poll::Ready(None)
        });
        if poll.is_pending() && !waker.will_wake(Waker::noop()) {
            rescuer::wake_soon(waker);
        }
        poll
    }

    /// Withdraws a receiver whose time is up, but by rule 3 first sees a claim through.
    pub(in crate::channel) fn poll_settle(
        &self,
        key: &mut Option<Key>,
        waker: &Waker,
    ) -> Poll<Option<T>> {
        self.locked(|channel| {
            let message = ready!(channel.poll_claim(key, waker));
            channel.remove_receiver(key);
            Poll::Ready(message)
        })
    }

    pub(in crate::channel) fn withdraw_receiver(&self, key: &mut Option<Key>) {
        self.locked(|channel| channel.remove_receiver(key));
    }
}

impl<T> Locked<'_, T> {
    #[inline]
    fn queue(&mut self, interest: Interest<'_>, probing_since: Option<Instant>) {
        let Interest { key, waker, role, blocking } = interest;
        let receiving = || Receiving {
            choice: role.choice().cloned(),
            blocking,
            probing_since,
            claim: Claim::None,
        };
        self.receivers.wait(key, role.request(), waker, receiving, self.wakeups);
        self.exchange.probes.extend(probing_since.and(*key));
    }

    /// `Pending` while a sender makes this receiver's message. With a message, the receiver has left.
    #[inline]
    fn poll_claim(&mut self, own: &mut Option<Key>, waker: &Waker) -> Poll<Option<T>> {
        let Some(key) = *own else { return Poll::Ready(None) };
        let receiving = self.receivers.get_mut(key);
        match receiving.claim {
            Claim::None => Poll::Ready(None),
            Claim::Making(_) => {
                self.receivers.set_waker(key, waker, self.wakeups);
                Poll::Pending
            }
            Claim::Made(packet) => {
                receiving.claim = Claim::None;
                let message = self.exchange.packets.remove(packet).message;
                self.remove_receiver(own);
                Poll::Ready(message)
            }
            Claim::Void => {
                receiving.claim = Claim::None;
                if let Some(choice) = &receiving.choice {
                    // The other arms stood still while this one was claimed: poll them again.
                    choice.reopen();
                    self.wakeups.wake(waker.clone());
                }
                Poll::Ready(None)
            }
        }
    }

    #[inline]
    fn remove_receiver(&mut self, key: &mut Option<Key>) {
        let Some(key) = key.take() else { return };
        let receiving = self.receivers.remove(key, self.wakeups);
        if receiving.probing_since.is_some() {
            self.exchange.probes.remove(&key);
        }
        match receiving.claim {
            Claim::Making(packet) => self.exchange.packets[packet].receiver = None,
            Claim::Made(packet) => {
                let message = self.exchange.packets.remove(packet).message;
                self.exchange.orphaned.extend(message);
            }
            Claim::None | Claim::Void => {}
        }
        self.offer_spare();
    }

    /// Wakes a receiver if there is a message that any may take.
    #[inline]
    pub(super) fn offer_spare(&mut self) {
        if !self.exchange.orphaned.is_empty() || self.lapsed_packet().is_some() {
            self.receivers.wake_first(Stage::Roused, self.wakeups);
        }
    }

    #[inline]
    fn lapsed_packet(&self) -> Option<(Key, usize)> {
        let key = self.receivers.keys(Stage::Lapsed).next()?;
        let Claim::Made(packet) = self.receivers.get(key).claim else {
            unreachable!("a receiver is notified only of its packet")
        };
        Some((key, packet))
    }

    #[inline]
    fn find_spare(&mut self) -> Option<Spare> {
        if !self.exchange.orphaned.is_empty() {
            return Some(Spare::Orphaned);
        }
        let (key, index) = self.lapsed_packet()?;
        let packet = &mut self.exchange.packets[index];
        let too_early = packet.sender == Some(Caller::current())
            && packet.wanted_back.get_or_insert_with(Instant::now).elapsed() < ANSWER_TIME;
        Some(if too_early { Spare::Later } else { Spare::Packet(key, index) })
    }

    fn take_spare(&mut self, spare: Spare) -> Option<T> {
        match spare {
            Spare::Orphaned => self.exchange.orphaned.pop_front(),
            Spare::Packet(key, packet) => {
                self.receivers.get_mut(key).claim = Claim::Void;
                self.receivers.set_aside(key);
                self.exchange.packets.remove(packet).message
            }
            Spare::Later => None,
        }
    }

    fn has_sender_that_can_answer(&mut self, blocking: bool) -> bool {
        let blocked = blocking.then(Caller::current);
        if blocked.is_some() && blocked == self.exchange.unanswered {
            return false;
        }
        let stages = [Stage::Notified, Stage::Queued, Stage::Roused, Stage::Lapsed, Stage::Ignored];
        let can_answer = |key| blocked.is_none() || self.senders.get(key).job != blocked;
        let found = stages.into_iter().flat_map(|stage| self.senders.keys(stage)).any(can_answer);
        self.exchange.unanswered = blocked.filter(|_| !found);
        found
    }

    /// Records that a probe goes without a message although senders are there.
    fn note_miss(&mut self, expired: bool, probe: Probe) {
        if expired {
            // No later probe waits for these, unless they are polled and queue again.
            let stages = [Stage::Notified, Stage::Roused, Stage::Lapsed, Stage::Ignored];
            let woken = stages.into_iter().flat_map(|stage| self.senders.keys(stage));
            for key in Vec::from_iter(woken) {
                self.senders.set_aside(key);
            }
        }
        if probe != Probe::First {
            self.exchange.misses = MISSES.min(self.exchange.misses + 1);
            if self.exchange.misses == MISSES {
                self.senders.wake_first(Stage::Roused, self.wakeups);
            }
        }
    }
}
