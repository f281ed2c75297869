//! Each direction of a session has a queue of messages, which is bounded in bytes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use event_listener::{Event, listener};
use parking_lot::Mutex;

use super::Protocol;

/// What a datagram counts at least, so that empty and tiny ones are bounded too.
const LEAST_DATAGRAM_COST: usize = 32;

/// Why a queue was closed, if it was by a failure. Everybody who asks gets a copy.
#[derive(Clone, Debug)]
pub(super) struct Failure(Arc<io::Error>);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure(Arc::new(error))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> io::Error {
        io::Error::new(failure.0.kind(), failure.0)
    }
}

#[derive(Debug)]
pub(super) struct ByteQueue {
    protocol: Protocol,
    capacity: usize,
    contents: Mutex<Contents>,
    changed: Event,
}

#[derive(Debug, Default)]
struct Contents {
    /// A stream has at most one, which grows.
    messages: VecDeque<Vec<u8>>,
    /// The cost of `messages`, and of what has been lent and not yet released.
    used: usize,
    end: Option<Result<(), Failure>>,
    /// Something that was pushed will never be taken.
    has_lost: bool,
    /// The capacity no longer applies.
    is_unbounded: bool,
}

impl ByteQueue {
    pub(super) fn new(protocol: Protocol, capacity: usize) -> ByteQueue {
        ByteQueue { protocol, capacity, contents: Mutex::default(), changed: Event::new() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn used(&self) -> usize {
        self.contents.lock().used
    }

    fn cost(&self, length: usize) -> usize {
        match self.protocol {
            Protocol::Tcp => length,
            Protocol::Udp => length.max(LEAST_DATAGRAM_COST.min(self.capacity)),
        }
    }

    fn room_in(&self, contents: &Contents) -> usize {
        if contents.is_unbounded { usize::MAX } else { self.capacity - contents.used }
    }

    /// Lets everything in from now on. The caller must know that not much more can come.
    pub(super) fn lift_limit(&self) {
        self.contents.lock().is_unbounded = true;
    }

    /// Makes `attempt` after each change, until it gives something.
    async fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(outcome) = attempt() {
                return outcome;
            }
            listener!(self.changed => changed);
            if let Some(outcome) = attempt() {
                return outcome;
            }
            changed.await;
        }
    }

    fn notify(&self) {
        self.changed.notify(usize::MAX);
    }

    /// Adds all of `message` or none. `None` means that there is no room for it now.
    pub(super) fn try_push(&self, message: &[u8]) -> Option<io::Result<()>> {
        let (mut contents, cost) = (self.contents.lock(), self.cost(message.len()));
        if let Some(end) = contents.end.clone() {
            let closed = || io::Error::new(ErrorKind::BrokenPipe, "the session is closed");
            return Some(Err(end.err().map_or_else(closed, Into::into)));
        }
        if cost > self.room_in(&contents) {
            return None;
        }
        contents.used += cost;
        match (self.protocol, contents.messages.back_mut()) {
            (Protocol::Tcp, _) if message.is_empty() => {}
            (Protocol::Tcp, Some(bytes)) => bytes.extend_from_slice(message),
            _ => contents.messages.push_back(message.to_vec()),
        }
        drop(contents);
        self.notify();
        Some(Ok(()))
    }

    /// `message` must be within the capacity.
    pub(super) async fn push(&self, message: &[u8]) -> io::Result<()> {
        self.until(|| self.try_push(message)).await
    }

    /// Waits for room, and says how much there is. `None` means that the queue is closed.
    pub(super) async fn room(&self) -> Option<usize> {
        self.until(|| match &*self.contents.lock() {
            Contents { end: Some(_), .. } => Some(None),
            contents => Some(self.room_in(contents)).filter(|&room| room > 0).map(Some),
        })
        .await
    }

    /// Takes the next message, or else the way the queue has ended. The message still counts
    /// against the capacity, until it is released.
    fn try_lend(&self) -> Option<io::Result<Option<Vec<u8>>>> {
        let mut contents = self.contents.lock();
        match contents.messages.pop_front() {
            Some(message) => Some(Ok(Some(message))),
            None => Some(contents.end.clone()?.map(|()| None).map_err(Into::into)),
        }
    }

    pub(super) async fn lend(&self) -> io::Result<Option<Vec<u8>>> {
        self.until(|| self.try_lend()).await
    }

    /// Frees the room of a datagram of this length, or of so many bytes of a stream.
    pub(super) fn release(&self, length: usize) {
        self.contents.lock().used -= self.cost(length);
        self.notify();
    }

    pub(super) fn try_pop(&self) -> Option<io::Result<Option<Vec<u8>>>> {
        let next = self.try_lend();
        if let Some(Ok(Some(message))) = &next {
            self.release(message.len());
        }
        next
    }

    pub(super) async fn pop(&self) -> io::Result<Option<Vec<u8>>> {
        self.until(|| self.try_pop()).await
    }

    /// Waits until everything that was pushed has been released, or some of it never will be.
    pub(super) async fn emptied(&self) -> io::Result<()> {
        self.until(|| match &*self.contents.lock() {
            Contents { has_lost: true, end: Some(Err(why)), .. } => Some(Err(why.clone().into())),
            Contents { used, .. } => (*used == 0).then_some(Ok(())),
        })
        .await
    }

    pub(super) fn has_lost(&self) -> bool {
        self.contents.lock().has_lost
    }

    /// Lets nothing more in. What is there can still be taken. Only the first call counts.
    pub(super) fn close(&self, end: Result<(), Failure>) {
        self.contents.lock().end.get_or_insert(end);
        self.notify();
    }

    /// Closes the queue and throws its messages away, and returns their number. Whoever borrows
    /// from it must have stopped.
    pub(super) fn abandon(&self, why: Failure) -> usize {
        let mut contents = self.contents.lock();
        let lost = std::mem::take(&mut contents.messages).len();
        if !contents.has_lost {
            (contents.has_lost, contents.used) = (contents.used > 0, 0);
            contents.end = Some(Err(why));
        }
        drop(contents);
        self.notify();
        lost
    }

    pub(super) async fn closed(&self) {
        self.until(|| self.contents.lock().end.is_some().then_some(())).await;
    }
}
