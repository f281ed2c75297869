//! Why a job ended without a value.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io, panic};

use parking_lot::Mutex;

use super::JobId;
use super::cancel::Unwind;
use super::frame::Frame;
use super::terms::Witness;

type Payload = Box<dyn Any + Send>;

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
}

enum Cause {
    Cancelled,
    // The lock only makes the payload `Sync`.
    Panic { payload: Mutex<Payload>, witness: Option<(Arc<Witness>, JobId)> },
    Refused(io::Error),
}

impl JoinError {
    fn new(frame: &Frame, cause: Cause) -> JoinError {
        let job = frame.job();
        let job = match job.name() {
            Some(name) => format!("{} \"{name}\"", job.kind()),
            None => format!("{} {}", job.kind(), job.id()),
        };
        JoinError(Box::new(Inner { job, cause }))
    }

    #[cold]
    pub(super) fn cancelled(frame: &Frame) -> JoinError {
        JoinError::new(frame, Cause::Cancelled)
    }

    #[cold]
    pub(super) fn refused(frame: &Frame, limit: io::Error) -> JoinError {
        JoinError::new(frame, Cause::Refused(limit))
    }

    #[cold]
    pub(super) fn from_unwind(payload: Payload, frame: &Frame) -> JoinError {
        if payload.is::<Unwind>() {
            return JoinError::cancelled(frame);
        }
        let witness = frame.terms().witness.clone().map(|witness| {
            let (job, message) = (&**frame.job(), message(&payload).unwrap_or("(not text)"));
            witness.record(job.id(), format!("{job} panicked: {message}"));
            (witness, job.id())
        });
        JoinError::new(frame, Cause::Panic { payload: Mutex::new(payload), witness })
    }

    /// Notes that this error has reached whoever joined the job.
    #[cold]
    pub(super) fn mark_joined(&self) {
        if let Cause::Panic { witness: Some((witness, id)), .. } = &self.0.cause {
            witness.dismiss(*id);
        }
    }

    /// Whether the job panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self.0.cause, Cause::Panic { .. })
    }

    /// Whether the job was ended by [`JoinHandle::cancel`](crate::JoinHandle::cancel) or a shutdown.
    pub fn is_cancelled(&self) -> bool {
        matches!(self.0.cause, Cause::Cancelled)
    }

    /// Whether the job never started because a limit was reached. The message names the limit.
    pub fn is_refused(&self) -> bool {
        matches!(self.0.cause, Cause::Refused(_))
    }

    /// Returns what the job panicked with, as [`std::panic::resume_unwind`] takes it.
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
    /// # Errors
    ///
    /// Hands the error back if the job did not panic.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, JoinError> {
        match self.0.cause {
            Cause::Panic { payload, .. } => Ok(payload.into_inner()),
            _ => Err(self),
        }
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
        let job = &self.0.job;
        match &self.0.cause {
            Cause::Cancelled => write!(f, "{job} was cancelled"),
            Cause::Refused(limit) => write!(f, "{job} was refused: {limit}"),
            Cause::Panic { payload, .. } => match message(&payload.lock()).map(str::to_owned) {
                Some(message) => write!(f, "{job} panicked: {message}"),
                None => write!(f, "{job} panicked"),
            },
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
            Cause::Cancelled => super::Cancelled.into(),
            Cause::Refused(limit) => io::Error::new(limit.kind(), error),
            Cause::Panic { .. } => io::Error::other(error),
        }
    }
}
