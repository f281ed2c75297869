//! Some primitives treat a job differently when it comes back, and so must know who is calling.

/// Names the running fiber or task. Under another executor it names the thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caller(Id);

#[cfg(not(fiber_bridge_loom))]
type Id = crate::job::JobId;
#[cfg(fiber_bridge_loom)]
type Id = u64;

impl Caller {
    #[cfg(not(fiber_bridge_loom))]
    #[inline]
    pub(crate) fn current() -> Self {
        Self(crate::context::current_job_id())
    }

    /// The threads of a model share one real thread, and so would share its job.
    #[cfg(fiber_bridge_loom)]
    pub(crate) fn current() -> Self {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(loom::thread::current().id()))
    }
}
