//! How work moves between workers, and what one does when it has none.
//!
//! Moving a job is dear: partners that end up on two workers pay for every message, and a fiber
//! never moves again once it has waited. So a thief takes only from a queue that has failed to run
//! empty for a while, and a worker hands new fibers over only if it holds clearly more than another.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::idle::Rest;
use super::shared::{Remote, Shared, Status, bump};
use super::worker::Worker;
use crate::context::Runnable;
use crate::driver::Driver;

/// How long a queue must stay behind before it is stolen from. The thief sleeps meanwhile, in case
/// it has displaced the owner from its core.
const GRACE: Duration = Duration::from_micros(100);
/// The same, for a thief that holds clearly more suspended fibers than the owner.
const LONG_GRACE: Duration = Duration::from_millis(5);
/// The longest nap while others are busy but keep up.
const LONGEST_NAP: Duration = Duration::from_micros(900);
/// How long a worker spins for mail, if its last mail came that soon.
const SPIN: Duration = Duration::from_micros(100);
/// How many more suspended fibers than another a worker takes on, plus a sixteenth.
const SLACK: usize = 3;

pub(super) struct Search {
    /// What was last seen of each worker's queue.
    sightings: Box<[Cell<Sighting>]>,
    /// Whether spinning is likely to pay.
    eager: Cell<bool>,
    /// Stolen jobs still to run. They are not handed back.
    stolen: Cell<usize>,
    /// Chooses the worker to look at first.
    rotation: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Sighting {
    drains: u64,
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

fn has_clearly_more(mine: usize, theirs: usize) -> bool {
    mine > theirs + SLACK + theirs / 16
}

impl Search {
    pub(super) fn new(shared: &Shared) -> Search {
        Search {
            sightings: shared.workers.iter().map(|_| Cell::default()).collect(),
            eager: Cell::new(false),
            stolen: Cell::new(0),
            rotation: Cell::new(0),
        }
    }
}

impl Worker {
    /// The other workers, starting from a different one each time.
    fn peers(&self) -> impl Iterator<Item = (usize, &Remote)> {
        let (workers, start) = (&self.shared.workers, self.search.rotation.get());
        self.search.rotation.set(start.wrapping_add(1));
        let others = workers.len() - 1;
        let index =
            move |step: usize| (self.index + 1 + start.wrapping_add(step) % others) % workers.len();
        (0..others).map(index).map(|index| (index, &workers[index]))
    }

    /// Hands a new fiber to a worker that holds clearly fewer, or else returns it.
    #[inline]
    pub(super) fn keep_or_hand_over(&self, job: Runnable) -> Option<Runnable> {
        let stolen = self.search.stolen.get();
        self.search.stolen.set(stolen.saturating_sub(1));
        let mine = self.remote().activity.residents.load(Relaxed);
        if mine <= SLACK || stolen > 0 || !job.is_new_fiber() {
            return Some(job);
        }
        self.hand_over(job, mine)
    }

    #[inline(never)]
    fn hand_over(&self, job: Runnable, mine: usize) -> Option<Runnable> {
        let has_room = |peer: &Remote| {
            let theirs = peer.activity.residents.load(Relaxed) + peer.queue.len();
            has_clearly_more(mine, theirs)
                && peer.status() != Status::Absent
                && !peer.presence.stuck.load(Relaxed)
        };
        let Some((_, peer)) = self.peers().take(2).find(|(_, peer)| has_room(peer)) else {
            return Some(job);
        };
        if peer.queue.push(job) {
            peer.wake();
        }
        None
    }

    fn has_work(&self) -> bool {
        self.has_mail() || self.backlog() > 0
    }

    /// Returns when this worker has a job, or is `done`.
    #[inline(never)]
    pub(super) fn idle(&self, deadline: Option<Instant>, done: &dyn Fn() -> bool) {
        let (shared, idle) = (&*self.shared, &self.shared.idle);
        let until_deadline =
            || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.remote().set_status(Status::Idle);
        if self.leaving.get() {
            // It takes no work from others, so it must not be counted on to.
            self.rest(None, until_deadline(), done);
            return self.set_busy();
        }

        idle.start_search();
        if self.search.eager.get() {
            self.search.eager.set(self.spin());
        }
        let mut nap = GRACE;
        while !self.has_work() && !done() {
            shared.terminate_if_done();
            match self.look_around() {
                Finding::Stole => break,
                Finding::Behind => self.rest(Some(Rest::Nap), Some(GRACE), done),
                Finding::KeepingUp => {
                    nap = (nap * 2).min(LONGEST_NAP);
                    self.rest(Some(Rest::Nap), Some(nap), done);
                }
                Finding::Quiet => self.rest(Some(Rest::Sleep), until_deadline(), done),
            }
        }
        self.set_busy();
        idle.end_search();

        // Others may have counted on this search. A lone job here is about to run, though.
        if self.has_mail() {
            self.collect_mail();
        }
        if !shared.injector.is_empty() {
            idle.call_for_injected(shared);
        } else if self.remote().queue.len() > 0 && self.backlog() > 1 || self.peer_has_backlog() {
            idle.call_for_backlog(shared);
        }
    }

    /// Waits briefly for mail without sleeping, and says whether any came.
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
        self.peers().any(|(_, peer)| peer.queue.len() > 0 && peer.status() != Status::Idle)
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
        if peer.queue.len() == 0 || peer.status() == Status::Idle {
            sighting.set(Sighting { drains, behind_since: None });
            return if drains == last.drains { Finding::Quiet } else { Finding::KeepingUp };
        }
        let now = Instant::now();
        let since = last.behind_since.filter(|_| drains == last.drains).unwrap_or(now);
        sighting.set(Sighting { drains, behind_since: Some(since) });
        // If so, it is most likely behind with what this worker has handed it.
        let residents = |worker: &Remote| worker.activity.residents.load(Relaxed);
        let would_undo = has_clearly_more(residents(self.remote()), residents(peer));
        if now - since < if would_undo { LONG_GRACE } else { GRACE } {
            return Finding::Behind;
        }
        let count = self.remote().queue.append(peer.queue.steal_half());
        if count == 0 {
            return Finding::KeepingUp;
        }
        self.search.stolen.set(count);
        bump(&self.remote().activity.steals);
        Finding::Stole
    }

    /// Sleeps in the reactor for up to `limit`, and wakes what it reports.
    fn rest(&self, rest: Option<Rest>, limit: Option<Duration>, done: &dyn Fn() -> bool) {
        let (remote, idle) = (self.remote(), &self.shared.idle);
        let mut driver = remote.reactor.driver();
        remote.presence.in_kernel.store(true, Relaxed);
        rest.inspect(|&rest| idle.start_rest(self.index, rest));
        // Pairs with the fences in `Remote::wake` and `Idle::call`.
        fence(SeqCst);

        let deep = rest == Some(Rest::Sleep);
        let sleeps = !(self.has_work() || done() || deep && self.peer_has_backlog());
        let start = sleeps.then(Instant::now);
        if sleeps && deep {
            self.release_stacks();
        }
        if sleeps && rest != Some(Rest::Nap) && self.shared.clock.is_paused() {
            self.sleep_or_skip_ahead(&mut driver, limit);
        } else if sleeps {
            driver.sleep(limit);
        }

        remote.presence.in_kernel.store(false, Relaxed);
        rest.inspect(|_| idle.end_rest(self.index));
        driver.dispatch();
        if let Some(start) = start {
            let now = Instant::now();
            self.woke_at(now);
            self.search.eager.set(self.has_mail() && now - start < 2 * SPIN);
        }
    }

    /// With a paused clock: moves it to the next timer if nothing else can happen before that.
    #[cold]
    fn sleep_or_skip_ahead(&self, driver: &mut Driver<'_>, limit: Option<Duration>) {
        let shared = &*self.shared;
        driver.sleep(Some(Duration::ZERO));
        if driver.has_events() {
            return;
        }
        let present = shared.workers.iter().filter(|worker| worker.status() != Status::Absent);
        let others = present.clone().count() - usize::from(self.leaving.get());
        let skipped = shared.idle.if_resting(others, || {
            // Threads first: what one does before it parks shows in what is read after.
            let threads_wait = shared.guests.lock().iter().all(|(_, job)| job.is_parked())
                && shared.blocking.all_waiting();
            let next =
                shared.workers.iter().filter_map(|worker| worker.reactor.next_timer()).min()?;
            let quiet = threads_wait
                && shared.injector.is_empty()
                && present.clone().all(|worker| worker.inbox.is_empty() && worker.queue.len() == 0);
            Some(quiet && shared.clock.advance_to(next))
        });
        match skipped.flatten() {
            Some(true) => shared.workers.iter().for_each(|worker| worker.reactor.wake()),
            // A thread gives no sign when it starts to wait.
            Some(false) => driver.sleep(Some(LONGEST_NAP)),
            None => driver.sleep(limit),
        }
    }
}
