//! A mapped guard gives access to a part of a lock's value.
//!
//! A mapped guard is a pointer to that part, and a [`Held`] that releases the lock. It cannot be a
//! reference, which would have to stay valid for the whole of a call that drops the guard.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::held::Held;
use super::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

/// Defines `$Mapped`, and the functions that make one from a `$Guard` or from another.
macro_rules! mapped_guard {
    ($(#[$doc:meta])* $Mapped:ident from $Guard:ident $(, $mut:tt)?) => {
        $(#[$doc])*
        #[must_use = "the lock is released as soon as the guard is dropped"]
        pub struct $Mapped<'a, T: ?Sized> {
            part: NonNull<T>,
            held: Held<'a>,
            access: PhantomData<&'a $($mut)? T>,
        }

        // SAFETY: it gives the access that this reference would, and any thread may release a lock.
        unsafe impl<'a, T: ?Sized> Send for $Mapped<'a, T> where &'a $($mut)? T: Send {}
        // SAFETY: sharing it gives only `&T`.
        unsafe impl<T: ?Sized + Sync> Sync for $Mapped<'_, T> {}

        impl<'a, T: ?Sized> $Mapped<'a, T> {
            fn into_held(self) -> Held<'a> {
                self.held
            }
        }

        impl<T: ?Sized> Deref for $Mapped<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                // SAFETY: the part was borrowed from the lock's value, and the lock is still held.
                unsafe { self.part.as_ref() }
            }
        }

        super::format::format_as_value!($Mapped);
        mapped_guard!(@map $Guard to $Mapped $(, $mut)?);
        mapped_guard!(@map $Mapped to $Mapped $(, $mut)?);
        $(mapped_guard!(@$mut $Mapped);)?
    };
    (@mut $Mapped:ident) => {
        impl<T: ?Sized> DerefMut for $Mapped<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as in `deref`, and both that borrow and this one are exclusive.
                unsafe { self.part.as_mut() }
            }
        }
    };
    (@map $Guard:ident to $Mapped:ident $(, $mut:tt)?) => {
        impl<'a, T: ?Sized> $Guard<'a, T> {
            /// Narrows the guard to the part of the value that `f` picks.
            #[doc = concat!("[`", stringify!($Mapped), "`] has an example.")]
            pub fn map<U: ?Sized, F>($($mut)? guard: Self, f: F) -> $Mapped<'a, U>
            where
                F: FnOnce(&$($mut)? T) -> &$($mut)? U,
            {
                let part = NonNull::from(f(&$($mut)? guard));
                $Mapped { part, held: guard.into_held(), access: PhantomData }
            }

            /// [`map`](Self::map) for a part that may not be there. [`MappedRwLockReadGuard`] has an example.
            ///
            /// # Errors
            ///
            /// Gives the guard back if `f` gives `None`.
            pub fn try_map<U: ?Sized, F>(guard: Self, f: F) -> Result<$Mapped<'a, U>, Self>
            where
                F: FnOnce(&$($mut)? T) -> Option<&$($mut)? U>,
            {
                Self::try_map_or_err(guard, |value| f(value).ok_or(())).map_err(|(guard, ())| guard)
            }

            /// [`try_map`](Self::try_map) for a closure that says why the part is not there.
            /// [`MappedMutexGuard`] has an example.
            ///
            /// # Errors
            ///
            /// Gives the guard back, with the error of `f`.
            pub fn try_map_or_err<U: ?Sized, F, E>($($mut)? guard: Self, f: F) -> Result<$Mapped<'a, U>, (Self, E)>
            where
                F: FnOnce(&$($mut)? T) -> Result<&$($mut)? U, E>,
            {
                match f(&$($mut)? guard).map(NonNull::from) {
                    Ok(part) => Ok($Mapped { part, held: guard.into_held(), access: PhantomData }),
                    Err(error) => Err((guard, error)),
                }
            }
        }
    };
}

mapped_guard! {
    /// Access to a part of the value of a [`Mutex`](super::Mutex), from [`MutexGuard::map`].
    ///
    /// ```
    /// use fiber_bridge::sync::{Mutex, MutexGuard};
    ///
    /// let account = Mutex::new(("Ada", 10));
    /// *MutexGuard::map(account.lock(), |(_, balance)| balance) += 5;
    /// assert_eq!(*account.lock(), ("Ada", 15));
    ///
    /// let overdraft = MutexGuard::try_map_or_err(account.lock(), |_| Err::<&mut u32, _>("none"));
    /// assert_eq!(overdraft.unwrap_err().1, "none");
    /// ```
    ///
    /// It goes to another thread only if the part can:
    ///
    /// ```compile_fail,E0277
    /// use fiber_bridge::sync::{Mutex, MutexGuard};
    ///
    /// fn sent(_: impl Send) {}
    /// sent(MutexGuard::map(Mutex::new(std::rc::Rc::new(0)).lock(), |it| it));
    /// ```
    MappedMutexGuard from MutexGuard, mut
}

mapped_guard! {
    /// Shared access to a part of the value of an [`RwLock`](super::RwLock), from
    /// [`RwLockReadGuard::map`].
    ///
    /// ```
    /// use fiber_bridge::sync::{RwLock, RwLockReadGuard};
    ///
    /// let names = RwLock::new(vec!["Ada"]);
    /// let first = RwLockReadGuard::try_map(names.read(), |names| names.first());
    /// assert_eq!(*first.unwrap(), "Ada");
    /// ```
    ///
    /// It goes to another thread only if the part can be shared:
    ///
    /// ```compile_fail,E0277
    /// use fiber_bridge::sync::{RwLock, RwLockReadGuard};
    ///
    /// fn sent(_: impl Send) {}
    /// sent(RwLockReadGuard::map(RwLock::new(std::cell::Cell::new(0)).read(), |it| it));
    /// ```
    MappedRwLockReadGuard from RwLockReadGuard
}

mapped_guard! {
    /// Exclusive access to a part of the value of an [`RwLock`](super::RwLock), from
    /// [`RwLockWriteGuard::map`].
    ///
    /// ```
    /// use fiber_bridge::sync::{RwLock, RwLockWriteGuard};
    ///
    /// let scores = RwLock::new([0, 0]);
    /// *RwLockWriteGuard::map(scores.write(), |scores| &mut scores[1]) = 3;
    /// assert_eq!(*scores.read(), [0, 3]);
    /// ```
    MappedRwLockWriteGuard from RwLockWriteGuard, mut
}
