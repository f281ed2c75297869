//! C code that calls back: from a thread of its own, and in place.

use std::ffi::{c_int, c_long, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;

use fiber_bridge::runtime::JobState;
use fiber_bridge::{Promise, Runtime, fiber, promise};
use integration_tests::{eventually, with_deadline};

use crate::overlap::{hooked, one_worker};

type Done = unsafe extern "C" fn(*mut c_void, c_long);

#[link(name = "fixtures", kind = "static")]
unsafe extern "C" {
    fn start_read(fd: c_int, buffer: *mut u8, room: usize, done: Done, context: *mut c_void);
    fn one_more_than(
        callback: unsafe extern "C" fn(*mut c_void) -> c_int,
        context: *mut c_void,
    ) -> c_int;
}

/// The wrapper that `docs/legacy-libraries.md` shows.
fn read(fd: c_int, buffer: &mut [u8]) -> c_long {
    unsafe extern "C" fn done(context: *mut c_void, length: c_long) {
        // SAFETY: it is the box from below, and the library calls back once.
        unsafe { Box::from_raw(context.cast::<Promise<c_long>>()) }.set_value(length);
    }

    let (promise, length) = Promise::<c_long>::pair();
    let context = Box::into_raw(Box::new(promise)).cast();
    // SAFETY: the shield keeps the buffer borrowed until the library has called back.
    unsafe { start_read(fd, buffer.as_mut_ptr(), buffer.len(), done, context) };
    fiber::shield(|| fiber::block_on(length)).expect("the library always calls back")
}

/// Cancels a fiber once it waits, and lets the worker act on that.
fn cancel_when_waiting<T>(runtime: &Runtime, fiber: &fiber_bridge::JoinHandle<T>) {
    let waits =
        || runtime.handle().jobs().iter().any(|job| matches!(job.state, JobState::Waiting(_)));
    eventually("the fiber waits", waits);
    fiber.cancel();
    runtime.spawn_fiber(fiber::yield_now).join().unwrap();
    assert!(!fiber.is_finished());
}

#[test]
fn a_c_thread_fills_the_buffer_of_a_cancelled_fiber() {
    with_deadline(|| {
        let (runtime, (source, mut sink)) = (one_worker(), std::io::pipe().unwrap());
        let fiber = runtime.spawn_fiber(move || {
            let mut buffer = [0; 5];
            (read(source.as_raw_fd(), &mut buffer), buffer, fiber::is_cancelled())
        });
        cancel_when_waiting(&runtime, &fiber);
        sink.write_all(b"hello").unwrap();
        assert_eq!(fiber.join().unwrap(), (5, *b"hello", true));
    });
}

#[test]
fn a_cancellation_does_not_unwind_a_callback_that_waits() {
    unsafe extern "C" fn callback(context: *mut c_void) -> c_int {
        // SAFETY: it points to the future below.
        fiber::block_on(unsafe { &mut *context.cast::<promise::Future<c_int>>() }).unwrap()
    }

    for under_hooks in [true, false] {
        with_deadline(move || {
            let (runtime, (promise, mut future)) = (one_worker(), Promise::<c_int>::pair());
            // SAFETY: the callback gets the future that it expects.
            let call = move || unsafe { one_more_than(callback, (&raw mut future).cast()) };
            let fiber = runtime.spawn_fiber(move || {
                if under_hooks { hooked(call) } else { fiber::no_unwind(call) }
            });
            cancel_when_waiting(&runtime, &fiber);
            promise.set_value(6);
            assert_eq!(fiber.join().unwrap(), 7);
        });
    }
}
