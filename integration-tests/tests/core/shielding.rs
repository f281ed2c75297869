//! `shield` and `no_unwind`, and the two things they are for: flushing, and C code.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::future::pending;
use std::time::Duration;
use std::{panic, ptr};

use fiber_bridge::fiber::{Cancelled, Elapsed};
use fiber_bridge::{BlockingGet, Promise, fiber, promise};
use integration_tests::probe::{Count, on_drop, runtime, until_waiting, wait_forever};
use integration_tests::{DEADLINE, passes_in_child, with_deadline};

use crate::cancellation::{all_return, all_unwind, when_cancelled};

const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn no_wait_under_a_shield_is_interrupted() {
    let shielded = || {
        fiber::shield(|| {
            fiber::sleep(MOMENT);
            fiber::yield_now();
            fiber::park_timeout(MOMENT);
            fiber::shield(|| ());
            (fiber::is_cancelled(), fiber::try_block_on(fiber_bridge::time::sleep(MOMENT)))
        })
    };
    all_return(when_cancelled(shielded), (false, Ok(())));
}

#[test]
fn a_deadline_inside_a_shield_fires() {
    let limited = || fiber::shield(|| fiber::timeout(MOMENT, wait_forever));
    all_return(when_cancelled(limited), Err(Elapsed));
}

#[test]
fn a_shield_that_is_left_by_a_panic_is_gone() {
    all_unwind(when_cancelled(|| {
        panic::catch_unwind(|| fiber::shield(|| panic::resume_unwind(Box::new(())))).unwrap_err();
        wait_forever();
    }));
}

#[test]
fn a_cancellation_during_a_shield_arrives_after_it() {
    with_deadline(|| {
        let (runtime, passed) = (runtime(1), Count::new());
        for in_task in [false, true] {
            let ((open, gate), passed) = (Promise::<()>::pair(), passed.clone());
            let body = async move {
                fiber::shield(|| gate.blocking_get().unwrap());
                passed.bump();
                pending::<()>().await;
            };
            let job = match in_task {
                true => runtime.spawn(body),
                false => runtime.spawn_fiber(|| body.blocking_get()),
            };
            until_waiting(runtime.handle(), &job);
            job.cancel();
            until_waiting(runtime.handle(), &job);
            open.set_value(());
            assert!(job.join().unwrap_err().is_cancelled());
        }
        assert_eq!(passed.get(), 2);
    });
}

#[test]
fn under_no_unwind_only_waits_that_can_fail_do() {
    let guarded = || {
        fiber::no_unwind(|| {
            fiber::sleep(MOMENT);
            fiber::yield_now();
            (fiber::is_cancelled(), fiber::try_block_on(pending::<()>()))
        })
    };
    all_return(when_cancelled(guarded), (true, Err(Cancelled)));
    all_unwind(when_cancelled(|| {
        fiber::no_unwind(|| ());
        wait_forever()
    }));
}

#[test]
fn a_destructor_flushes_or_times_out_however_its_fiber_ends() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum End {
        Return,
        Panic,
        Cancel,
        Shutdown,
    }
    fn flush(end: End, peer_answers: bool) -> Result<&'static str, Elapsed> {
        let (runtime, started) = (runtime(1), Count::new());
        let ((send, sent), (acknowledge, acknowledged)) = (Promise::pair(), Promise::pair());
        let ((report, reported), starting) = (Promise::pair(), started.token());
        let limit = if peer_answers { DEADLINE } else { MOMENT };
        let job = runtime.spawn_fiber(move || {
            let _journal = on_drop(|| {
                let flush = || {
                    fiber::sleep(MOMENT);
                    send.set_value("bytes");
                    acknowledged.blocking_get().unwrap()
                };
                report.set_value(fiber::shield(|| fiber::timeout(limit, flush)));
            });
            drop(starting);
            match end {
                End::Return => {}
                End::Panic => panic::resume_unwind(Box::new(())),
                End::Cancel | End::Shutdown => wait_forever(),
            }
        });
        let peer = std::thread::spawn(move || match sent.blocking_get() {
            Ok(bytes) if peer_answers => {
                acknowledge.set_value(bytes);
                None
            }
            _ => Some(acknowledge),
        });
        started.reaches(1);
        match end {
            End::Cancel => job.cancel(),
            End::Shutdown => assert!(runtime.shutdown(DEADLINE).remaining.is_empty()),
            End::Return | End::Panic => {}
        }
        assert_eq!(job.join().is_ok(), end == End::Return);
        peer.join().unwrap();
        reported.blocking_get().unwrap()
    }
    with_deadline(|| {
        for end in [End::Return, End::Panic, End::Cancel, End::Shutdown] {
            assert_eq!(flush(end, true), Ok("bytes"), "{end:?}");
            assert_eq!(flush(end, false), Err(Elapsed), "{end:?}");
        }
    });
}

