//! Reaching the running job's fiber-locals, and dropping them.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::poll_context::PollContext;
use crate::job::Locals;

impl PollContext {
    /// `f` must run none of the user's code.
    #[inline]
    pub(super) fn with_locals<R>(&self, f: impl FnOnce(&mut Option<Box<Locals>>) -> R) -> R {
        // SAFETY: rule 2, and `f` does not come back here.
        f(unsafe { &mut *self.job().locals.get() })
    }

    #[inline]
    pub(super) fn has_no_locals(&self) -> bool {
        self.with_locals(|locals| locals.is_none())
    }

    pub(super) fn borrowing_locals<R>(&self, f: impl FnOnce() -> R) -> R {
        let count = |change| {
            self.with_locals(|locals| {
                let locals = locals.as_mut().expect("they stay while one is borrowed");
                locals.borrows = locals.borrows.strict_add_signed(change);
            });
        };
        count(1);
        let _returned = scopeguard::guard(-1, count);
        f()
    }

    /// Drops an ending job's values, newest first, and returns the first panic.
    #[inline]
    pub(super) fn destroy_locals(&self) -> thread::Result<()> {
        if self.has_no_locals() {
            return Ok(());
        }
        self.destroy_all_locals()
    }

    #[cold]
    #[inline(never)]
    fn destroy_all_locals(&self) -> thread::Result<()> {
        /// A destructor may make values anew. After this many, the rest are leaked.
        const MOST_REVIVED: usize = 1024;

        let count =
            self.with_locals(|locals| locals.as_ref().map_or(0, |locals| locals.values.len()));
        let newest = || self.with_locals(|locals| locals.as_mut()?.values.pop());
        let mut result = Ok(());
        for local in std::iter::from_fn(newest).take(count + MOST_REVIVED) {
            match panic::catch_unwind(AssertUnwindSafe(|| drop(local))) {
                Err(payload) if result.is_err() => std::mem::forget(payload),
                dropped => result = result.and(dropped),
            }
        }
        self.with_locals(Option::take)
            .into_iter()
            .flat_map(|locals| locals.values)
            .for_each(std::mem::forget);
        result
    }
}
