//! A job's one allocation: its header, and then its future or its output.

use std::cell::{self, UnsafeCell};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};
use std::thread;

use pin_project::pin_project;

use super::cache;
use super::error::{JoinError, Output};
use super::header::{Header, Job, Runnable, VTable};
use super::info::JobKind;
use super::joiner::Joiner;
use super::plan::Plan;
use super::state::State;

/// The source file of the frame that lies just below a job's own.
pub(crate) const POLL_FILE: &str = file!();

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

/// Evaluates `$spawn` with the future `$name` in a box, if that is large. Each function that it is
/// passed through may otherwise keep a copy on the stack, and in a debug build each does.
macro_rules! boxed_if_large {
    ($name:ident: $type:ty => $spawn:expr) => {
        if const { size_of::<$type>() > if cfg!(debug_assertions) { 2 << 10 } else { 16 << 10 } } {
            let $name = Box::pin($name);
            $spawn
        } else {
            $spawn
        }
    };
}
pub(crate) use boxed_if_large;

/// Makes a job of any future.
///
/// # Safety
///
/// Unless the future and its output are `Send`, the job must run on this thread only. Whatever
/// they borrow must last until the job has finished and its output has been dropped.
#[inline(always)]
pub(crate) unsafe fn create<F: Future>(future: F, plan: Plan) -> (Runnable, Joiner<F::Output>) {
    let header = allocate(State::new(), plan, Stage::Running(future));
    // SAFETY: a new state counts these two references, and the output has the joiner's type.
    unsafe { (Runnable::from_raw(header), Joiner::new(Job::from_raw(header))) }
}

/// Makes the job that stands for this thread. It has no future.
pub(crate) fn create_for_thread() -> Job {
    let empty = Stage::<std::future::Pending<()>>::Empty;
    // SAFETY: the state counts this one reference.
    unsafe { Job::from_raw(allocate(State::for_thread(), Plan::new(JobKind::Thread), empty)) }
}

#[inline(always)]
fn allocate<F: Future>(state: State, plan: Plan, stage: Stage<F>) -> NonNull<Header> {
    let vtable = &VTable {
        poll: poll::<F>,
        replace: replace::<F>,
        take_output: take_output::<F>,
        free: free::<F>,
    };
    let (cell, id) = cache::allocate::<Cell<F>>();
    // SAFETY: the room is new, and for this type, whose wrappers around the stage are transparent.
    unsafe {
        (&raw mut (*cell.as_ptr()).header).write(Header::new(state, vtable, id, plan));
        (&raw mut (*cell.as_ptr()).stage).cast::<Stage<F>>().write(stage);
    }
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
/// The job must be a `Cell<F>` that has its future, and the caller its runner.
unsafe fn poll<F: Future>(
    header: NonNull<Header>,
    cx: &mut Context<'_>,
    ending: &cell::Cell<bool>,
) -> Poll<()> {
    // SAFETY: rule 2. The future is dropped in place, so it stays pinned, and the stage is written
    // again even if that panics.
    unsafe {
        let stage = stage::<F>(header);
        let Stage::Running(future) = &mut *stage else { unreachable!() };
        let value = ready!(Pin::new_unchecked(future).poll(cx));
        ending.set(true);
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| stage.drop_in_place()));
        stage.write(Stage::Finished(Ok(value)));
        dropped.map_or_else(|payload| panic::resume_unwind(payload), Poll::Ready)
    }
}

/// # Safety
///
/// The job must be a `Cell<F>`, and what it holds the caller's.
unsafe fn replace<F: Future>(
    header: NonNull<Header>,
    error: Option<JoinError>,
) -> thread::Result<()> {
    // SAFETY: passed on to the caller, and the stage is written again even if the drop panics.
    unsafe {
        let stage = stage::<F>(header);
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| stage.drop_in_place()));
        match error {
            Some(error) => stage.write(Stage::Finished(Err(error))),
            None => stage.write(Stage::Empty),
        }
        dropped
    }
}

/// # Safety
///
/// `header` must be that of a finished `Cell<F>` whose output belongs to the caller, and `out`
/// must point to an `Option<Output<F::Output>>` that is `None`.
unsafe fn take_output<F: Future>(header: NonNull<Header>, out: *mut ()) {
    // SAFETY: passed on to the caller. The stage is emptied without being dropped.
    unsafe {
        let stage = stage::<F>(header);
        if let Stage::Finished(output) = &*stage {
            out.cast::<Option<Output<F::Output>>>().write(Some(std::ptr::read(output)));
            stage.write(Stage::Empty);
        }
    }
}

/// # Safety
///
/// `header` must be that of a `Cell<F>` with no references left.
#[inline(never)]
unsafe fn free<F: Future>(mut header: NonNull<Header>) {
    // SAFETY: it came from `allocate`, its stage is empty, and freeing runs none of the user's code.
    unsafe {
        if !header.as_mut().owns_nothing() {
            header.drop_in_place();
        }
        cache::release(header.cast::<Cell<F>>());
    }
}
