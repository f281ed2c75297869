//! These functions describe the running fiber, measure its stack and park it.

#![forbid(unsafe_code)]

use std::time::Duration;
use std::{fmt, future};

use crate::carrier::{self, StackUse};
use crate::context::{self, Job};
use crate::runtime::{self, JobId, JobKind};
use crate::time;

/// Refers to a fiber, or to the task or thread that [`current`] was called in.
///
/// ```
/// use fiber_bridge::{fiber, runtime::JobKind};
///
/// let handle = fiber::spawn(fiber::current);
/// let (id, fiber) = (handle.id(), handle.join().unwrap());
/// assert_eq!((fiber.id(), fiber.kind()), (id, JobKind::Fiber));
/// ```
#[derive(Clone)]
pub struct Fiber(Job);

impl std::panic::UnwindSafe for Fiber {}
impl std::panic::RefUnwindSafe for Fiber {}

impl Fiber {
    /// Its id. [`Fiber`] has an example.
    pub fn id(&self) -> JobId {
        self.0.id()
    }

    /// The name that it was [given](super::Builder::name). [`current()`] has an example.
    pub fn name(&self) -> Option<&str> {
        self.0.name().map(|name| &**name)
    }

    /// Whether it is really a fiber, or a task or a thread. [`Fiber`] has an example.
    pub fn kind(&self) -> JobKind {
        self.0.kind()
    }

    /// Ends its [`park`], or else makes its next one return at once. [`park()`] has an example.
    pub fn unpark(&self) {
        self.0.unpark();
    }
}

impl fmt::Debug for Fiber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fiber({})", *self.0)
    }
}

/// Returns the running fiber, task or thread.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let named = fiber::Builder::new().name("indexer");
/// let fiber = named.spawn(|| fiber::current().name().map(str::to_owned))?;
/// assert_eq!(fiber.join()?.as_deref(), Some("indexer"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn current() -> Fiber {
    Fiber(context::current_job())
}

/// The index of the worker that this code runs on, if there is one. [`is_fiber()`] has an example.
pub fn current_worker() -> Option<usize> {
    runtime::current::worker_index()
}

/// Whether a wait here would leave the thread free: in a fiber, in a task of this library, or under
/// [`run`](super::run) or [`host`](super::host).
///
/// ```
/// use fiber_bridge::fiber;
///
/// let place = || (fiber::is_fiber(), fiber::current_worker().is_some());
/// assert_eq!(place(), (false, false));
/// assert_eq!(fiber::spawn(place).join().unwrap(), (true, true));
/// ```
#[inline]
pub fn is_fiber() -> bool {
    context::on_fiber_stack()
}

/// Measures the stack of the running fiber or task. On a plain thread it is `None`.
///
/// ```
/// use fiber_bridge::fiber;
///
/// #[inline(never)]
/// fn deep() {
///     std::hint::black_box(&mut [1_u8; 100_000]);
/// }
///
/// let measured = fiber::spawn(|| {
///     fiber::reset_stack_peak();
///     deep();
///     fiber::stack_use().unwrap()
/// });
/// assert!((100_000..300_000).contains(&measured.join().unwrap().peak));
/// ```
pub fn stack_use() -> Option<StackUse> {
    carrier::usage()
}

/// Starts [`StackUse::peak`] afresh, and gives back the pages of the stack that are not in use.
/// [`stack_use()`] has an example.
pub fn reset_stack_peak() {
    carrier::reset_peak();
}

/// Blocks until [`Fiber::unpark`] is called, unless it has been since the last `park`.
///
/// Unlike [`std::thread::park`], it never returns for no reason. A cancelled fiber unwinds here, as
/// in [`block_on`](super::block_on).
///
/// ```
/// use fiber_bridge::fiber;
///
/// let me = fiber::current();
/// fiber::park_timeout(std::time::Duration::from_millis(1)); // Nobody unparks it yet.
/// let other = fiber::spawn(move || me.unpark());
/// fiber::park();
/// assert!(other.join().is_ok());
/// ```
#[track_caller]
pub fn park() {
    context::park(future::pending());
}

/// [`park`] for up to `duration`. [`park()`] has an example.
#[track_caller]
pub fn park_timeout(duration: Duration) {
    context::park(time::sleep(duration).into_limit());
}
