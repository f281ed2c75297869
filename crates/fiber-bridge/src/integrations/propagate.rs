//! Context of the user's choice that a job takes over from its spawner.

#![forbid(unsafe_code)]

use std::sync::Arc;

/// Carries some context, such as a thread-local, from where a job is spawned into the job.
/// [`Builder::propagate`](crate::runtime::Builder::propagate) gives one to a runtime.
///
/// With the `tokio` feature, a reference to a `tokio::task_local!` is one already.
///
/// ```
/// use std::cell::Cell;
/// use fiber_bridge::{Propagate, Runtime};
///
/// thread_local!(static TENANT: Cell<u32> = const { Cell::new(0) });
///
/// struct Tenant;
///
/// impl Propagate for Tenant {
///     type Saved = u32;
///
///     fn capture(&self) -> u32 {
///         TENANT.get()
///     }
///
///     fn scope<R>(&self, saved: &u32, body: impl FnOnce() -> R) -> R {
///         let before = TENANT.replace(*saved);
///         let result = body();
///         TENANT.set(before);
///         result
///     }
/// }
///
/// let runtime = Runtime::builder().propagate(Tenant).build()?;
/// TENANT.set(7);
/// assert_eq!(runtime.spawn_fiber(|| TENANT.get()).join()?, 7);
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait Propagate: Send + Sync + 'static {
    /// What a job keeps until it ends.
    type Saved: Send + 'static;

    /// Reads the context, where a job is spawned. If this panics, the job is
    /// [refused](crate::JoinError::is_refused).
    fn capture(&self) -> Self::Saved;

    /// Calls `body` inside the context: once for a fiber, and for each poll of a task.
    ///
    /// A panic of the job does not unwind through this, and a panic of this is the job's.
    fn scope<R>(&self, saved: &Self::Saved, body: impl FnOnce() -> R) -> R;
}

#[cfg(feature = "tokio")]
impl<T: Clone + Send + 'static> Propagate for &'static tokio::task::LocalKey<T> {
    type Saved = Option<T>;

    fn capture(&self) -> Option<T> {
        self.try_with(T::clone).ok()
    }

    fn scope<R>(&self, saved: &Option<T>, body: impl FnOnce() -> R) -> R {
        match saved {
            Some(value) => self.sync_scope(value.clone(), body),
            None => body(),
        }
    }
}

/// A [`Propagate`] of any type.
pub(crate) trait Propagator: Send + Sync {
    /// Captures the context, which is to be entered around `inner`.
    fn capture(self: Arc<Self>, inner: Option<Captured>) -> Captured;
}

/// Calls its argument inside the contexts that were captured.
pub(crate) type Captured = Box<dyn Fn(&mut dyn FnMut()) + Send>;

impl<P: Propagate> Propagator for P {
    fn capture(self: Arc<Self>, inner: Option<Captured>) -> Captured {
        let saved = Propagate::capture(&*self);
        Box::new(move |body| match &inner {
            Some(inner) => self.scope(&saved, || inner(body)),
            None => self.scope(&saved, body),
        })
    }
}
