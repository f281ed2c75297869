//! Each future of a list gets a waker, so that a combinator polls only those that ask for it.

use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::wait_list::Monitor;

pub(super) struct Woken {
    shared: Arc<Monitor<State>>,
    wakers: Vec<Waker>,
}

struct State {
    /// The futures that have been woken since they were last polled.
    indexes: Vec<usize>,
    parent: Option<Waker>,
}

struct Child {
    index: usize,
    shared: Arc<Monitor<State>>,
}

impl Woken {
    /// All `count` futures start as woken.
    pub(super) fn new(count: usize) -> Self {
        let shared = Arc::new(Monitor::new(State { indexes: (0..count).collect(), parent: None }));
        let waker = |index| Arc::new(Child { index, shared: Arc::clone(&shared) }).into();
        Self { wakers: (0..count).map(waker).collect(), shared }
    }

    pub(super) fn waker(&self, index: usize) -> &Waker {
        &self.wakers[index]
    }

    /// The futures to poll now, lowest index first. The next one to be woken wakes `parent`.
    pub(super) fn take(&mut self, parent: &Waker) -> Vec<usize> {
        let parent = parent.clone();
        let (mut indexes, _stale) = self
            .shared
            .with(|state, _| (mem::take(&mut state.indexes), state.parent.replace(parent)));
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }
}

impl Drop for Woken {
    fn drop(&mut self) {
        // The futures that are left keep their wakers, which must not keep the parent's job alive.
        drop(self.shared.with(|state, _| state.parent.take()));
    }
}

impl Wake for Child {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.shared.with(|state, wakeups| {
            state.indexes.push(self.index);
            if let Some(parent) = state.parent.take() {
                wakeups.wake(parent);
            }
        });
    }
}
