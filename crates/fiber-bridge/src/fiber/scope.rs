//! The fibers of a scope may borrow from its caller.
//!
//! A child holds a [`Membership`] until it has let go of all that it borrows: its closure, and its
//! share in the place for its result. [`scope`] does not return while any membership is held.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, Location, RefUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io, mem};

use slab::Slab;

use super::Builder;
use crate::context::{self, Job, JobKind, JoinError, JoinHandle, Plan, WaitReason};
use crate::runtime::{Handle, JobId};
use crate::sys::lock::Mutex;

/// Calls `body` with a scope for fibers that borrow, and returns when all of them have ended.
///
/// ```
/// use fiber_bridge::fiber;
///
/// let mut numbers = [1, 2, 3, 4];
/// fiber::scope(|scope| {
///     for half in numbers.chunks_mut(2) {
///         scope.spawn(|| half.iter_mut().for_each(|number| *number *= 10));
///     }
/// });
/// assert_eq!(numbers, [10, 20, 30, 40]);
/// ```
///
/// What a fiber borrows must outlive the scope, and its handle cannot leave it:
///
/// ```compile_fail,E0373
/// fiber_bridge::fiber::scope(|scope| {
///     let inner = 7;
///     scope.spawn(|| inner + 1);
/// });
/// ```
///
/// ```compile_fail
/// let handle = fiber_bridge::fiber::scope(|scope| scope.spawn(|| 7));
/// ```
///
/// # Cancellation
///
/// If `body` panics, or the caller is cancelled or timed out, the fibers are cancelled and still
/// waited for. The caller then unwinds as in [`block_on`](super::block_on).
///
/// # Panics
///
/// After all have ended: if `body` panicked, or a fiber that nobody joined panicked or was refused.
/// At once, as for [`Handle::current`], or in a task that can have no carrier.
#[track_caller]
pub fn scope<'env, T>(body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T) -> T {
    // After this no wait below can fail for want of a carrier.
    context::claim_carrier();
    let scope = Scope { runtime: Handle::current(), children: Arc::default(), lives: PhantomData };
    let children = &*scope.children;

    let all_ended = || poll_fn(|cx| children.poll_empty(cx));
    let mut cut_short = true;
    // The wait can panic too: it sets the timers of timeouts, and tokio may have no thread for it.
    let site = Location::caller();
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        let value = body(&scope);
        let running = !children.0.lock().members.is_empty();
        cut_short = running && context::try_block_on_at(site, all_ended()).is_err();
        value
    }));
    if cut_short {
        children.cancel();
    }
    context::block_on_uninterrupted(all_ended());
    let failure = context::shield(|| {
        let unjoined = mem::take(&mut children.0.lock().unjoined);
        unjoined.into_iter().for_each(|child| children.note(child.join()));
        let mut state = children.0.lock();
        cut_short |= state.one_was_cancelled;
        state.failure.take()
    });

    let value = result.unwrap_or_else(|payload| panic::resume_unwind(payload));
    if let Some(failure) = failure {
        failure.resume();
    }
    if cut_short {
        context::unwind_if_interrupted();
    }
    value
}

/// Spawns fibers that may borrow whatever outlives the call of [`scope`].
/// [`Builder::spawn_scoped`] has an example.
pub struct Scope<'scope, 'env: 'scope> {
    runtime: Handle,
    children: Arc<Children>,
    /// Both are invariant, so that neither can be shortened to fit a borrow.
    lives: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// Starts a fiber that the scope will wait for. [`scope()`] has an example.
    #[track_caller]
    pub fn spawn<T, F>(&'scope self, closure: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.start(closure, Plan::new(JobKind::Fiber))
    }

    fn start<T: Send + 'scope>(
        &'scope self,
        closure: impl FnOnce() -> T + Send + 'scope,
        plan: Plan,
    ) -> ScopedJoinHandle<'scope, T> {
        let key = self.children.0.lock().members.insert(None);
        let membership = Membership { children: self.children.clone(), key };
        let result = Arc::new(Mutex::new(None));
        let mut child =
            Child { closure: Some(closure), result: result.clone(), _membership: membership };
        let run = poll_fn(move |_| child.run());
        // SAFETY: the closure is `Send`, and the job's output borrows nothing. The closure and its
        // result are gone before the membership is, and `scope` waits for that.
        let (job, handle) = unsafe { context::create_unchecked(run, plan) };
        let mut state = self.children.0.lock();
        state.members[key] = Some(job.clone());
        if state.cancelled {
            job.cancel();
        }
        drop(state);
        self.runtime.submit(job);
        ScopedJoinHandle { handle: Some(handle), result, children: &self.children }
    }
}

