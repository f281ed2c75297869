//! A receiver gives its messages as iterators too.

use std::iter::FusedIterator;

use super::Receiver;

impl<T> Receiver<T> {
    /// Waits for one message after another, until the channel is empty and all senders are gone.
    ///
    /// ```
    /// use fiber_bridge::channel::{self, IntoIter, Iter};
    ///
    /// let (sender, receiver) = channel::unbounded();
    /// (1..=3).for_each(|n| sender.send(n).unwrap());
    /// drop(sender);
    /// let mut borrowed: Iter<_> = receiver.iter();
    /// assert_eq!(borrowed.next(), Some(1));
    /// let owned: IntoIter<_> = receiver.into_iter();
    /// assert!(owned.eq([2, 3]));
    /// ```
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// Takes messages for as long as [`try_recv`](Self::try_recv) finds one.
    ///
    /// ```
    /// use fiber_bridge::channel::{self, TryIter};
    ///
    /// let (sender, receiver) = channel::unbounded();
    /// sender.send(1).unwrap();
    /// let so_far: TryIter<_> = receiver.try_iter();
    /// assert!(so_far.eq([1]));
    /// ```
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }
}

/// The iterator of [`Receiver::iter`]. [`Receiver::iter`] has an example.
#[derive(Debug)]
pub struct Iter<'a, T>(&'a Receiver<T>);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for Iter<'_, T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

/// The iterator of [`Receiver::try_iter`]. [`Receiver::try_iter`] has an example.
#[derive(Debug)]
pub struct TryIter<'a, T>(&'a Receiver<T>);

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

/// An [`Iter`] that owns its receiver. [`Receiver::iter`] has an example.
#[derive(Debug)]
pub struct IntoIter<T>(Receiver<T>);

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> FusedIterator for IntoIter<T> {}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
