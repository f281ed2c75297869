//! What can be said about a job from outside.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// Names one fiber, task or thread. No two in a process have the same.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let (first, second) = (fiber::spawn(|| ()), fiber::spawn(|| ()));
/// assert_ne!(first.id(), second.id());
/// assert_eq!(first.id().to_string(), first.id().as_u64().to_string());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(crate) u64);

impl JobId {
    /// The number that messages and dumps show.
    pub fn as_u64(self) -> u64 {
        self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Defines a public enum that is shown in words and kept in a byte.
macro_rules! byte_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident => $words:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Each variant's words on a line, as a C string.
            pub(crate) const WORDS: &str = concat!($($words, "\n",)* "\0");

            #[inline]
            pub(crate) fn from_byte(byte: u8) -> Self {
                match byte {
                    $(_ if byte == Self::$variant as u8 => Self::$variant,)*
                    _ => unreachable!(),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $words,)* })
            }
        }
    };
}

byte_enum! {
    /// What sort of code a job runs.
    JobKind {
        /// A closure that may block.
        Fiber => "fiber",
        /// A future.
        Task => "task",
        /// A closure on the blocking pool.
        Blocking => "blocking job",
        /// A thread that is outside any fiber or task.
        Thread => "thread",
        /// A thread that is a fiber, under `virtual_threads` of `fiber-bridge-hook`.
        VirtualThread => "virtual thread",
    }
}

byte_enum! {
    /// What a job last waited for.
    WaitReason {
        /// A future that is not one of this library's.
        Future => "a future",
        /// The end of another job.
        Join => "another job",
        /// A promise's value.
        Promise => "a promise",
        /// A point in time.
        Timer => "a timer",
        /// Data or a connection on a descriptor.
        Readable => "a descriptor to be readable",
        /// Room to write on a descriptor, or the end of a connect.
        Writable => "a descriptor to be writable",
        /// A lock, or another of the types in `sync`.
        Lock => "a lock",
        /// A message, or room for one.
        Channel => "a channel",
        /// A call of `unpark`.
        Park => "unpark",
        /// The next `resume` of a coroutine.
        Resume => "resume",
        /// Its next turn.
        Yield => "its next turn",
    }
}

/// Where a job is in its life.
///
/// [`JobInfo`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// It could run, and is in a queue.
    Ready,
    /// A thread is running it.
    Running,
    /// It cannot run until this happens.
    Waiting(WaitReason),
}

/// One job, as seen at one moment.
///
/// ```
/// use fiber_bridge::runtime::{JobKind, JobState, Runtime};
///
/// let runtime = Runtime::builder().workers(1).use_caller(true).build()?;
/// let _queued = runtime.spawn_fiber(|| ());
/// let job = &runtime.handle().jobs()[0];
/// assert_eq!((job.kind, job.state), (JobKind::Fiber, JobState::Ready));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: JobId,
    /// What sort of code it runs.
    pub kind: JobKind,
    /// The name that it was spawned with.
    pub name: Option<Arc<str>>,
    /// The call that spawned it.
    pub spawned_at: &'static Location<'static>,
    /// Whether it is running, and if not, why.
    pub state: JobState,
    /// How long it has been waiting, to within a few milliseconds.
    pub waiting_for: Option<Duration>,
    /// The worker that is running it, or to which it is bound.
    pub worker: Option<usize>,
}

impl JobInfo {
    /// Names the job, without its state.
    pub(crate) fn label(&self) -> Label<'_> {
        Label { kind: self.kind, id: self.id, name: self.name.as_deref(), site: self.spawned_at }
    }
}

impl fmt::Display for JobInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label().fmt(f)?;
        match self.state {
            JobState::Ready => f.write_str(": ready")?,
            JobState::Running => f.write_str(": running")?,
            JobState::Waiting(reason) => write!(f, ": waiting for {reason}")?,
        }
        if let Some(time) = self.waiting_for {
            write!(f, " for {time:?}")?;
        }
        self.worker.map_or(Ok(()), |worker| write!(f, " on worker {worker}"))
    }
}

/// What names a job. It is shown as `fiber 7 "name" spawned at file:line:column`.
#[derive(Clone, Copy)]
pub(crate) struct Label<'a> {
    pub(super) kind: JobKind,
    pub(super) id: JobId,
    pub(super) name: Option<&'a str>,
    pub(super) site: &'static Location<'static>,
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.id)?;
        if let Some(name) = self.name {
            write!(f, " \"{name}\"")?;
        }
        write!(f, " spawned at {}", self.site)
    }
}

/// A job's share of the turns of a worker that has more than it can run. It is not inherited.
///
/// ```
/// use fiber_bridge::fiber::{self, Priority};
///
/// let heartbeat = fiber::Builder::new().priority(Priority::High).spawn(|| "alive")?;
/// assert_eq!(heartbeat.join()?, "alive");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// One turn for every four that a normal job gets. It is slowed, and never starved.
    Low,
    /// The default.
    #[default]
    Normal,
    /// It goes before the others, and gets at least four turns for each one of theirs.
    High,
}
