//! A `Select` waits on operations that are listed at run time.

use std::fmt;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::choose::{Arms, Otherwise, Step, choose, shuffle};
use super::selected::{AnyChannel, Operation, SelectedOperation};
use crate::channel::interest::{Side, Slot};
use crate::channel::{
    ReadyTimeoutError, Receiver, SelectTimeoutError, Sender, TryReadyError, TrySelectError,
};
use crate::context::{WaitReason, block_on, budget, shield};
use crate::sync::deadline::Deadline;
use crate::sync::fast_path::cooperate;
use crate::wait_list::Key;

/// Waits for one of any number of channel operations: [`select!`](crate::channel::select) for a list
/// that is known only at run time.
///
/// The `select` methods commit to one operation, which the caller must then complete. The `ready`
/// methods only say which could happen, so another job may be quicker. An operation on a
/// disconnected channel is ready.
///
/// ```
/// use fiber_bridge::channel::{self, Select};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..10).map(|_| channel::unbounded()).unzip();
/// senders[7].send("seven").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&receivers[index])), (7, Ok("seven")));
/// ```
///
/// # Cancel safety
///
/// If one of its futures is dropped, nothing has been sent or received.
#[derive(Clone, Default)]
pub struct Select<'a> {
    /// In the order of their indexes.
    operations: Vec<Operation<'a>>,
    next_index: usize,
    biased: bool,
}

impl<'a> Select<'a> {
    /// Creates an empty list, which picks at random among operations that are ready.
    /// [`Select`] has an example.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates an empty list, which picks the ready operation with the lowest index.
    /// [`remove`](Self::remove) has an example.
    pub fn new_biased() -> Self {
        Self { biased: true, ..Self::default() }
    }

    /// Adds a send, and returns its index. [`Select`] has an example.
    pub fn send<T: Send>(&mut self, sender: &'a Sender<T>) -> usize {
        self.add(&*sender.channel, Side::Send)
    }

