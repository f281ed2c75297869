//! The ways to look into a runtime. `diagnostics` does the work.

use std::time::Duration;

use super::handle::Handle;
use crate::diagnostics::{self, Dump, Metrics};
use crate::job::JobInfo;

impl Handle {
    /// Lists every job, with a backtrace for each that is suspended. It waits for no worker, and
    /// spends up to five seconds on backtraces.
    ///
    /// ```
    /// use fiber_bridge::{BlockingGet, Promise, Runtime};
    ///
    /// let runtime = Runtime::new()?;
    /// let (_promise, future) = Promise::<()>::pair();
    /// runtime.spawn_fiber(|| future.blocking_get());
    /// let dump = runtime.handle().dump();
    /// println!("{dump}");
    /// assert_eq!(dump.jobs().count(), 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump(&self) -> Dump {
        self.dump_within(Duration::from_secs(5))
    }

    /// [`dump`](Self::dump), with another limit on the time for taking backtraces.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// let dump = runtime.handle().dump_within(std::time::Duration::from_millis(50));
    /// assert!(dump.groups.is_empty() && !dump.cut_short);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn dump_within(&self, limit: Duration) -> Dump {
        Dump::take(&self.scheduler, limit)
    }

    /// Every fiber, task and blocking job that has not ended, in order of id.
    ///
    /// It waits for no worker, so it answers even if all are stuck.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// let task = runtime.spawn(std::future::pending::<()>());
    /// assert_eq!(runtime.handle().jobs()[0].id, task.id());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn jobs(&self) -> Vec<JobInfo> {
        diagnostics::jobs(&self.scheduler)
    }

    /// Reads the runtime's counters.
    ///
    /// ```
    /// let runtime = fiber_bridge::Runtime::new()?;
    /// runtime.spawn_fiber(|| ()).join()?;
    /// assert_eq!(runtime.handle().metrics().spawned, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        Metrics::read(&self.scheduler)
    }
}