#[test]
fn a_shielded_deadline_fires_in_the_destructor_of_a_task_or_a_fiber_local() {
    fiber_bridge::fiber_local!(static HELD: Cell<Option<Box<dyn Any>>> = Cell::default());
    with_deadline(|| {
        let (runtime, fired) = (runtime(1), Count::new());
        let flusher = || {
            let fired = fired.clone();
            on_drop(move || {
                assert_eq!(fiber::shield(|| fiber::timeout(MOMENT, wait_forever)), Err(Elapsed));
                // The cancellation must not unwind a destructor.
                fiber::sleep(MOMENT);
                fired.bump();
            })
        };
        let (in_future, in_local) = (flusher(), flusher());
        let task = runtime.spawn(async {
            let _flusher = in_future;
            HELD.set(Some(Box::new(in_local)));
            pending::<()>().await;
        });
        until_waiting(runtime.handle(), &task);
        task.cancel();
        assert!(task.join().unwrap_err().is_cancelled());
        assert_eq!(fired.get(), 2);
    });
}

#[test]
fn a_deadline_never_unwinds_a_destructor_inside_it() {
    passes_in_child(|| {
        all_unwind(when_cancelled(|| {
            let _outer = on_drop(|| {
                let body = || {
                    let _inner = on_drop(|| fiber::sleep(3 * MOMENT));
                    wait_forever();
                };
                assert_eq!(fiber::shield(|| fiber::timeout(MOMENT, body)), Err(Elapsed));
                assert!(std::thread::panicking());
            });
            wait_forever();
        }));
    });
}

#[test]
fn a_c_thread_completes_into_the_buffer_of_a_cancelled_fiber() {
    struct Request {
        buffer: *mut [u8; 64],
        go: promise::Future<()>,
        done: Promise<()>,
    }
    extern "C" fn complete(request: *mut c_void) -> *mut c_void {
        // SAFETY: the fiber gave this box away.
        let Request { buffer, go, done } = *unsafe { Box::from_raw(request.cast::<Request>()) };
        go.blocking_get().unwrap();
        // SAFETY: the fiber waits under a shield until `done` is set.
        unsafe { buffer.write([7; 64]) };
        done.set_value(());
        ptr::null_mut()
    }
    passes_in_child(|| {
        let (runtime, (open, go)) = (runtime(1), Promise::pair());
        let job = runtime.spawn_fiber(move || {
            let (mut buffer, (done, is_done)) = ([0; 64], Promise::pair());
            // SAFETY: it is an integer or a pointer.
            let mut thread = unsafe { std::mem::zeroed() };
            let request = Box::into_raw(Box::new(Request { buffer: &raw mut buffer, go, done }));
            // SAFETY: `complete` takes a boxed `Request`, and the thread is joined once.
            unsafe {
                assert_eq!(
                    libc::pthread_create(&mut thread, ptr::null(), complete, request.cast()),
                    0
                );
                fiber::shield(|| is_done.blocking_get().unwrap());
                assert_eq!(libc::pthread_join(thread, ptr::null_mut()), 0);
            }
            (buffer, fiber::is_cancelled())
        });
        until_waiting(runtime.handle(), &job);
        job.cancel();
        until_waiting(runtime.handle(), &job);
        open.set_value(());
        assert_eq!(job.join().unwrap(), ([7; 64], true));
    });
}

#[test]
fn a_c_callback_waits_in_a_cancelled_fiber() {
    extern "C" fn compare(left: *const c_void, right: *const c_void) -> c_int {
        fiber::sleep(MOMENT);
        // SAFETY: `qsort` passes elements of the array below.
        unsafe { *left.cast::<c_int>() - *right.cast::<c_int>() }
    }
    fn sort() -> [c_int; 5] {
        let mut numbers = [3, 5, 1, 4, 2];
        let (start, size) = (numbers.as_mut_ptr().cast(), size_of::<c_int>());
        // SAFETY: the pointer, length and size are those of `numbers`.
        fiber::no_unwind(|| unsafe { libc::qsort(start, 5, size, Some(compare)) });
        numbers
    }
    passes_in_child(|| all_return(when_cancelled(sort), [1, 2, 3, 4, 5]));
}
