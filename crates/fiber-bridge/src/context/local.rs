//! Values that belong to one job.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe, Location};
use std::ptr::{self, NonNull};
use std::{fmt, thread};

use super::current;
use super::poll_context::PollContext;
use crate::integrations::tokio;
use crate::job::{Inherit, Local, Locals};

/// Declares values of which each fiber, task and thread has its own, as [`thread_local!`] does for
/// threads.
///
/// A value is made on first use, and dropped when its job ends. Its destructor may wait.
///
/// ```
/// use std::cell::Cell;
/// use fiber_bridge::{fiber, fiber_local};
///
/// fiber_local! {
///     static CALLS: Cell<u32> = Cell::new(0);
/// }
///
/// CALLS.set(5);
/// assert_eq!(fiber::spawn(|| CALLS.get()).join().unwrap(), 0);
/// assert_eq!(CALLS.get(), 5);
/// ```
///
/// With `inherit`, a job starts with a clone of the value that its spawner had, and a timer
/// callback with that of whoever set the timer. The type must be `Clone + Send`.
///
/// ```
/// use std::cell::Cell;
/// use fiber_bridge::{fiber, fiber_local};
///
/// fiber_local! {
///     inherit static REQUEST_ID: Cell<u64> = Cell::new(0);
/// }
///
/// REQUEST_ID.set(42);
/// assert_eq!(fiber::spawn(|| REQUEST_ID.get()).join().unwrap(), 42);
/// ```
///
/// An async task that uses a value whose type is not `Send` keeps its carrier from then on.
///
/// # Panics
///
/// If a value is used in an async task of tokio's, which is no job and so cannot have its own. Use
/// it under [`fiber::run`](crate::fiber::run) or [`host`](crate::fiber::host) there.
#[macro_export]
macro_rules! fiber_local {
    () => {};
    ($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty = $init:expr $(; $($rest:tt)*)?) => {
        $(#[$attr])* $vis static $name: $crate::fiber::LocalKey<$t> = {
            #[allow(unused_imports)]
            use $crate::fiber::__private::NotSend as _;
            $crate::fiber::LocalKey::__new(|| $init, $crate::fiber::__private::Probe::<$t>::MOBILITY)
        };
        $($crate::fiber_local!($($rest)*);)?
    };
    ($(#[$attr:meta])* $vis:vis inherit static $name:ident: $t:ty = $init:expr $(; $($rest:tt)*)?) => {
        $(#[$attr])* $vis static $name: $crate::fiber::LocalKey<$t> =
            $crate::fiber::LocalKey::__inherited(|| $init);
        $($crate::fiber_local!($($rest)*);)?
    };
}

/// What `fiber_local!` needs in order to tell whether a type is `Send`.
#[doc(hidden)]
pub mod __private {
    use std::marker::PhantomData;

    /// Whether `T` is known to be `Send`. Only the constants below make one.
    #[derive(Debug)]
    pub struct Mobility<T>(pub(super) bool, PhantomData<fn(T) -> T>);

    #[derive(Debug)]
    pub struct Probe<T>(PhantomData<T>);

    // An inherent constant is preferred to a trait's wherever its bounds hold.
    impl<T: Send> Probe<T> {
        pub const MOBILITY: Mobility<T> = Mobility(true, PhantomData);
    }

    pub trait NotSend<T> {
        const MOBILITY: Mobility<T> = Mobility(false, PhantomData);
    }

    impl<T> NotSend<T> for Probe<T> {}
}

/// The key to a value of which each job has its own. [`fiber_local!`] makes one.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
    is_send: bool,
    inherit: Option<Inherit>,
}

impl<T> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(init: fn() -> T, mobility: __private::Mobility<T>) -> Self {
        LocalKey { init, is_send: mobility.0, inherit: None }
    }

    #[doc(hidden)]
    pub const fn __inherited(init: fn() -> T) -> Self
    where
        T: Clone + Send,
    {
        let inherit: Inherit =
            |value| Box::new(value.downcast_ref::<T>().expect("a key has one type").clone());
        LocalKey { init, is_send: true, inherit: Some(inherit) }
    }

    /// Calls `f` with this job's value, making it first if need be. `f` may wait.
    #[track_caller]
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        let site = Location::caller();
        current::with(|running| {
            let value = self.find(running).unwrap_or_else(|| self.insert(running, site));
            running.borrowing_locals(|| {
                // SAFETY: a value stays where it is while any is borrowed, unless its job has ended.
                f(unsafe { value.as_ref() }.downcast_ref().expect("a key has one type"))
            })
        })
    }

    fn find(&'static self, running: &PollContext) -> Option<NonNull<dyn Any>> {
        let wanted = (ptr::from_ref(self).addr(), tokio::task_id());
        let is_wanted = |local: &&Local| (local.key, local.owner) == wanted;
        running.with_locals(|locals| Some(locals.as_ref()?.values.iter().find(is_wanted)?.value))
    }

    #[cold]
    fn insert(&'static self, running: &PollContext, site: &Location<'_>) -> NonNull<dyn Any> {
        assert!(
            !tokio::is_in_async_task(),
            "the fiber_local! at {site} is used in a tokio task, which has no values of its own. \
             Put this code under fiber::run(|| ..).await or fiber::host(..).await, or use \
             tokio::task_local!"
        );
        // Rule 4 of `job`.
        if !self.is_send && running.job().kind() == super::JobKind::Task {
            super::claim_carrier();
            running.keeps_carrier.set(true);
        }
        // A thread of tokio's pool runs one task after another.
        let owner = tokio::task_id();
        let is_stale = |local: &mut Local| local.owner.is_some() && local.owner != owner;
        let stale = running.with_locals(|locals| {
            let locals = locals.as_mut().filter(|locals| locals.borrows == 0)?;
            Some(locals.values.extract_if(.., is_stale).collect::<Vec<_>>())
        });
        drop(stale);

        let value = (self.init)();
        // The initialiser may have used this key itself.
        self.find(running).unwrap_or_else(|| {
            let value = NonNull::from(Box::leak(Box::new(value) as Box<dyn Any>));
            let local =
                Local { key: ptr::from_ref(self).addr(), owner, value, inherit: self.inherit };
            running.with_locals(|locals| locals.get_or_insert_default().values.push(local));
            value
        })
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

impl PollContext {
    /// `f` must run none of the user's code.
    #[inline]
    fn with_locals<R>(&self, f: impl FnOnce(&mut Option<Box<Locals>>) -> R) -> R {
        // SAFETY: rule 2, and `f` does not come back here.
        f(unsafe { &mut *self.job().locals.get() })
    }

    fn borrowing_locals<R>(&self, f: impl FnOnce() -> R) -> R {
        let count = |change| {
            self.with_locals(|locals| {
                let locals = locals.as_mut().expect("they stay while one is borrowed");
                locals.borrows = locals.borrows.strict_add_signed(change);
            });
        };
        count(1);
        let _returned = scopeguard::guard(-1, count);
        f()
    }
}

/// Clones the running job's inheritable values for a new job.
#[inline]
pub(super) fn inherit() -> Option<Box<Locals>> {
    current::try_with(|running| match running {
        Some(running) if running.with_locals(|locals| locals.is_none()) => None,
        Some(running) => clone_inheritable(running),
        None if current::thread_has_job() => current::with(clone_inheritable),
        None => None,
    })
}

#[inline(never)]
fn clone_inheritable(running: &PollContext) -> Option<Box<Locals>> {
    let sources: Vec<_> = running.with_locals(|locals| {
        let own = locals.iter().flat_map(|locals| &locals.values);
        let own = own.filter(|local| local.owner == tokio::task_id());
        own.filter_map(|local| Some((local.key, local.value, local.inherit?))).collect()
    });
    let clone = |&(key, value, inherit): &(usize, NonNull<dyn Any>, Inherit)| {
        // SAFETY: as in `LocalKey::with`.
        let value: Box<dyn Any> = inherit(unsafe { value.as_ref() });
        Local { key, owner: None, value: NonNull::from(Box::leak(value)), inherit: Some(inherit) }
    };
    let clone_all = || Locals { values: sources.iter().map(clone).collect(), borrows: 0 };
    (!sources.is_empty()).then(|| Box::new(running.borrowing_locals(clone_all)))
}

/// Drops an ending job's values, newest first, and returns the first panic.
#[inline]
pub(super) fn destroy(running: &PollContext) -> thread::Result<()> {
    if running.with_locals(|locals| locals.is_none()) {
        return Ok(());
    }
    destroy_all(running)
}

#[inline(never)]
fn destroy_all(running: &PollContext) -> thread::Result<()> {
    /// A destructor may make values anew. After this many, the rest are leaked.
    const MOST_REVIVED: usize = 1024;

    let count =
        running.with_locals(|locals| locals.as_ref().map_or(0, |locals| locals.values.len()));
    let newest = || running.with_locals(|locals| locals.as_mut()?.values.pop());
    let mut result = Ok(());
    for local in std::iter::from_fn(newest).take(count + MOST_REVIVED) {
        match panic::catch_unwind(AssertUnwindSafe(|| drop(local))) {
            Err(payload) if result.is_err() => std::mem::forget(payload),
            dropped => result = result.and(dropped),
        }
    }
    running
        .with_locals(Option::take)
        .into_iter()
        .flat_map(|locals| locals.values)
        .for_each(std::mem::forget);
    result
}
