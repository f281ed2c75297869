//! Every job with its backtrace, equal ones grouped.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::listing;
use crate::job::{JobInfo, POLL_FILE};
use crate::scheduler::Scheduler;

/// What a runtime's jobs were doing. Its `Display` names the first few jobs of each group, and
/// with `{:#}` all of them.
///
/// [`Handle::dump`](crate::Handle::dump) takes one, and has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dump {
    /// The runtime's name.
    pub runtime: String,
    /// Every job is in one of these. The largest is first.
    pub groups: Vec<Group>,
    /// Whether the time ran out, so that some suspended jobs have no backtrace.
    pub cut_short: bool,
}

/// Jobs that have the same spawn site, state and backtrace.
///
/// ```
/// let runtime = fiber_bridge::Runtime::builder().workers(1).use_caller(true).build()?;
/// let _queued = [(); 3].map(|()| runtime.spawn_fiber(|| ()));
/// let [group] = &runtime.handle().dump().groups[..] else { panic!("they are alike") };
/// assert_eq!((group.jobs.len(), group.backtrace.len()), (3, 0));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// The jobs, in order of id.
    pub jobs: Vec<JobInfo>,
    /// The calls that they are in, innermost first. It is empty for jobs that hold no suspended
    /// stack: one that is running or has not started, and a task at an `.await`.
    pub backtrace: Vec<StackFrame>,
}

/// One call in a backtrace. What is known of it depends on the program's symbols and debug info.
///
/// ```
/// use fiber_bridge::{Runtime, fiber};
///
/// let runtime = Runtime::new()?;
/// runtime.spawn_fiber(fiber::park);
/// let mut dumps = std::iter::repeat_with(|| runtime.handle().dump());
/// let innermost = dumps.find_map(|dump| dump.groups.first()?.backtrace.first().cloned());
/// assert_ne!(innermost.unwrap().address, 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StackFrame {
    /// The address that it returns to.
    pub address: usize,
    /// The function's path.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<PathBuf>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl Dump {
    /// Spends up to `limit` on backtraces.
    pub(crate) fn take(scheduler: &Scheduler, limit: Duration) -> Dump {
        let (start, mut cut_short) = (Instant::now(), false);
        let mut alike: HashMap<_, Vec<JobInfo>> = HashMap::new();
        for (info, job) in listing::with_handles(scheduler) {
            let suspended = job.filter(|job| job.carrier.is_occupied());
            cut_short |= suspended.is_some() && start.elapsed() >= limit;
            let trace = suspended.filter(|_| !cut_short).and_then(|job| job.carrier.trace());
            alike.entry((info.spawned_at, info.state, trace)).or_default().push(info);
        }
        let mut known = HashMap::new();
        let group = |((_, _, trace), jobs): ((_, _, Option<Vec<usize>>), _)| {
            let resolved =
                |address| known.entry(address).or_insert_with(|| resolve(address)).clone();
            let frames = trace.into_iter().flatten().filter(|&address| address != 0);
            Group { jobs, backtrace: without_plumbing(frames.flat_map(resolved).collect()) }
        };
        let mut groups: Vec<_> = alike.into_iter().map(group).collect();
        groups.sort_by_key(|group| (Reverse(group.jobs.len()), group.jobs[0].id));
        Dump { runtime: scheduler.config.name.clone(), groups, cut_short }
    }
}

/// The calls at one address: several if they were inlined.
fn resolve(address: usize) -> Vec<StackFrame> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        let (file, line) = (symbol.filename().map(PathBuf::from), symbol.lineno());
        frames.push(StackFrame { address, function, file, line });
    });
    if frames.is_empty() {
        frames.push(StackFrame { address, function: None, file: None, line: None });
    }
    frames
}

/// Drops the frames of the switch above a job's own, and those of the worker below them.
fn without_plumbing(mut frames: Vec<StackFrame>) -> Vec<StackFrame> {
    let is =
        |frame: &StackFrame, name| frame.function.as_ref().is_some_and(|own| own.starts_with(name));
    // With only line tables, a function that is inlined, or has others inlined, has no path in its name.
    let is_switch =
        |frame: &_| is(frame, "fiber_bridge::carrier::head::Head::suspend") || is(frame, "suspend");
    let is_poll = |frame: &StackFrame| {
        is(frame, "fiber_bridge::job::cell::poll")
            || frame.file.as_ref().is_some_and(|file| file.ends_with(POLL_FILE))
    };
    frames.drain(..frames.iter().position(is_switch).map_or(0, |switch| switch + 1));
    frames.truncate(frames.iter().position(is_poll).map_or(usize::MAX, |poll| poll + 1));
    frames
}

impl Dump {
    /// Every job.
    pub fn jobs(&self) -> impl Iterator<Item = &JobInfo> {
        self.groups.iter().flat_map(|group| &group.jobs)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "jobs of runtime {:?}: {}", self.runtime, self.jobs().count())?;
        if self.cut_short {
            f.write_str(" (the time for backtraces ran out)")?;
        }
        self.groups.iter().try_for_each(|group| f.write_str("\n\n").and_then(|()| group.fmt(f)))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = if f.alternate() { usize::MAX } else { 5 };
        if self.jobs.len() > 1 {
            writeln!(f, "{} alike:", self.jobs.len())?;
        }
        for (index, job) in self.jobs.iter().take(listed).enumerate() {
            write!(f, "{}{job}", if index > 0 { "\n" } else { "" })?;
        }
        if self.jobs.len() > listed {
            write!(f, "\nand {} more", self.jobs.len() - listed)?;
        }
        self.backtrace.iter().try_for_each(|frame| write!(f, "\n    {frame}"))
    }
}

impl fmt::Display for StackFrame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => f.write_str(function)?,
            None => write!(f, "{:#x}", self.address)?,
        }
        let place = self.file.as_ref().zip(self.line);
        place.map_or(Ok(()), |(file, line)| write!(f, " at {}:{line}", file.display()))
    }
}
