//! A job's one allocation: its header, and then its future or its output.

use std::cell::UnsafeCell;
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use pin_project::pin_project;

use super::ambient::Tokio;
use super::frame::Frame;
use super::job::{Header, Home};
use super::state::{Finish, Signals, State};
use super::{Job, JobKind, JoinError, JoinHandle, Options, Runnable, local, recycle};

pub(super) type Output<T> = Result<T, JoinError>;

pub(super) struct VTable {
    /// Polls the job once, or ends it with the given error.
    pub(super) poll: unsafe fn(&Frame, Option<JoinError>) -> Poll<()>,
    /// Moves the output, if it is still there, into an `Option<Output<T>>`.
    pub(super) take_output: unsafe fn(NonNull<Header>, *mut ()),
    pub(super) free: unsafe fn(NonNull<Header>),
}

#[repr(C)]
struct Cell<F: Future> {
    header: Header,
    /// Never dropped with the cell: by rule 5 it is empty by then.
    stage: ManuallyDrop<UnsafeCell<Stage<F>>>,
}

enum Stage<F: Future> {
    Running(F),
    Finished(Output<F::Output>),
    Empty,
}

/// What a job is to be, apart from its future.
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

/// A closure as a future: its one poll calls it.
#[pin_project]
pub(crate) struct Call<F>(Option<F>);

impl<F> Call<F> {
    #[inline]
    pub(crate) fn new(closure: F) -> Self {
        Call(Some(closure))
    }
}

impl<T, F: FnOnce() -> T> Future for Call<F> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        Poll::Ready(self.project().0.take().expect("a closure is called once")())
    }
}

/// Makes a job.
#[inline]
pub(crate) fn create<F>(future: F, plan: Plan) -> (Runnable, JoinHandle<F::Output>)
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    // SAFETY: the bounds leave nothing to uphold.
    unsafe { create_unchecked(future, plan) }
}

/// Makes a job of any future.
///
/// # Safety
///
/// Unless the future and its output are `Send`, the job must run on this thread only. Whatever
/// they borrow must last until the job has finished and its output has been dropped.
#[inline]
pub(crate) unsafe fn create_unchecked<F: Future>(
    future: F,
    plan: Plan,
) -> (Runnable, JoinHandle<F::Output>) {
    let vtable = &VTable { poll: poll::<F>, take_output: take_output::<F>, free: free::<F> };
    let locals = local::inherit();
    let header = Header::new(State::new(), vtable, plan.kind, plan.site, plan.options, locals);
    header.tokio.set(Tokio::current());
    let header = allocate(header, Stage::Running(future));
    // SAFETY: a new state counts these two references, and the output has the handle's type.
    unsafe { (Runnable::from_raw(header), JoinHandle::from_job(Job::from_raw(header))) }
}

/// Makes the job that stands for this thread. It has no future.
pub(super) fn create_for_thread() -> Job {
    type Never = std::future::Pending<()>;
    let vtable =
        &VTable { poll: poll::<Never>, take_output: take_output::<Never>, free: free::<Never> };
    let (state, site) = (State::for_thread(), Location::caller());
    let header = Header::new(state, vtable, JobKind::Thread, site, None, None);
    header.home.get_or_init(|| Home::Thread(std::thread::current()));
    // SAFETY: the state counts this one reference.
    unsafe { Job::from_raw(allocate(header, Stage::<Never>::Empty)) }
}

#[inline(always)]
fn allocate<F: Future>(header: Header, stage: Stage<F>) -> NonNull<Header> {
    let cell = recycle::allocate::<Cell<F>>();
    // SAFETY: the room is new, and for this type.
    unsafe { cell.write(Cell { header, stage: ManuallyDrop::new(UnsafeCell::new(stage)) }) };
    cell.cast()
}

/// # Safety
///
/// `header` must be that of a live `Cell<F>`.
unsafe fn stage<F: Future>(header: NonNull<Header>) -> *mut Stage<F> {
    // SAFETY: passed on to the caller.
    unsafe { header.cast::<Cell<F>>().as_ref() }.stage.get()
}

