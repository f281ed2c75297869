//! How work moves between workers, and what one does when it has none.
//!
//! Moving a job is dear: partners that end up on two workers pay for every message. So a thief takes
//! only from a queue that has failed to run empty for a while, and a busy worker only from one that
//! is clearly longer than its own, or whose thread is held.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::activity::Count;
use super::idle::{Need, Rest};
use super::peers::Backlog;
use super::role::Status;
use super::shared::Remote;
use super::tuning::{LONGEST_NAP, SPIN, STEAL_AFTER};
use super::worker::Worker;
use crate::driver::Driver;

impl Worker {
    fn peers(&self) -> impl Iterator<Item = (usize, &Remote)> {
        self.peers.rotate().map(|index| (index, &self.scheduler.workers[index]))
    }

    /// Takes jobs from one other worker, if they would wait much longer there than here.
    pub(super) fn balance(&self) {
        let Some((_, peer)) = self.peers().next() else { return };
        let (mine, theirs) = (self.remote().queue.len(), peer.queue.len());
        // Any more might end up further back than they were, and so go to and fro for ever.
        let gaining = peer.queue.stealable().saturating_sub(mine);
        let most = match peer.role.status() {
            Status::Vacant => usize::MAX,
            Status::Busy if peer.is_stuck.load(Relaxed) => gaining,
            Status::Busy if theirs > mine + mine / 4 + 1 => gaining.min((theirs - mine) / 2),
            _ => 0,
        };
        // An idle worker may have looked for them while they were in neither queue.
        if most > 0 && self.steal(peer, most) {
            self.scheduler.call_idle(Need::Backlog);
        }
    }

    fn steal(&self, peer: &Remote, most: usize) -> bool {
        let stole =
            peer.queue.stealable() > 0 && self.remote().queue.append(peer.queue.steal(most)) > 0;
        if stole {
            self.activity.bump(Count::Steals);
            self.tell_successor();
        }
        stole
    }

    fn has_work(&self) -> bool {
        self.has_injected() || !self.remote().queue.is_empty()
    }

    /// Returns when this worker has a job, is `done`, or turns out to have lost its role.
    #[inline(never)]
    pub(super) fn idle(&self, done: &dyn Fn() -> bool) {
        let (scheduler, remote) = (&*self.scheduler, self.remote());
        if !remote.role.go_idle(self.term.get()) {
            return;
        }
        scheduler.idle.start_search();
        if self.is_eager.get() {
            self.is_eager.set(self.spin());
        }
        let mut nap = STEAL_AFTER;
        while !self.has_work() && !done() {
            scheduler.terminate_if_done();
            let Some(backlog) = self.steal_or_look_around() else { break };
            match backlog {
                Backlog::Behind | Backlog::Overdue => self.rest(Rest::Nap, Some(STEAL_AFTER), done),
                Backlog::KeepingUp => {
                    nap = (nap * 2).min(LONGEST_NAP);
                    self.rest(Rest::Nap, Some(nap), done);
                }
                Backlog::Quiet => self.rest(Rest::Sleep, None, done),
            }
        }
        remote.role.go_busy(self.term.get());
        scheduler.alarm.ring_if_asleep();
        scheduler.idle.end_search();

        // Others may have counted on this search. A lone job here is about to run, though.
        self.take_injected(false);
        if self.has_injected() {
            scheduler.call_idle(Need::Injected);
        } else if remote.queue.stealable() > 0 && remote.queue.len() > 1 || self.peer_has_backlog()
        {
            scheduler.call_idle(Need::Backlog);
        }
    }

    /// Waits briefly for a job without sleeping, and says whether one came.
    fn spin(&self) -> bool {
        let start = Instant::now();
        loop {
            for _ in 0..32 {
                if self.has_work() {
                    return true;
                }
                hint::spin_loop();
            }
            match start.elapsed() {
                spent if spent >= SPIN => return false,
                // The sender may be waiting for this very core.
                spent if spent >= SPIN / 16 => thread::yield_now(),
                _ => {}
            }
        }
    }

    fn peer_has_backlog(&self) -> bool {
        self.peers()
            .any(|(_, peer)| peer.queue.stealable() > 0 && peer.role.status() != Status::Idle)
    }

    /// Steals from a queue that has stayed behind, or else says what the busiest one is doing.
    fn steal_or_look_around(&self) -> Option<Backlog> {
        let mut most = Backlog::Quiet;
        for (index, peer) in self.peers() {
            most = most.max(match self.peers.look_at(index, peer) {
                Backlog::Overdue if self.steal(peer, usize::MAX) => return None,
                Backlog::Overdue => Backlog::KeepingUp,
                backlog => backlog,
            });
        }
        Some(most)
    }

    /// Sleeps in the reactor for up to `limit`, and wakes what it reports.
    fn rest(&self, rest: Rest, limit: Option<Duration>, done: &dyn Fn() -> bool) {
        let (remote, idle) = (self.remote(), &self.scheduler.idle);
        let mut driver = remote.reactor.driver();
        remote.sleep_flag.set();
        idle.start_rest(self.index, rest);

        let deep = rest == Rest::Sleep;
        let sleeps = !(self.has_work() || done() || deep && self.peer_has_backlog());
        let start = sleeps.then(Instant::now);
        if sleeps && deep {
            self.carriers.flush();
            remote.queue.shrink();
        }
        if sleeps && deep && self.scheduler.clock.is_paused() {
            self.sleep_or_skip_ahead(&mut driver);
        } else if sleeps {
            driver.sleep(limit);
        }

        remote.sleep_flag.clear();
        idle.end_rest(self.index);
        let was_sent_work = self.has_work();
        driver.dispatch();
        if let Some(start) = start {
            let now = Instant::now();
            self.pace.woke_at(&self.scheduler.clock, now);
            self.is_eager.set(was_sent_work && now - start < 2 * SPIN);
        }
    }

    /// With a paused clock: moves it to the next timer if nothing else can happen before that.
    #[cold]
    fn sleep_or_skip_ahead(&self, driver: &mut Driver<'_>) {
        let scheduler = &*self.scheduler;
        driver.sleep(Some(Duration::ZERO));
        if driver.has_events() {
            return;
        }
        let present =
            scheduler.workers.iter().filter(|worker| worker.role.status() != Status::Vacant);
        let skipped = scheduler.idle.if_resting(present.clone().count(), || {
            // Threads first: what one does before it parks shows in what is read after.
            let threads_wait = scheduler.roots_in_transit.load(SeqCst) == 0
                && !scheduler.activities.present().iter().any(|thread| thread.is_in_job())
                && scheduler.owner.threads_wait();
            let next =
                scheduler.workers.iter().filter_map(|worker| worker.reactor.next_timer()).min()?;
            let quiet = threads_wait
                && !self.has_injected()
                && present.clone().all(|worker| worker.queue.is_empty());
            Some(quiet && scheduler.clock.advance_to(next))
        });
        match skipped.flatten() {
            Some(true) => scheduler.workers.iter().for_each(|worker| worker.reactor.wake()),
            // A thread gives no sign when it starts to wait.
            Some(false) => driver.sleep(Some(LONGEST_NAP)),
            None => driver.sleep(None),
        }
    }
}
