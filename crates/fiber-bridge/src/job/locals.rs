//! Where a job keeps its fiber-locals.

use std::any::Any;
use std::ptr::NonNull;

use crate::integrations::tokio::TaskId;

/// A job's values, in the order in which they were made.
#[derive(Default)]
pub(crate) struct Locals {
    pub(crate) values: Vec<Local>,
    /// How many calls are using one.
    pub(crate) borrows: usize,
}

pub(crate) struct Local {
    /// The address of the key.
    pub(crate) key: usize,
    /// The tokio task that made it, if the job was running one.
    pub(crate) owner: Option<TaskId>,
    /// A leaked box. A `Box` here would assert that it is not borrowed whenever the list grows.
    pub(crate) value: NonNull<dyn Any>,
    pub(crate) inherit: Option<Inherit>,
}

/// Clones a value for a child job.
pub(crate) type Inherit = fn(&dyn Any) -> Box<dyn Any + Send>;

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::leak`, and values are removed only while none is borrowed.
        drop(unsafe { Box::from_raw(self.value.as_ptr()) });
    }
}