/// # Safety
///
/// The frame's job must be an unfinished `Cell<F>`, and the caller its runner.
unsafe fn poll<F: Future>(frame: &Frame, error: Option<JoinError>) -> Poll<()> {
    // SAFETY: passed on to the caller.
    let stage = unsafe { stage::<F>(frame.job().as_raw()) };
    let output = match error {
        Some(error) => Err(error),
        None => {
            let poll = || {
                // SAFETY: rule 2. The future is dropped in place, so it stays pinned.
                let Stage::Running(future) = (unsafe { &mut *stage }) else { unreachable!() };
                // SAFETY: as above.
                let future = unsafe { Pin::new_unchecked(future) };
                future.poll(&mut Context::from_waker(&frame.job().waker(Signals::POLL)))
            };
            match panic::catch_unwind(AssertUnwindSafe(poll)) {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(value)) => Ok(value),
                Err(payload) => Err(JoinError::from_unwind(payload, frame)),
            }
        }
    };
    // SAFETY: passed on to the caller.
    unsafe { finish(frame, stage, output) };
    Poll::Ready(())
}

/// Drops what the job owns, and publishes its output (rule 5).
///
/// # Safety
///
/// `stage` must be that of the frame's job, and the caller its runner.
#[inline]
unsafe fn finish<F: Future>(frame: &Frame, stage: *mut Stage<F>, mut output: Output<F::Output>) {
    frame.ending.set(true);
    // SAFETY: rule 2. The stage is overwritten below, even if this panics.
    let dropped = panic::catch_unwind(AssertUnwindSafe(|| unsafe { stage.drop_in_place() }));
    if let Err(payload) = dropped.and(local::destroy(frame)) {
        if output.as_ref().is_err_and(JoinError::is_panic) {
            discard(payload);
        } else {
            discard(mem::replace(&mut output, Err(JoinError::from_unwind(payload, frame))));
        }
        discard(local::destroy(frame));
    }
    // SAFETY: rule 2.
    unsafe { stage.write(Stage::Finished(output)) };

    // Given back first, so that whoever joins this fiber can start another in its place.
    frame.release_seat();
    match frame.job().state.finish() {
        Finish::Unwatched => {}
        // SAFETY: rule 6.
        Finish::Watched => wake_joiner(unsafe { (*frame.job().join_waker.get()).take() }, frame),
        Finish::Detached => {
            // SAFETY: rule 5.
            discard(unsafe { stage.replace(Stage::Empty) });
            discard(local::destroy(frame));
        }
    }
}

fn wake_joiner(waker: Option<std::task::Waker>, frame: &Frame) {
    if let Err(payload) =
        panic::catch_unwind(AssertUnwindSafe(|| waker.map(std::task::Waker::wake)))
    {
        discard(payload);
    }
    discard(local::destroy(frame));
}

/// Drops a value whose panic would have nobody to go to. The panic hook has reported it.
#[inline]
fn discard<T>(value: T) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| drop(value))) {
        // Dropping it might panic again.
        mem::forget(payload);
    }
}

/// # Safety
///
/// `header` must be that of a finished `Cell<F>` whose output belongs to the caller, and `out`
/// must point to an `Option<Output<F::Output>>`.
unsafe fn take_output<F: Future>(header: NonNull<Header>, out: *mut ()) {
    // SAFETY: passed on to the caller.
    unsafe {
        if let Stage::Finished(output) = stage::<F>(header).replace(Stage::Empty) {
            *out.cast::<Option<Output<F::Output>>>() = Some(output);
        }
    }
}

/// # Safety
///
/// `header` must be that of a `Cell<F>` with no references left.
unsafe fn free<F: Future>(header: NonNull<Header>) {
    // SAFETY: it came from `allocate`, and its stage is empty.
    unsafe {
        header.drop_in_place();
        recycle::release(header.cast::<Cell<F>>());
    }
}