impl Builder {
    /// Starts the fiber in a [`scope`].
    ///
    /// ```
    /// use fiber_bridge::fiber::{self, Builder, Scope};
    ///
    /// let text = String::from("borrowed");
    /// let length = fiber::scope(|scope: &Scope| {
    ///     Builder::new().name("counter").spawn_scoped(scope, || text.len()).unwrap().join()
    /// });
    /// assert_eq!(length.unwrap(), 8);
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is out of range.
    #[track_caller]
    pub fn spawn_scoped<'scope, T, F>(
        self,
        scope: &'scope Scope<'scope, '_>,
        closure: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        Ok(scope.start(closure, self.plan(&scope.runtime)?))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.children.0.lock().members.len();
        f.debug_struct("Scope").field("running", &running).finish()
    }
}

/// The fields are dropped in this order, when the job ends. No call that has the closure as an
/// argument is under way by then, as would require its borrows to be valid.
struct Child<F, T> {
    closure: Option<F>,
    result: Arc<Mutex<Option<T>>>,
    _membership: Membership,
}

impl<T, F: FnOnce() -> T> Child<F, T> {
    fn run(&mut self) -> Poll<()> {
        let value = self.closure.take().map(|closure| closure());
        *self.result.lock() = value;
        Poll::Ready(())
    }
}

struct Membership {
    children: Arc<Children>,
    key: usize,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = self.children.0.lock();
        state.members.remove(self.key);
        let parent = if state.members.is_empty() { state.parent.take() } else { None };
        drop(state);
        parent.into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
struct Children(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` while the job is being made.
    members: Slab<Option<Job>>,
    /// Children whose handles were dropped, and whose failures are the scope's.
    unjoined: Vec<JoinHandle<()>>,
    parent: Option<Waker>,
    cancelled: bool,
    one_was_cancelled: bool,
    failure: Option<JoinError>,
}

impl Children {
    fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.members.is_empty() {
            return Poll::Ready(());
        }
        state.parent = Some(cx.waker().clone());
        context::note(WaitReason::Join);
        Poll::Pending
    }

    fn cancel(&self) {
        let mut state = self.0.lock();
        state.cancelled = true;
        state.members.iter().flat_map(|(_, job)| job).for_each(Job::cancel);
    }

    fn adopt(&self, child: JoinHandle<()>) {
        let mut state = self.0.lock();
        state.unjoined.push(child);
        // So that a scope which lives long, as around an accept loop, does not grow without end.
        if state.unjoined.len() > 2 * state.members.len() + 16 {
            let ended: Vec<_> =
                state.unjoined.extract_if(.., |child| child.is_finished()).collect();
            drop(state);
            ended.into_iter().for_each(|child| self.note(child.join()));
        }
    }

    fn note(&self, ending: Result<(), JoinError>) {
        let Err(error) = ending else { return };
        let mut state = self.0.lock();
        if error.is_cancelled() {
            state.one_was_cancelled = true;
        } else if state.failure.is_none() {
            state.failure = Some(error);
        }
    }
}

/// Waits for a fiber of a [`scope`]. Dropping it leaves that to the scope.
///
/// ```
/// use fiber_bridge::fiber;
///
/// fiber::scope(|scope| {
///     let stuck = scope.spawn(fiber::park);
///     assert!(!stuck.is_finished());
///     stuck.cancel();
///     assert!(stuck.join().unwrap_err().is_cancelled());
/// });
/// ```
pub struct ScopedJoinHandle<'scope, T> {
    /// `None` once it has given its result.
    handle: Option<JoinHandle<()>>,
    result: Arc<Mutex<Option<T>>>,
    children: &'scope Children,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Blocks until the fiber has ended, and returns its value.
    /// [`ScopedJoinHandle`] has an example.
    ///
    /// # Errors
    ///
    /// As for [`JoinHandle::join`]. The scope does not report that failure again.
    #[track_caller]
    pub fn join(self) -> Result<T, JoinError> {
        context::block_on(self)
    }

    /// Asks the fiber to end, as [`JoinHandle::cancel`] does. [`ScopedJoinHandle`] has an example.
    pub fn cancel(&self) {
        self.handle.iter().for_each(JoinHandle::cancel);
    }

    /// Whether the fiber has ended, so that `join` would not wait.
    /// [`ScopedJoinHandle`] has an example.
    pub fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn id(&self) -> Option<JobId> {
        self.handle.as_ref().map(JoinHandle::id)
    }
}

impl<T> Future for ScopedJoinHandle<'_, T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let handle = self.handle.as_mut().expect("a handle was polled after it gave its result");
        let ending = ready!(Pin::new(handle).poll(cx));
        self.handle = None;
        Poll::Ready(ending.map(|()| self.result.lock().take().expect("the fiber has returned")))
    }
}

impl<T> Drop for ScopedJoinHandle<'_, T> {
    fn drop(&mut self) {
        if let Some(child) = self.handle.take() {
            self.children.adopt(child);
        }
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").field("id", &self.id()).finish()
    }
}
