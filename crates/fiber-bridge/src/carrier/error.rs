//! Why a job could not have a carrier.

use std::{fmt, io};

/// The limit that was reached. Its message names the setting to change.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CarrierError {
    MaxFibers(usize),
    Mappings { limit: usize },
    AddressSpace { size: usize },
    LockedMemory { size: usize },
    Threads,
}

impl fmt::Display for CarrierError {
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
            Self::LockedMemory { size } => write!(
                f,
                "the process locks its memory, and may not lock another stack of {size} bytes; \
                 lower stack_size, or raise `ulimit -l`"
            ),
            Self::Threads => f.write_str(
                "it needs a kernel thread, and the system refuses another; check `ulimit -u`, \
                 the cgroup's pids.max, kernel.threads-max and kernel.pid_max",
            ),
        }
    }
}

impl std::error::Error for CarrierError {}

impl From<CarrierError> for io::Error {
    fn from(error: CarrierError) -> Self {
        io::Error::new(io::ErrorKind::OutOfMemory, error)
    }
}
