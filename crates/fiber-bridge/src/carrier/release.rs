//! Ending idle carriers.
//!
//! Each one's thread-local destructors run on a thread of their own, since they are the user's code
//! and may block. A few run at once, and one that is slow is left behind and looked at later.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::stack;
use super::switch::{Carrier, Remains};
use crate::sys::identity::Identity;
use crate::sys::thread::Joinable;

/// How many carriers are being ended at once, and how long each is waited for.
const WINDOW: usize = 4;
const JOIN_TIMEOUT: Duration = Duration::from_millis(5);
/// How many stacks and identities are given back together.
const BATCH: usize = 512;

/// A carrier whose destructors have not finished.
struct Ending {
    /// `None` while the system refuses a thread to run them on.
    thread: Option<Joinable>,
    identity: Option<Identity>,
}

/// Ends carriers, and remembers those that are slow about it. Dropping it leaks those.
#[derive(Default)]
pub(super) struct Releaser {
    stragglers: Vec<Ending>,
    ended: Vec<Identity>,
}

impl Releaser {
    pub(super) fn release(&mut self, mut carriers: Vec<Carrier>) {
        // Neighbours are unmapped together.
        carriers.sort_unstable_by_key(Carrier::address);
        while !carriers.is_empty() {
            let (mut stacks, mut window) = (Vec::new(), VecDeque::new());
            for carrier in carriers.drain(carriers.len().saturating_sub(BATCH)..) {
                match carrier.end() {
                    Remains::Thread(thread) => window.push_back(Ending { thread, identity: None }),
                    Remains::Stack(stack, identity) => {
                        stacks.push(stack);
                        window.extend(identity.map(Ending::start));
                    }
                }
                if window.len() > WINDOW {
                    window
                        .pop_front()
                        .into_iter()
                        .for_each(|oldest| self.join(oldest, JOIN_TIMEOUT));
                }
            }
            window.into_iter().for_each(|ending| self.join(ending, JOIN_TIMEOUT));
            stack::release(stacks);
            self.free_ended();
        }
    }

    /// Looks at the stragglers again, and says whether any is left.
    pub(super) fn revisit(&mut self) -> bool {
        for ending in mem::take(&mut self.stragglers) {
            match ending {
                Ending { thread: None, identity: Some(identity) } => {
                    self.join(Ending::start(identity), JOIN_TIMEOUT);
                }
                _ => self.join(ending, Duration::ZERO),
            }
        }
        self.free_ended();
        self.has_stragglers()
    }

    pub(super) fn has_stragglers(&self) -> bool {
        !self.stragglers.is_empty()
    }

    /// Takes over another's stragglers.
    pub(super) fn adopt(&mut self, mut other: Releaser) {
        self.stragglers.append(&mut other.stragglers);
    }

    fn join(&mut self, Ending { thread, identity }: Ending, limit: Duration) {
        match thread.map(|thread| thread.join_within(limit)) {
            Some(Ok(())) => self.ended.extend(identity),
            Some(Err(thread)) => self.stragglers.push(Ending { thread: Some(thread), identity }),
            None if identity.is_some() => self.stragglers.push(Ending { thread: None, identity }),
            None => {}
        }
    }

    fn free_ended(&mut self) {
        // SAFETY: the thread that ended each has been joined.
        unsafe { Identity::free(mem::take(&mut self.ended)) };
    }
}

impl Ending {
    fn start(identity: Identity) -> Ending {
        // SAFETY: its carrier's loop has returned, and nothing else enters it.
        Ending { thread: unsafe { identity.end() }.ok(), identity: Some(identity) }
    }
}
