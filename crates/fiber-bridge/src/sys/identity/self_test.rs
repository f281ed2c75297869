//! Decides whether identities work in this process, by trying one.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::borrowed::{self, Identity};
use super::{interposed, pointer};

/// What the trial identity reports as its stack. Nothing runs there.
const STACK: Range<usize> = 1 << 30..2 << 30;

static DESTROYED: AtomicUsize = AtomicUsize::new(0);

struct Marker(Cell<u32>);

impl Drop for Marker {
    fn drop(&mut self) {
        DESTROYED.fetch_add(self.0.get() as usize, SeqCst);
    }
}

thread_local!(static MARKER: Marker = const { Marker(Cell::new(0)) });

/// Makes identities available, or says why there can be none. It is called once.
pub(crate) fn self_test() -> Result<(), &'static str> {
    pointer::check_writable()?;
    borrowed::set_up()?;
    if !interposed::wrap_setxid_handler() {
        return Err("glibc's handler for setuid could not be wrapped");
    }

    let new = || Identity::new(STACK).map_err(|_| "there is no memory for an identity");
    let (first, second) = (new()?, new()?);
    let mut verdict = Ok(());
    // SAFETY: nobody else has them, and the closures do not panic.
    unsafe {
        first.call(&mut || leave_marks());
        second.call(&mut || verdict = expect_marks(0));
        first.call(&mut || verdict = verdict.and(expect_marks(1)));
    }
    for identity in [&first, &second] {
        // SAFETY: nobody enters it again.
        let ending = unsafe { identity.end() }.map_err(|_| "no thread could be started")?;
        ending.join_within(Duration::from_secs(60)).map_err(|_| "an identity did not end")?;
    }
    // SAFETY: both threads have been joined.
    unsafe { Identity::free(vec![first, second]) };
    match DESTROYED.load(SeqCst) {
        2 => verdict,
        _ => verdict.and(Err("an identity's thread-locals are not destroyed")),
    }
}

/// Sets a Rust thread-local and a pthread key, each of whose destructors counts one.
fn leave_marks() {
    static KEY: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn destroy(_: *mut c_void) {
        DESTROYED.fetch_add(1, SeqCst);
        // SAFETY: nothing uses the key again.
        unsafe { libc::pthread_key_delete(KEY.load(SeqCst) as _) };
    }

    MARKER.with(|marker| marker.0.set(1));
    let mut key = 0;
    // SAFETY: the key is used only if it has been made, and its value is never followed.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(destroy)) == 0 {
            KEY.store(key as usize, SeqCst);
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

fn expect_marks(marks: u32) -> Result<(), &'static str> {
    // SAFETY: neither call has preconditions.
    let libc_works =
        unsafe { libc::toupper(b'a'.into()) == b'A'.into() && libc::sched_getcpu() >= 0 };
    if MARKER.with(|marker| marker.0.get()) != marks || !libc_works {
        Err("an identity does not have thread-locals of its own")
    } else if interposed::stack_as_others_see_it() != Some((STACK.start, STACK.len())) {
        Err("pthread_getattr_np is not ours, as in a library that was loaded with dlopen")
    } else {
        Ok(())
    }
}
