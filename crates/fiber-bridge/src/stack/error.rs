//! Why a job could not have a stack.

use std::{fmt, io};

/// The limit that was reached. Its message names the setting to change.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StackError {
    MaxFibers(usize),
    Mappings { limit: usize },
    AddressSpace { size: usize },
}

impl fmt::Display for StackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MaxFibers(max) => write!(f, "the runtime is at its max_fibers limit of {max}"),
            Self::Mappings { limit } => write!(
                f,
                "another stack would take the process too close to vm.max_map_count ({limit}); \
                 raise that, or use Linux 6.13 or later, where stacks share mappings"
            ),
            Self::AddressSpace { size } => write!(
                f,
                "no address space for another stack of {size} bytes; lower stack_size, or check \
                 `ulimit -v` and vm.overcommit_memory"
            ),
        }
    }
}

impl std::error::Error for StackError {}

impl From<StackError> for io::Error {
    fn from(error: StackError) -> Self {
        io::Error::new(io::ErrorKind::OutOfMemory, error)
    }
}
