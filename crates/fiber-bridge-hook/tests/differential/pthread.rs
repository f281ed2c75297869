//! pthread objects that last for ever, so that any party may use them.

use std::{mem, ptr};

use libc::{c_int, c_void, clockid_t, pthread_cond_t, pthread_mutex_t, timespec};

use crate::harness::BRIEF;
use crate::sys::call;

unsafe extern "C" {
    pub fn pthread_mutex_clocklock(
        _: *mut pthread_mutex_t,
        _: clockid_t,
        _: *const timespec,
    ) -> c_int;
    pub fn pthread_rwlock_timedrdlock(_: *mut libc::pthread_rwlock_t, _: *const timespec) -> c_int;
    pub fn pthread_cond_clockwait(
        _: *mut pthread_cond_t,
        _: *mut pthread_mutex_t,
        _: clockid_t,
        _: *const timespec,
    ) -> c_int;
}

/// Makes a call on objects from [`Object`], and returns its code.
macro_rules! code {
    ($call:expr) => {{
        // SAFETY: the objects have been initialized, and are never freed.
        unsafe { $call }
    }};
}
pub(crate) use code;

pub struct Object<T>(usize, std::marker::PhantomData<fn() -> T>);

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Object<T> {}

impl<T> Object<T> {
    /// It lies in memory that a child shares.
    pub fn new(init: impl FnOnce(*mut T) -> c_int) -> Self {
        let object = Object(shared_page().expose_provenance(), Default::default());
        assert_eq!(init(object.get()), 0);
        object
    }

    pub fn get(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

pub type Mutex = Object<pthread_mutex_t>;

impl Mutex {
    pub fn with(set: impl FnOnce(*mut libc::pthread_mutexattr_t) -> c_int) -> Mutex {
        Object::new(|mutex| {
            code!({
                let mut attributes = mem::zeroed();
                libc::pthread_mutexattr_init(&mut attributes);
                set(&mut attributes) | libc::pthread_mutex_init(mutex, &attributes)
            })
        })
    }

    pub fn of(kind: c_int) -> Mutex {
        Mutex::with(|attributes| code!(libc::pthread_mutexattr_settype(attributes, kind)))
    }

    pub fn lock(self) -> c_int {
        code!(libc::pthread_mutex_lock(self.get()))
    }

    pub fn unlock(self) -> c_int {
        code!(libc::pthread_mutex_unlock(self.get()))
    }
}

pub fn condition(clock: clockid_t, sharing: c_int) -> Object<pthread_cond_t> {
    Object::new(|condition| {
        code!({
            let mut attributes = mem::zeroed();
            libc::pthread_condattr_init(&mut attributes);
            libc::pthread_condattr_setclock(&mut attributes, clock);
            libc::pthread_condattr_setpshared(&mut attributes, sharing);
            libc::pthread_cond_init(condition, &attributes)
        })
    })
}

pub fn shared_page() -> *mut c_void {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new.
    unsafe { libc::mmap(ptr::null_mut(), 4096, access, kind, -1, 0) }
}

/// Runs `body` in a forked child. The result waits for that, and gives its status.
pub fn in_process(body: impl FnOnce()) -> impl FnOnce() -> c_int {
    let pid = call!(fork()).unwrap() as libc::pid_t;
    if pid == 0 {
        body();
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(0) };
    }
    move || {
        let mut status = -1;
        call!(waitpid(pid, &mut status, 0)).unwrap();
        status
    }
}

/// [`BRIEF`] from now.
pub fn soon(clock: clockid_t) -> timespec {
    let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
    call!(clock_gettime(clock, &mut time)).unwrap();
    let nanos = time.tv_nsec + BRIEF.as_nanos() as i64;
    timespec { tv_sec: time.tv_sec + nanos / 1_000_000_000, tv_nsec: nanos % 1_000_000_000 }
}
