//! Why a wait or a job ended without a value.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io, panic};

use super::info::{JobId, Label};
use super::unjoined::Unjoined;
use crate::sys::lock::Mutex;

/// How a job has ended.
pub(crate) type Output<T> = Result<T, JoinError>;

type Payload = Box<dyn Any + Send>;

/// A wait was interrupted: its job is cancelled, or an enclosing
/// [`timeout`](crate::fiber::timeout) has passed.
///
/// As an [`io::Error`] it is `ECANCELED`. It is not `Interrupted`, because std retries that.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::fiber::{self, Cancelled};
///
/// let mut outcome = Ok(());
/// let wait = || outcome = fiber::try_block_on(std::future::pending());
/// assert!(fiber::timeout(Duration::from_millis(1), wait).is_err());
/// assert_eq!(outcome, Err(Cancelled));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

impl Cancelled {
    /// Whether an I/O error is the one that a cancelled wait gives.
    ///
    /// ```
    /// use fiber_bridge::fiber::Cancelled;
    ///
    /// assert!(Cancelled::matches(&Cancelled.into()));
    /// ```
    pub fn matches(error: &io::Error) -> bool {
        error.raw_os_error() == Some(libc::ECANCELED)
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the wait was cancelled")
    }
}

impl std::error::Error for Cancelled {}

impl From<Cancelled> for io::Error {
    fn from(_: Cancelled) -> io::Error {
        io::Error::from_raw_os_error(libc::ECANCELED)
    }
}

/// Why a fiber or task ended without a value.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let error = fiber::spawn(|| panic!("out of tea")).join().unwrap_err();
/// assert!(error.is_panic());
/// assert!(error.to_string().ends_with("panicked: out of tea"));
/// ```
pub struct JoinError(Box<Inner>);

struct Inner {
    job: String,
    cause: Cause,
    /// Where to report it if it reaches nobody.
    unjoined: Option<(Arc<Unjoined>, JobId)>,
}

enum Cause {
    Cancelled,
    // The lock only makes the payload `Sync`. It is `None` once that has been taken.
    Panic { payload: Mutex<Option<Payload>> },
    Refused(io::Error),
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some((unjoined, _)) = self.unjoined.take()
            && !matches!(self.cause, Cause::Panic { .. })
        {
            unjoined.note_lost(&*self);
        }
    }
}

impl JoinError {
    fn new(job: Label<'_>, cause: Cause, unjoined: Option<&Arc<Unjoined>>) -> JoinError {
        let unjoined = unjoined.map(|unjoined| (unjoined.clone(), job.id));
        let job = match job.name {
            Some(name) => format!("{} \"{name}\"", job.kind),
            None => format!("{} {}", job.kind, job.id),
        };
        JoinError(Box::new(Inner { job, cause, unjoined }))
    }

    /// With `unjoined`, the job counts as lost unless it is joined.
    #[cold]
    pub(crate) fn cancelled(job: Label<'_>, unjoined: Option<&Arc<Unjoined>>) -> JoinError {
        JoinError::new(job, Cause::Cancelled, unjoined)
    }

    #[cold]
    pub(crate) fn refused(
        job: Label<'_>,
        limit: io::Error,
        unjoined: Option<&Arc<Unjoined>>,
    ) -> JoinError {
        JoinError::new(job, Cause::Refused(limit), unjoined)
    }

    #[cold]
    pub(crate) fn panicked(
        job: Label<'_>,
        payload: Payload,
        unjoined: Option<&Arc<Unjoined>>,
    ) -> JoinError {
        let describe = || format!("{job} panicked: {}", message(&payload).unwrap_or("(not text)"));
        unjoined.inspect(|unjoined| unjoined.note_panic(job.id, describe));
        JoinError::new(job, Cause::Panic { payload: Mutex::new(Some(payload)) }, unjoined)
    }

    /// Notes that this error has reached whoever joined the job.
    #[cold]
    pub(super) fn joined(mut self) -> JoinError {
        self.0.unjoined.take().inspect(|(unjoined, job)| unjoined.note_joined(*job));
        self
    }

    /// Whether the job panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0.cause, Cause::Panic { .. })
    }

    /// Whether the job was ended by [`JoinHandle::cancel`](crate::JoinHandle::cancel) or a shutdown.
    ///
    /// ```
    /// let task = fiber_bridge::task::spawn(std::future::pending::<()>());
    /// task.cancel();
    /// assert!(task.join().unwrap_err().is_cancelled());
    /// ```
    pub fn is_cancelled(&self) -> bool {
        matches!(self.0.cause, Cause::Cancelled)
    }

    /// Whether the job never started because a limit was reached. The message names the limit.
    ///
    /// [`max_fibers`](crate::runtime::Builder::max_fibers) has an example.
    pub fn is_refused(&self) -> bool {
        matches!(self.0.cause, Cause::Refused(_))
    }

    /// Returns what the job panicked with, as [`std::panic::resume_unwind`] takes it.
    ///
    /// ```
    /// let error = fiber_bridge::fiber::spawn(|| std::panic::panic_any(7)).join().unwrap_err();
    /// assert_eq!(error.into_panic().downcast_ref(), Some(&7));
    /// ```
    ///
    /// # Panics
    ///
    /// If the job did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        match self.try_into_panic() {
            Ok(payload) => payload,
            Err(error) => panic!("into_panic on a job that did not panic: {error}"),
        }
    }

    /// Returns what the job panicked with.
    ///
    /// ```
    /// let task = fiber_bridge::task::spawn(std::future::pending::<()>());
    /// task.cancel();
    /// assert!(task.join().unwrap_err().try_into_panic().is_err());
    /// ```
    ///
    /// # Errors
    ///
    /// Hands the error back if the job did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        let Cause::Panic { payload } = &self.0.cause else { return Err(self) };
        Ok(payload.lock().take().expect("only this takes the payload"))
    }

    /// Goes on with the job's panic in the caller, or panics with this error's message.
    #[track_caller]
    pub(crate) fn resume(self) -> ! {
        match self.try_into_panic() {
            Ok(payload) => panic::resume_unwind(payload),
            Err(error) => panic!("{error}"),
        }
    }
}

fn message(payload: &Payload) -> Option<&str> {
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = &self.job;
        match &self.cause {
            Cause::Cancelled => write!(f, "{job} was cancelled"),
            Cause::Refused(limit) => write!(f, "{job} was refused: {limit}"),
            Cause::Panic { payload, .. } => {
                match payload.lock().as_ref().and_then(message).map(str::to_owned) {
                    Some(message) => write!(f, "{job} panicked: {message}"),
                    None => write!(f, "{job} panicked"),
                }
            }
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl std::error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        match &error.0.cause {
            Cause::Cancelled => Cancelled.into(),
            Cause::Refused(limit) => io::Error::new(limit.kind(), error),
            Cause::Panic { .. } => io::Error::other(error),
        }
    }
}
