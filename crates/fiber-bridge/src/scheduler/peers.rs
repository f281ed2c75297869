//! What a worker has seen of the other workers' queues.

use std::cell::Cell;
use std::time::Instant;

use super::role::Status;
use super::shared::Remote;
use super::tuning::STEAL_AFTER;

pub(super) struct Peers {
    own_index: usize,
    /// The last look at each worker's queue.
    samples: Box<[Cell<Sample>]>,
    /// Chooses the worker to look at first.
    rotation: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Sample {
    drains: usize,
    behind_since: Option<Instant>,
}

/// How a queue has fared since the last look, least urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backlog {
    Quiet,
    /// Jobs come and go.
    KeepingUp,
    /// Jobs are waiting, but not for long yet.
    Behind,
    /// It has failed to run empty for long enough to be stolen from.
    Overdue,
}

impl Peers {
    /// `start` should differ from term to term, since a short one may look at only one peer.
    pub(super) fn new(own_index: usize, workers: usize, start: usize) -> Peers {
        Peers {
            own_index,
            samples: vec![Cell::default(); workers].into(),
            rotation: Cell::new(start),
        }
    }

    /// The other workers, starting from a different one each time.
    pub(super) fn rotate(&self) -> impl Iterator<Item = usize> {
        let (count, start) = (self.samples.len(), self.rotation.get());
        self.rotation.set(start.wrapping_add(1));
        let others = count - 1;
        (0..others)
            .map(move |step| (self.own_index + 1 + start.wrapping_add(step) % others) % count)
    }

    pub(super) fn look_at(&self, index: usize, peer: &Remote) -> Backlog {
        let (last, drains) = (self.samples[index].get(), peer.queue.drains());
        // An idle worker with jobs is on its way to them.
        if peer.queue.stealable() == 0 || peer.role.status() == Status::Idle {
            self.samples[index].set(Sample { drains, behind_since: None });
            return if drains == last.drains { Backlog::Quiet } else { Backlog::KeepingUp };
        }
        let now = Instant::now();
        let since = last.behind_since.filter(|_| drains == last.drains).unwrap_or(now);
        self.samples[index].set(Sample { drains, behind_since: Some(since) });
        if now - since < STEAL_AFTER { Backlog::Behind } else { Backlog::Overdue }
    }
}
