//! Each timed wait is one future that takes a [`Deadline`], and [`timed!`] makes its public forms.

use std::time::{Duration, Instant};

use crate::time;

/// When a timed wait gives up. `None` lies beyond what the clock can express.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(time::now().checked_add(timeout))
    }

    pub(crate) fn at(instant: Instant) -> Self {
        Self(Some(instant))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.0.is_some_and(|instant| instant <= time::now())
    }

    /// Gives `None` if the deadline comes first. The future may then merely have run out of
    /// budget, so callers take one last look at what they waited for.
    pub(crate) async fn limit<F: Future>(self, future: F) -> Option<F::Output> {
        match self.0 {
            Some(instant) => time::timeout_at(instant, future).await.ok(),
            None => Some(future.await),
        }
    }
}

/// Defines a wait with a timeout, the same with a deadline, and the future of each, all of which
/// call the method `$by`. The documentation goes to the first, and its example is for all four.
macro_rules! timed {
    (
        $(#[doc = $doc:expr])*
        $(#[must_use $($must_use:tt)*])?
        fn $for:ident, $for_async:ident, $until:ident, $until_async:ident($this:ty) -> $output:ty = $by:ident;
    ) => {
        $(#[doc = $doc])*
        $(#[must_use $($must_use)*])?
        #[track_caller]
        pub fn $for(self: $this, timeout: std::time::Duration) -> $output {
            crate::context::block_on(self.$for_async(timeout))
        }

        #[doc = concat!("The future of [`", stringify!($for), "`](Self::", stringify!($for), ").")]
        pub async fn $for_async(self: $this, timeout: std::time::Duration) -> $output {
            self.$by(Deadline::after(timeout)).await
        }

        #[doc = concat!("[`", stringify!($for), "`](Self::", stringify!($for), ") with a point in time.")]
        $(#[must_use $($must_use)*])?
        #[track_caller]
        pub fn $until(self: $this, deadline: std::time::Instant) -> $output {
            crate::context::block_on(self.$until_async(deadline))
        }

        #[doc = concat!("The future of [`", stringify!($until), "`](Self::", stringify!($until), ").")]
        pub async fn $until_async(self: $this, deadline: std::time::Instant) -> $output {
            self.$by(Deadline::at(deadline)).await
        }
    };
}
pub(super) use timed;
