//! Which kind of carrier a job gets, and how large its stack is.

use std::sync::LazyLock;
use std::{env, fmt, io};

use crate::sys::memory::PAGE;
use crate::sys::{Process, identity};
use crate::warn::warn;

const KERNEL_THREADS: &str = "FIBER_BRIDGE_KERNEL_THREADS";

/// What a runtime's jobs keep while they wait. [`Handle::carriers`](crate::Handle::carriers)
/// returns it.
///
/// ```
/// use fiber_bridge::Runtime;
/// use fiber_bridge::runtime::Carriers;
///
/// let runtime = Runtime::builder().kernel_threads().build()?;
/// assert_eq!(runtime.handle().carriers(), Carriers::KernelThreads { self_test_failure: None });
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Carriers {
    /// A stack, with thread-locals and a thread id of its own. This is the default.
    Identities,
    /// A kernel thread.
    KernelThreads {
        /// Why there can be no identities in this process, unless kernel threads were asked for.
        self_test_failure: Option<&'static str>,
    },
    /// A stack alone, by [`share_thread_locals`](crate::runtime::Builder::share_thread_locals).
    SharedThreadLocals,
}

impl fmt::Display for Carriers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identities => f.write_str("identities"),
            Self::KernelThreads { self_test_failure: None } => f.write_str("kernel threads"),
            Self::KernelThreads { self_test_failure: Some(why) } => {
                write!(f, "kernel threads, because {why}")
            }
            Self::SharedThreadLocals => f.write_str("shared thread-locals"),
        }
    }
}

impl Carriers {
    /// What can be had in place of `self`, given the environment and the self-test.
    pub(crate) fn resolve(self) -> io::Result<Carriers> {
        static SELF_TEST: LazyLock<Result<Process, &str>> = LazyLock::new(|| {
            identity::self_test().map(|()| Process::current()).inspect_err(|why| {
                // On a platform that never has identities, nothing is amiss.
                if cfg!(identities) {
                    let cost = "every job that waits will keep a kernel thread";
                    warn(format_args!("{cost}, because {why}"));
                }
            })
        });

        let setting = env::var_os(KERNEL_THREADS).unwrap_or_default();
        match (setting.to_string_lossy().trim(), self) {
            ("" | "0", Carriers::Identities) => Ok(match *SELF_TEST {
                // glibc has emptied its list of threads there, which identities have to be on.
                Ok(process) if process.is_ancestor() => Carriers::KernelThreads {
                    self_test_failure: Some("the process was forked from one that had fibers"),
                },
                Ok(_) => self,
                Err(why) => Carriers::KernelThreads { self_test_failure: Some(why) },
            }),
            ("" | "0", _) => Ok(self),
            ("1", _) => Ok(Carriers::KernelThreads { self_test_failure: None }),
            (other, _) => {
                let message = format!("{KERNEL_THREADS} is {other:?}; it must be 0 or 1");
                Err(io::Error::new(io::ErrorKind::InvalidInput, message))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Identity,
    Shared,
    Thread,
    /// A kernel thread that serves one job, and ends with it.
    Dedicated,
    /// An identity that serves one virtual thread.
    SingleUse,
}

/// What a job wants of its carrier. Carriers of equal specs are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(super) size: usize,
    pub(super) guard_required: bool,
    pub(super) kind: Kind,
}

impl Spec {
    const MIN_SIZE: usize = 16 << 10;
    const MAX_SIZE: usize = 1 << 30;

    /// Such carriers, with as much stack as a std thread gets.
    pub(crate) fn new(carriers: Carriers) -> Spec {
        let asked = env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
        let size = asked.unwrap_or(0_usize).clamp(2 << 20, Self::MAX_SIZE).next_multiple_of(*PAGE);
        let kind = match carriers {
            Carriers::Identities => Kind::Identity,
            Carriers::KernelThreads { .. } => Kind::Thread,
            Carriers::SharedThreadLocals => Kind::Shared,
        };
        Spec { size, guard_required: true, kind }
    }

    /// This spec with `size` usable bytes, rounded up to whole pages.
    pub(crate) fn with_size(self, size: usize) -> io::Result<Spec> {
        let (min, max) = (Self::MIN_SIZE, Self::MAX_SIZE);
        if !(min..=max).contains(&size) {
            let message = format!("stack_size is {size} bytes; it must be {min} to {max}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Spec { size: size.next_multiple_of(*PAGE), ..self })
    }

    /// This spec with no guard at all on kernels that have no guard regions.
    ///
    /// # Safety
    ///
    /// Nothing that runs on such a stack may overflow it.
    pub(crate) unsafe fn with_optional_guard(self) -> Spec {
        Spec { guard_required: false, ..self }
    }

    /// This spec with a new identity, which ends with its job.
    pub(super) fn single_use(self) -> Spec {
        Spec { kind: Kind::SingleUse, ..self }
    }

    /// This spec with a new kernel thread, which ends with its job.
    pub(crate) fn dedicated(self) -> Spec {
        Spec { kind: Kind::Dedicated, ..self }
    }
}
