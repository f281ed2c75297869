//! Values that belong to one job.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::{fmt, thread};

use super::frame::{self, Frame};

/// A job's values, in the order in which they were made.
#[derive(Default)]
pub(super) struct Locals(Vec<Slot>);

struct Slot {
    /// The address of the key.
    key: usize,
    /// A leaked box. A `Box` here would assert that it is not borrowed whenever the list grows.
    value: NonNull<dyn Any>,
    inherit: Option<Inherit>,
}

/// Clones a value for a child job.
type Inherit = fn(&dyn Any) -> Box<dyn Any + Send>;

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::leak`. Slots are dropped only when their job is ending, by
        // which time every call of `with` on it has returned.
        drop(unsafe { Box::from_raw(self.value.as_ptr()) });
    }
}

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
/// An async task that uses a value whose type is not `Send` stays on its worker from then on.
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
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        frame::with(|frame| {
            let value = self.find(frame).unwrap_or_else(|| self.insert(frame, (self.init)()));
            // SAFETY: a value stays where it is until its job ends, which is after this call.
            f(unsafe { value.as_ref() }.downcast_ref().expect("a key has one type"))
        })
    }

    fn find(&'static self, frame: &Frame) -> Option<NonNull<dyn Any>> {
        let key = ptr::from_ref(self).addr();
        frame.with_locals(|locals| {
            Some(locals.as_ref()?.0.iter().find(|slot| slot.key == key)?.value)
        })
    }

    #[cold]
    fn insert(&'static self, frame: &Frame, value: T) -> NonNull<dyn Any> {
        // The initialiser may have used this key itself.
        self.find(frame).unwrap_or_else(|| {
            if !self.is_send {
                // Rule 4.
                frame.job().local.set(true);
            }
            let value = NonNull::from(Box::leak(Box::new(value) as Box<dyn Any>));
            let slot = Slot { key: ptr::from_ref(self).addr(), value, inherit: self.inherit };
            frame.with_locals(|locals| locals.get_or_insert_default().0.push(slot));
            value
        })
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

impl Frame {
    /// `f` must run none of the user's code.
    #[inline]
    fn with_locals<R>(&self, f: impl FnOnce(&mut Option<Box<Locals>>) -> R) -> R {
        // SAFETY: rule 2, and `f` does not come back here.
        f(unsafe { &mut *self.job().locals.get() })
    }
}

/// Clones the running job's inheritable values for a new job.
#[inline]
pub(super) fn inherit() -> Option<Box<Locals>> {
    frame::try_with(|frame| match frame {
        Some(frame) if frame.with_locals(|locals| locals.is_none()) => None,
        Some(frame) => clone_inheritable(frame),
        None => frame::with(clone_inheritable),
    })
}

#[inline(never)]
fn clone_inheritable(frame: &Frame) -> Option<Box<Locals>> {
    let sources: Vec<_> = frame.with_locals(|locals| {
        let slots = locals.iter().flat_map(|locals| &locals.0);
        slots.filter_map(|slot| Some((slot.key, slot.value, slot.inherit?))).collect()
    });
    let clone = |&(key, value, inherit): &(usize, NonNull<dyn Any>, Inherit)| {
        // SAFETY: as in `LocalKey::with`.
        let value: Box<dyn Any> = inherit(unsafe { value.as_ref() });
        Slot { key, value: NonNull::from(Box::leak(value)), inherit: Some(inherit) }
    };
    (!sources.is_empty()).then(|| Box::new(Locals(sources.iter().map(clone).collect())))
}

/// Drops an ending job's values, newest first, and returns the first panic.
#[inline]
pub(super) fn destroy(frame: &Frame) -> thread::Result<()> {
    if frame.with_locals(|locals| locals.is_none()) {
        return Ok(());
    }
    destroy_all(frame)
}

#[inline(never)]
fn destroy_all(frame: &Frame) -> thread::Result<()> {
    /// A destructor may make values anew. After this many, the rest are leaked.
    const MOST_REVIVED: usize = 1024;

    let count = frame.with_locals(|locals| locals.as_ref().map_or(0, |locals| locals.0.len()));
    let newest = || frame.with_locals(|locals| locals.as_mut()?.0.pop());
    let mut result = Ok(());
    for slot in std::iter::from_fn(newest).take(count + MOST_REVIVED) {
        match panic::catch_unwind(AssertUnwindSafe(|| drop(slot))) {
            Err(payload) if result.is_err() => std::mem::forget(payload),
            dropped => result = result.and(dropped),
        }
    }
    frame
        .with_locals(Option::take)
        .into_iter()
        .flat_map(|locals| locals.0)
        .for_each(std::mem::forget);
    result
}
