//! A job's one allocation: its header, and then its future or its output.

use std::cell;
use std::future::Pending;
use std::hint::cold_path;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};
use std::thread;

use pin_project::pin_project;

use super::cache;
use super::content::{Cell, content};
use super::error::{JoinError, Output};
use super::header::{Header, Job, Runnable, Stage, VTable};
use super::info::JobKind;
use super::joiner::Joiner;
use super::plan::Plan;
use super::state::State;

/// The source file of the frame that lies just below a job's own.
pub(crate) const POLL_FILE: &str = file!();

/// Room for a job with its future or with its output. Neither is dropped with the room: by rule 5
/// it is gone by then.
#[repr(C)]
union Room<F: Future> {
    running: ManuallyDrop<Cell<F>>,
    finished: ManuallyDrop<Cell<Output<F::Output>>>,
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
    let header = allocate::<F>(State::new(), plan, Stage::Running);
    // SAFETY: the room is for this future. A new state counts these two references, and the output
    // has the joiner's type.
    unsafe {
        content::<F>(header).write(future);
        (Runnable::from_raw(header), Joiner::new(Job::from_raw(header)))
    }
}

/// Makes the job that stands for this thread. It has no future.
pub(crate) fn create_for_thread() -> Job {
    let plan = Plan::new(JobKind::Thread);
    // SAFETY: the state counts this one reference.
    unsafe { Job::from_raw(allocate::<Pending<()>>(State::for_thread(), plan, Stage::Empty)) }
}

#[inline(always)]
fn allocate<F: Future>(state: State, plan: Plan, stage: Stage) -> NonNull<Header> {
    let vtable = &VTable { poll: poll::<F>, replace: replace::<F>, free: free::<F> };
    let (room, id) = cache::allocate::<Room<F>>();
    // SAFETY: the room is new, and begins with a header.
    unsafe { room.cast().write(Header::new(state, vtable, id, plan, stage)) };
    room.cast()
}

/// # Safety
///
/// The job must be a `Room<F>` that has its future, and the caller its runner.
unsafe fn poll<F: Future>(
    header: NonNull<Header>,
    cx: &mut Context<'_>,
    ending: &cell::Cell<bool>,
) -> Poll<()> {
    // SAFETY: rule 2. The future is dropped in place, so it stays pinned, and the output takes its
    // place even if that panics.
    unsafe {
        let future = content::<F>(header);
        let value = ready!(Pin::new_unchecked(&mut *future).poll(cx));
        ending.set(true);
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| future.drop_in_place()));
        content::<Output<F::Output>>(header).write(Ok(value));
        header.as_ref().stage.set(Stage::Finished);
        dropped.map_or_else(|payload| panic::resume_unwind(payload), Poll::Ready)
    }
}

/// # Safety
///
/// The job must be a `Room<F>`, and what it holds the caller's.
unsafe fn replace<F: Future>(
    header: NonNull<Header>,
    error: Option<JoinError>,
) -> thread::Result<()> {
    // SAFETY: passed on to the caller. The stage says what is there, even if the drop panics.
    unsafe {
        let (stage, output) = (&header.as_ref().stage, content::<Output<F::Output>>(header));
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| match stage.replace(Stage::Empty) {
            Stage::Running => content::<F>(header).drop_in_place(),
            Stage::Finished => output.drop_in_place(),
            Stage::Empty => {}
        }));
        if let Some(error) = error {
            output.write(Err(error));
            stage.set(Stage::Finished);
        }
        dropped
    }
}

/// # Safety
///
/// `header` must be that of a `Room<F>` with no references left.
#[inline(never)]
unsafe fn free<F: Future>(mut header: NonNull<Header>) {
    // SAFETY: it came from `allocate`, its stage is empty, and freeing runs none of the user's code.
    unsafe {
        if !header.as_mut().owns_nothing() {
            cold_path();
            header.drop_in_place();
        }
        cache::release(header.cast::<Room<F>>());
    }
}
