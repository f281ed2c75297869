//! The two ends of a promise share a state word, the value, and a waker for each.
//!
//! Each end *leaves* once, and may *watch* for the other to leave. Nothing here takes a lock.
//!
//! 1. The value is the writer's until it leaves, and from then on that of the end that leaves last.
//! 2. An end's waker is its own while it does not watch. While it does, the waker is the other
//!    end's to take on leaving. So an end stops watching only if the other has not left.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::shim::UnsafeCell;
use crate::shim::atomic::AtomicUsize;
use crate::shim::atomic::Ordering::{AcqRel, Acquire};

#[derive(Clone, Copy)]
enum End {
    Writer,
    Reader,
}

impl End {
    const fn other(self) -> End {
        match self {
            End::Writer => End::Reader,
            End::Reader => End::Writer,
        }
    }

    const fn left(self) -> usize {
        1 << self as usize
    }

    const fn watching(self) -> usize {
        4 << self as usize
    }
}

#[must_use]
#[derive(PartialEq, Eq)]
enum Left {
    First,
    Last,
}

struct Slot<T> {
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
    wakers: [UnsafeCell<Option<Waker>>; 2],
}

// SAFETY: by rules 1 and 2 each cell has one owner at a time, so the value is only ever sent.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    #[inline]
    fn has_left(&self, end: End) -> bool {
        self.state.load(Acquire) & end.left() != 0
    }

    /// # Safety
    ///
    /// The value must be the caller's by rule 1.
    #[inline]
    unsafe fn replace_value(&self, value: Option<T>) -> Option<T> {
        // SAFETY: passed on to the caller.
        self.value.with_mut(|cell| unsafe { cell.replace(value) })
    }

    /// # Safety
    ///
    /// The waker must be the caller's by rule 2.
    #[inline]
    unsafe fn replace_waker(&self, end: End, waker: Option<Waker>) -> Option<Waker> {
        // SAFETY: passed on to the caller.
        self.wakers[end as usize].with_mut(|cell| unsafe { cell.replace(waker) })
    }

    /// Changes the state unless the other end has left, and then returns what it was before.
    #[inline]
    fn unless_alone(&self, end: End, change: impl Fn(usize) -> usize) -> Option<usize> {
        let change = |state| (state & end.other().left() == 0).then(|| change(state));
        self.state.fetch_update(AcqRel, Acquire, change).ok()
    }

    /// Is ready once the other end has left.
    ///
    /// # Safety
    ///
    /// The caller must have exclusive use of `end`, which has not left.
    #[inline]
    unsafe fn watch(&self, end: End, waker: &Waker) -> Poll<()> {
        let state = self.state.load(Acquire);
        if state & end.other().left() != 0
            || state & end.watching() != 0
                && self.unless_alone(end, |state| state & !end.watching()).is_none()
        {
            return Poll::Ready(());
        }
        // SAFETY: this end does not watch.
        drop(unsafe { self.replace_waker(end, Some(waker.clone())) });
        if self.unless_alone(end, |state| state | end.watching()).is_some() {
            return Poll::Pending;
        }
        // SAFETY: it still does not.
        drop(unsafe { self.replace_waker(end, None) });
        Poll::Ready(())
    }

    /// # Safety
    ///
    /// As for [`watch`](Self::watch).
    #[inline]
    unsafe fn leave(&self, end: End) -> Left {
        let Some(state) = self.unless_alone(end, |state| state & !end.watching() | end.left())
        else {
            return Left::Last;
        };
        if state & end.other().watching() != 0
            // SAFETY: the other end was watching when this one left.
            && let Some(waker) = unsafe { self.replace_waker(end.other(), None) }
        {
            waker.wake();
        }
        if state & end.watching() != 0 {
            // SAFETY: this end has stopped watching before the other left.
            drop(unsafe { self.replace_waker(end, None) });
        }
        Left::First
    }
}

/// The one handle on the end `End::Writer`. It leaves when it is dropped.
pub(super) struct Writer<T>(Arc<Slot<T>>);

/// The one handle on the end `End::Reader`. It leaves when it is dropped.
pub(super) struct Reader<T>(Arc<Slot<T>>);

#[inline]
pub(super) fn pair<T>() -> (Writer<T>, Reader<T>) {
    let slot = Arc::new(Slot {
        state: AtomicUsize::new(0),
        value: UnsafeCell::new(None),
        wakers: [UnsafeCell::new(None), UnsafeCell::new(None)],
    });
    (Writer(Arc::clone(&slot)), Reader(slot))
}

impl<T> Writer<T> {
    #[inline]
    pub(super) fn write(self, value: T) {
        // SAFETY: the writer has not left.
        unsafe { self.0.replace_value(Some(value)) };
    }

    pub(super) fn is_alone(&self) -> bool {
        self.0.has_left(End::Reader)
    }

    pub(super) fn poll_alone(&mut self, waker: &Waker) -> Poll<()> {
        // SAFETY: the handle is borrowed exclusively.
        unsafe { self.0.watch(End::Writer, waker) }
    }
}

impl<T> Reader<T> {
    pub(super) fn is_alone(&self) -> bool {
        self.0.has_left(End::Writer)
    }

    /// Gives the value, if there is one, once the writer has left.
    #[inline]
    pub(super) fn poll_read(&mut self, waker: &Waker) -> Poll<Option<T>> {
        // SAFETY: the handle is borrowed exclusively, and when `watch` is ready it will leave last.
        unsafe { self.0.watch(End::Reader, waker).map(|()| self.0.replace_value(None)) }
    }
}

macro_rules! leave_on_drop {
    ($handle:ident) => {
        impl<T> Drop for $handle<T> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: this is the last use of the end's one handle.
                if unsafe { self.0.leave(End::$handle) } == Left::Last {
                    // SAFETY: rule 1.
                    drop(unsafe { self.0.replace_value(None) });
                }
            }
        }
    };
}
leave_on_drop!(Writer);
leave_on_drop!(Reader);
