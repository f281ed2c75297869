//! Which thread is a worker.
//!
//! A worker is a role. Each time that a thread takes it, a new *term* begins, and that thread plays
//! it for as long as its term is the current one.
//!
//! ```text
//!             claim               go_idle
//!  Vacant  ---------->  Busy  -------------->  Idle
//!          <----------   | ^  <--------------
//!             vacate     +-+      go_busy
//!                     hand_over
//! ```
//!
//! Only a busy worker can be replaced, and its thread finds that out when its job lets go. Until
//! then the job may still queue others for the role, so all that a role owns is thread-safe, and
//! what is not belongs to the thread.

use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{Relaxed, SeqCst};

const STATUS_BITS: usize = 0b11;
const ONE_TERM: usize = STATUS_BITS + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Busy,
    Idle,
    Vacant,
}

/// One thread's time in a role. No role ever has the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Term(usize);

impl Term {
    fn with(self, status: Status) -> usize {
        self.0 | status as usize
    }

    fn next(self) -> Term {
        Term(self.0 + ONE_TERM)
    }
}

pub(crate) struct Role(AtomicUsize);

impl Role {
    pub(super) fn new() -> Role {
        Role(AtomicUsize::new(Term::default().with(Status::Vacant)))
    }

    pub(crate) fn get(&self) -> (Term, Status) {
        let word = self.0.load(SeqCst);
        let status = [Status::Busy, Status::Idle, Status::Vacant][word & STATUS_BITS];
        (Term(word & !STATUS_BITS), status)
    }

    pub(crate) fn status(&self) -> Status {
        self.get().1
    }

    /// Whether the thread with this term still has the role.
    #[inline]
    pub(super) fn is_held_in(&self, term: Term) -> bool {
        // The two statuses of a role that is held are the lowest.
        self.0.load(Relaxed).wrapping_sub(term.0) <= Status::Idle as usize
    }

    /// Begins a term, if the role is vacant.
    pub(super) fn claim(&self) -> Option<Term> {
        let (last, _) = self.get();
        self.change(last.with(Status::Vacant), last.next().with(Status::Busy)).then(|| last.next())
    }

    /// Ends a term whose thread is busy, and begins another.
    pub(super) fn hand_over(&self, held: Term) -> Option<Term> {
        self.change(held.with(Status::Busy), held.next().with(Status::Busy)).then(|| held.next())
    }

    /// Says whether the term was still current. If so, it stays so until [`go_busy`](Self::go_busy).
    #[must_use]
    pub(super) fn go_idle(&self, term: Term) -> bool {
        self.change(term.with(Status::Busy), term.with(Status::Idle))
    }

    pub(super) fn go_busy(&self, term: Term) {
        self.0.store(term.with(Status::Busy), SeqCst);
    }

    /// Ends a term, unless it is over already.
    pub(super) fn vacate(&self, term: Term) {
        self.change(term.with(Status::Busy), term.with(Status::Vacant));
    }

    fn change(&self, from: usize, to: usize) -> bool {
        self.0.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}
