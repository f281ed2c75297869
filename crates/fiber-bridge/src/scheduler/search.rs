//! How work moves between workers, and what one does when it has none.
//!
//! Moving a job is dear: partners that end up on two workers pay for every message. So a thief takes
//! only from a queue that has failed to run empty for a while, and a busy worker only from one that
//! is clearly longer than its own, or whose thread is held.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::activity::Count;
use super::idle::{Need, Rest};
use super::role::Status;
use super::tuning::{LONGEST_NAP, SPIN, STEAL_AFTER};
use super::worker::Worker;
use super::{Remote, Scheduler};
use crate::driver::Driver;

pub(super) struct Search {
    /// What was last seen of each worker's queue.
    sightings: Box<[Cell<Sighting>]>,
    /// Whether spinning is likely to pay.
    eager: Cell<bool>,
    /// Chooses the worker to look at first.
    rotation: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Sighting {
    drains: usize,
    behind_since: Option<Instant>,
}

/// What a look at the other workers found, least urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Quiet,
    /// Jobs come and go.
    KeepingUp,
    /// Jobs are waiting, but not for long yet.
    Behind,
    Stole,
}

impl Search {
    pub(super) fn new(scheduler: &Scheduler) -> Search {
        Search {
            sightings: scheduler.workers.iter().map(|_| Cell::default()).collect(),
            eager: Cell::new(false),
            rotation: Cell::new(0),
        }
    }
}

impl Worker {
    /// The other workers, starting from a different one each time.
    fn peers(&self) -> impl Iterator<Item = (usize, &Remote)> {
        let (workers, start) = (&self.scheduler.workers, self.search.rotation.get());
        self.search.rotation.set(start.wrapping_add(1));
        let others = workers.len() - 1;
        let index =
            move |step: usize| (self.index + 1 + start.wrapping_add(step) % others) % workers.len();
        (0..others).map(index).map(|index| (index, &workers[index]))
    }

    /// Takes jobs from one other worker, if they would wait much longer there than here.
    pub(super) fn balance(&self) {
        let Some((_, peer)) = self.peers().next() else { return };
        let (mine, theirs) = (self.remote().queue.len(), peer.queue.len());
        match peer.role.status() {
            Status::Vacant => self.steal(peer, usize::MAX),
            Status::Busy if peer.is_stuck.load(Relaxed) && theirs > mine => {
                self.steal(peer, usize::MAX)
            }
            Status::Busy if theirs > mine + mine / 4 + 1 => self.steal(peer, (theirs - mine) / 2),
            _ => false,
        };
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
        self.has_injected() || self.remote().queue.len() > 0
    }

    /// Returns when this worker has a job, is `done`, or turns out to have lost its role.
    #[inline(never)]
    pub(super) fn idle(&self, done: &dyn Fn() -> bool) {
        let (scheduler, remote) = (&*self.scheduler, self.remote());
        if !remote.role.go_idle(self.term.get()) {
            return;
        }
        scheduler.idle.start_search();
        if self.search.eager.get() {
            self.search.eager.set(self.spin());
        }
        let mut nap = STEAL_AFTER;
        while !self.has_work() && !done() {
            scheduler.terminate_if_done();
            match self.look_around() {
                Finding::Stole => break,
                Finding::Behind => self.rest(Rest::Nap, Some(STEAL_AFTER), done),
                Finding::KeepingUp => {
                    nap = (nap * 2).min(LONGEST_NAP);
                    self.rest(Rest::Nap, Some(nap), done);
                }
                Finding::Quiet => self.rest(Rest::Sleep, None, done),
            }
        }
        remote.role.go_busy(self.term.get());
        scheduler.alarm.ring_if_asleep();
        scheduler.idle.end_search();

        // Others may have counted on this search. A lone job here is about to run, though.
        if self.has_injected() {
            self.take_injected();
        }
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

    fn look_around(&self) -> Finding {
        let mut finding = Finding::Quiet;
        for (index, peer) in self.peers() {
            finding = finding.max(self.look_at(peer, &self.search.sightings[index]));
            if finding == Finding::Stole {
                break;
            }
        }
        finding
    }

    fn look_at(&self, peer: &Remote, sighting: &Cell<Sighting>) -> Finding {
        let (last, drains) = (sighting.get(), peer.queue.drains());
        // An idle worker with jobs is on its way to them.
        if peer.queue.stealable() == 0 || peer.role.status() == Status::Idle {
            sighting.set(Sighting { drains, behind_since: None });
            return if drains == last.drains { Finding::Quiet } else { Finding::KeepingUp };
        }
        let now = Instant::now();
        let since = last.behind_since.filter(|_| drains == last.drains).unwrap_or(now);
        sighting.set(Sighting { drains, behind_since: Some(since) });
        match now - since < STEAL_AFTER {
            true => Finding::Behind,
            false if self.steal(peer, usize::MAX) => Finding::Stole,
            false => Finding::KeepingUp,
        }
    }

    /// Sleeps in the reactor for up to `limit`, and wakes what it reports.
    fn rest(&self, rest: Rest, limit: Option<Duration>, done: &dyn Fn() -> bool) {
        let (remote, idle) = (self.remote(), &self.scheduler.idle);
        let mut driver = remote.reactor.driver();
        remote.doorbell.arm();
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

        remote.doorbell.disarm();
        idle.end_rest(self.index);
        let was_sent_work = self.has_work();
        driver.dispatch();
        if let Some(start) = start {
            let now = Instant::now();
            self.woke_at(now);
            self.search.eager.set(was_sent_work && now - start < 2 * SPIN);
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
                && !scheduler.roster.present().iter().any(|thread| thread.is_in_job())
                && scheduler.owner.threads_wait();
            let next =
                scheduler.workers.iter().filter_map(|worker| worker.reactor.next_timer()).min()?;
            let quiet = threads_wait
                && !self.has_injected()
                && present.clone().all(|worker| worker.queue.len() == 0);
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
