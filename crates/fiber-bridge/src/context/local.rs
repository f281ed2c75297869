//! Values that belong to one job.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::ptr::{self, NonNull};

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
/// it under [`fiber::run`](crate::fiber::run) or [`host`](crate::fiber::host) there, or give it a value
/// with [`scope_async`](crate::fiber::LocalKey::scope_async).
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

    /// Calls `body` with `value` as this job's.
    pub(super) fn lend<R>(&'static self, value: &T, body: impl FnOnce() -> R) -> R {
        let (key, value) = (ptr::from_ref(self).addr(), NonNull::from(value as &dyn Any));
        let local =
            Local { key, owner: tokio::task_id(), value, inherit: self.inherit, is_lent: true };
        let with_locals = |change: &mut dyn FnMut(&mut Locals)| {
            current::with(|running| {
                running.with_locals(|locals| change(locals.get_or_insert_default()))
            });
        };
        let mut local = Some(local);
        let lend = || {
            with_locals(&mut |locals| {
                locals.values.extend(local.take());
                locals.borrows += 1;
            });
            scopeguard::defer! {
                with_locals(&mut |Locals { values, borrows }| {
                    // Scopes end in the reverse order of their beginning, as do the borrows inside them.
                    values.remove(values.iter().rposition(|local| local.is_lent).expect("it is there"));
                    *borrows -= 1;
                });
            }
            body()
        };
        // Under a poll context, another executor's task would not spend that executor's budget. Only
        // a thread that is ending needs one, to keep the same job from the start to the end.
        match current::with(|_| current::thread_has_job()) {
            true => lend(),
            false => current::with(|_| lend()),
        }
    }

    fn find(&'static self, running: &PollContext) -> Option<NonNull<dyn Any>> {
        let wanted = (ptr::from_ref(self).addr(), tokio::task_id());
        let is_wanted = |local: &&Local| (local.key, local.owner) == wanted;
        running.with_locals(|locals| Some(locals.as_ref()?.values.iter().rfind(is_wanted)?.value))
    }

    #[cold]
    fn insert(&'static self, running: &PollContext, site: &Location<'_>) -> NonNull<dyn Any> {
        assert!(
            !tokio::is_in_async_task(),
            "the fiber_local! at {site} is used in a tokio task, which has no values of its own. \
             Put this code under fiber::run(|| ..).await or fiber::host(..).await, or use scope_async or \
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
            let key = ptr::from_ref(self).addr();
            let local = Local { key, owner, value, inherit: self.inherit, is_lent: false };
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

/// Which inheritable values a new job gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    All,
    Scoped,
}

/// Clones the running job's inheritable values for a new job.
#[inline]
pub(super) fn inherit(running: Option<&PollContext>, which: Which) -> Option<Box<Locals>> {
    match running {
        Some(running) if running.has_no_locals() => None,
        Some(running) => clone_inheritable(running, which),
        None if current::thread_has_job() => {
            current::with(|running| clone_inheritable(running, which))
        }
        None => None,
    }
}

#[inline(never)]
fn clone_inheritable(running: &PollContext, which: Which) -> Option<Box<Locals>> {
    let mut sources = Vec::new();
    running.with_locals(|locals| {
        let own = locals.iter().flat_map(|locals| &locals.values);
        let own = own.filter(|local| local.owner == tokio::task_id());
        for local in own.filter(|local| which == Which::All || local.is_lent) {
            sources.retain(|&(hidden, _, _)| hidden != local.key);
            sources.extend(local.inherit.map(|inherit| (local.key, local.value, inherit)));
        }
    });
    let clone = |&(key, value, inherit): &(usize, NonNull<dyn Any>, Inherit)| {
        // SAFETY: as in `LocalKey::with`.
        let value: Box<dyn Any> = inherit(unsafe { value.as_ref() });
        let value = NonNull::from(Box::leak(value));
        Local { key, owner: None, value, inherit: Some(inherit), is_lent: false }
    };
    let clone_all = || Locals { values: sources.iter().map(clone).collect(), borrows: 0 };
    (!sources.is_empty()).then(|| Box::new(running.borrowing_locals(clone_all)))
}