    /// Adds a receive, and returns its index. [`Select`] has an example.
    pub fn recv<T: Send>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add(&*receiver.channel, Side::Receive)
    }

    /// Removes an operation, as when its channel is disconnected. The others keep their indexes.
    ///
    /// ```
    /// use fiber_bridge::channel::{self, Select};
    ///
    /// let (sender, _receiver) = channel::unbounded::<u8>();
    /// let mut select = Select::new_biased();
    /// let (first, second) = (select.send(&sender), select.send(&sender));
    /// assert_eq!(select.ready(), first);
    /// select.remove(first);
    /// assert_eq!(select.try_ready(), Ok(second));
    /// ```
    ///
    /// # Panics
    ///
    /// If there is no operation with that index.
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        let position = self.operations.binary_search_by_key(&index, |it| it.index);
        self.operations.remove(position.expect("no operation has this index"));
    }

    /// Waits until an operation can happen, and commits to it. [`Select`] has an example.
    ///
    /// # Panics
    ///
    /// If the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.assert_not_empty();
        block_on(self.choose(Otherwise::Wait, true)).expect("there was no deadline")
    }

    /// The future of [`select`](Self::select).
    pub async fn select_async(&mut self) -> SelectedOperation<'a> {
        self.assert_not_empty();
        self.choose(Otherwise::Wait, false).await.expect("there was no deadline")
    }

    /// Commits to an operation that can happen now.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use fiber_bridge::channel::{self, Select};
    ///
    /// let (silent, mut select) = (channel::never::<u8>(), Select::new());
    /// select.recv(&silent);
    /// assert!(select.try_select().is_err());
    /// assert!(select.select_timeout(Duration::from_millis(1)).is_err());
    /// assert!(select.select_deadline(Instant::now()).is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        shield(|| block_on(self.choose(Otherwise::GiveUp, true))).ok_or(TrySelectError)
    }

    /// [`select`](Self::select) that waits for at most `timeout`.
    /// [`try_select`](Self::try_select) has an example.
    ///
    /// # Errors
    ///
    /// If the time runs out.
    #[track_caller]
    pub fn select_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        block_on(self.choose(Otherwise::WaitFor(timeout), true)).ok_or(SelectTimeoutError)
    }

    /// The future of [`select_timeout`](Self::select_timeout).
    pub async fn select_timeout_async(
        &mut self,
        timeout: Duration,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.choose(Otherwise::WaitFor(timeout), false).await.ok_or(SelectTimeoutError)
    }

    /// [`select`](Self::select) that waits until `deadline`.
    /// [`try_select`](Self::try_select) has an example.
    ///
    /// # Errors
    ///
    /// If the time runs out.
    #[track_caller]
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        block_on(self.choose(Otherwise::WaitUntil(deadline), true)).ok_or(SelectTimeoutError)
    }

    /// The future of [`select_deadline`](Self::select_deadline).
    pub async fn select_deadline_async(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.choose(Otherwise::WaitUntil(deadline), false).await.ok_or(SelectTimeoutError)
    }

    /// Waits until an operation could happen, and returns its index.
    /// [`remove`](Self::remove) has an example.
    ///
    /// # Panics
    ///
    /// If the list is empty.
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.assert_not_empty();
        block_on(self.ready_async())
    }

    /// The future of [`ready`](Self::ready).
    pub async fn ready_async(&mut self) -> usize {
        self.assert_not_empty();
        self.ready_by(Deadline::NEVER).await.expect("there was no deadline")
    }

    /// The index of an operation that could happen now. [`remove`](Self::remove) has an example.
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        cooperate();
        self.waiting(true).find_ready(&self.order(), Waker::noop()).ok_or(TryReadyError)
    }

    /// [`ready`](Self::ready) that waits for at most `timeout`.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use fiber_bridge::channel::{self, Select};
    ///
    /// let ((sender, receiver), mut select) = (channel::unbounded(), Select::new());
    /// let index = select.recv(&receiver);
    /// assert!(select.ready_timeout(Duration::from_millis(1)).is_err());
    /// sender.send(7).unwrap();
    /// assert_eq!((select.ready_deadline(Instant::now()), receiver.len()), (Ok(index), 1));
    /// ```
    ///
    /// # Errors
    ///
    /// If the time runs out.
    #[track_caller]
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        block_on(self.ready_timeout_async(timeout))
    }

    /// The future of [`ready_timeout`](Self::ready_timeout).
    pub async fn ready_timeout_async(
        &mut self,
        timeout: Duration,
    ) -> Result<usize, ReadyTimeoutError> {
        self.ready_by(Deadline::after(timeout)).await
    }

    /// [`ready`](Self::ready) that waits until `deadline`.
    /// [`ready_timeout`](Self::ready_timeout) has an example.
    ///
    /// # Errors
    ///
    /// If the time runs out.
    #[track_caller]
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        block_on(self.ready_deadline_async(deadline))
    }

    /// The future of [`ready_deadline`](Self::ready_deadline).
    pub async fn ready_deadline_async(
        &mut self,
        deadline: Instant,
    ) -> Result<usize, ReadyTimeoutError> {
        self.ready_by(Deadline::at(deadline)).await
    }

    fn add(&mut self, channel: &'a dyn AnyChannel, side: Side) -> usize {
        let index = self.next_index;
        self.next_index += 1;
        self.operations.push(Operation { index, channel, side });
        index
    }

    #[track_caller]
    fn assert_not_empty(&self) {
        assert!(!self.operations.is_empty(), "a Select with no operations would wait for ever");
    }

    fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.operations.len());
        if !self.biased {
            shuffle(&mut order);
        }
        order
    }

    fn waiting(&self, only_watches: bool) -> Waiting<'_, 'a> {
        let keys = vec![None; self.operations.len()];
        Waiting { operations: &self.operations, keys, only_watches, chosen: None }
    }

    async fn choose(&self, otherwise: Otherwise, blocking: bool) -> Option<SelectedOperation<'a>> {
        let mut waiting = self.waiting(false);
        choose(&mut waiting, &self.order(), otherwise, blocking).await;
        let (operation, slot) = waiting.chosen.take()?;
        Some(SelectedOperation { operation, slot: Some(slot) })
    }

    async fn ready_by(&self, deadline: Deadline) -> Result<usize, ReadyTimeoutError> {
        let (mut waiting, order) = (self.waiting(true), self.order());
        let first = poll_fn(|cx| {
            budget::operate(cx, WaitReason::Channel, |waker| {
                waiting.find_ready(&order, waker).map_or(Poll::Pending, Poll::Ready)
            })
        });
        let index = deadline.limit(first).await;
        index.or_else(|| waiting.find_ready(&order, Waker::noop())).ok_or(ReadyTimeoutError)
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select").field("operations", &self.operations.len()).finish_non_exhaustive()
    }
}

/// One call's places in the wait lists of its channels.
struct Waiting<'s, 'a> {
    operations: &'s [Operation<'a>],
    keys: Vec<Option<Key>>,
    only_watches: bool,
    chosen: Option<(Operation<'a>, Slot)>,
}

impl Waiting<'_, '_> {
    fn find_ready(&mut self, order: &[usize], waker: &Waker) -> Option<usize> {
        order.iter().find_map(|&position| {
            let Operation { index, channel, side } = self.operations[position];
            channel.poll_ready(side, &mut self.keys[position], waker).is_ready().then_some(index)
        })
    }
}

impl Arms for Waiting<'_, '_> {
    fn has_rendezvous(&self) -> bool {
        self.operations.iter().any(|it| it.channel.is_rendezvous())
    }

    fn version(&self) -> usize {
        self.operations.iter().map(|it| it.channel.version()).fold(0, usize::wrapping_add)
    }

    fn step(&mut self, position: usize, step: Step<'_>) -> Poll<bool> {
        let operation = self.operations[position];
        operation.channel.step(operation.side, &mut self.keys[position], step).map(|slot| {
            self.chosen = slot.map(|slot| (operation, slot));
            self.chosen.is_some()
        })
    }
}

impl Drop for Waiting<'_, '_> {
    fn drop(&mut self) {
        for (Operation { channel, side, .. }, key) in self.operations.iter().zip(&mut self.keys) {
            if self.only_watches {
                channel.unwatch(*side, key);
            } else {
                channel.withdraw(*side, key);
            }
        }
    }
}
