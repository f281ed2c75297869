//! What a job is to be, apart from its future.

use std::panic::Location;
use std::sync::Arc;

use super::info::{JobKind, Priority};
use super::virtual_thread::ThreadPart;
use crate::carrier::Spec;
use crate::sys::Parker;

/// The settings that most jobs do without.
#[derive(Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Arc<str>>,
    /// The carrier that it wants, if not its runtime's usual one.
    pub(crate) carrier: Option<Spec>,
    /// The worker that it is bound to.
    pub(crate) worker: Option<usize>,
    pub(crate) priority: Priority,
    /// It runs to its end whoever cancels it.
    pub(crate) uncancellable: bool,
    /// It never ends by itself, so nothing is lost if a shutdown ends it.
    pub(crate) daemon: bool,
    /// It is the root future of a thread in `block_on`, and runs there alone. Whoever else takes
    /// it from a queue passes it on by unparking this.
    pub(crate) root: Option<Parker>,
    pub(crate) thread: Option<Box<ThreadPart>>,
}

pub(crate) struct Plan {
    pub(crate) kind: JobKind,
    pub(crate) site: &'static Location<'static>,
    pub(crate) options: Option<Box<Options>>,
}

impl Plan {
    #[inline]
    #[track_caller]
    pub(crate) fn new(kind: JobKind) -> Plan {
        Plan { kind, site: Location::caller(), options: None }
    }

    pub(crate) fn with(self, options: Options) -> Plan {
        Plan { options: Some(Box::new(options)), ..self }
    }
}
