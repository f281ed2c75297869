//! A job keeps the tokio runtime that it was spawned from.

use std::thread;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, task};
use integration_tests::with_deadline;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use crate::{one_worker, tokio};

/// The name of the current tokio runtime's threads.
fn current_tokio() -> Option<String> {
    let name = async { thread::current().name().unwrap().to_owned() };
    Some(Handle::try_current().ok()?.spawn(name).blocking_get().unwrap())
}

fn use_timers_and_sockets() {
    fiber::block_on(tokio::time::sleep(Duration::from_millis(1)));
    let listener = fiber::block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { listener.accept().await.unwrap().0.write_u8(7).await });
    let mut stream = fiber::block_on(TcpStream::connect(address)).unwrap();
    assert_eq!(fiber::block_on(stream.read_u8()).unwrap(), 7);
}

#[test]
fn every_kind_of_job_uses_its_timers_and_sockets_with_no_set_up() {
    with_deadline(|| {
        for tokio in [tokio("a"), crate::single_threaded_tokio()] {
            tokio.block_on(async {
                fiber::spawn(use_timers_and_sockets).await.unwrap();
                task::spawn(async { use_timers_and_sockets() }).await.unwrap();
                task::spawn_blocking(use_timers_and_sockets).await.unwrap();
                fiber::run(use_timers_and_sockets).await;
            });
        }
    });
}

#[test]
fn neighbours_and_their_children_keep_their_own_runtimes() {
    with_deadline(|| {
        let (a, b, ours) = (tokio("a"), tokio("b"), one_worker());
        let jobs =
            [(Some(&a), Some("a")), (None, None), (Some(&b), Some("b"))].map(|(tokio, name)| {
                let _entered = tokio.map(tokio::runtime::Runtime::enter);
                ours.spawn_fiber(move || {
                    for _ in 0..50 {
                        fiber::yield_now();
                        assert_eq!(current_tokio().as_deref(), name);
                        let grandchild = task::spawn(async {
                            task::yield_now().await;
                            fiber::spawn(current_tokio).await.unwrap()
                        });
                        assert_eq!(grandchild.join().unwrap().as_deref(), name);
                        assert_eq!(fiber::unblock(current_tokio).as_deref(), name);
                    }
                })
            });
        jobs.into_iter().for_each(|job| job.join().unwrap());
    });
}

#[test]
fn the_builders_runtime_is_for_those_that_have_no_other() {
    with_deadline(|| {
        let (a, b) = (tokio("a"), tokio("b"));
        for use_caller in [false, true] {
            let builder = Runtime::builder().workers(2).use_caller(use_caller);
            let ours = builder.tokio(a.handle().clone()).build().unwrap();
            ours.spawn_fiber(use_timers_and_sockets).join().unwrap();
            assert_eq!(ours.handle().spawn_blocking(current_tokio).join().unwrap().unwrap(), "a");
            assert_eq!(ours.block_on(async { current_tokio() }).unwrap(), "a");
            assert_eq!(current_tokio(), None);
            let _entered = b.enter();
            assert_eq!(ours.spawn_fiber(current_tokio).join().unwrap().unwrap(), "b");
        }
    });
}

#[test]
fn a_fiber_that_unwinds_through_a_wait_leaves_no_runtime_behind() {
    struct WaitsOnDrop;

    impl Drop for WaitsOnDrop {
        fn drop(&mut self) {
            fiber::shield(use_timers_and_sockets);
        }
    }

    with_deadline(|| {
        let (a, ours) = (tokio("a"), one_worker());
        let panicking = a.block_on(async {
            Some(ours.spawn_fiber(|| {
                let _waits = WaitsOnDrop;
                panic!("on purpose");
            }))
        });
        assert!(panicking.unwrap().join().unwrap_err().is_panic());
        assert_eq!(ours.spawn_fiber(current_tokio).join().unwrap(), None);
    });
}

#[test]
fn a_guard_and_a_task_local_are_held_across_a_wait_and_no_neighbour_sees_them() {
    tokio::task_local!(static TENANT: u32);
    with_deadline(|| {
        let (a, b, ours) = (tokio("a"), tokio("b"), one_worker());
        let _entered = a.enter();
        let (other, (resume, resumed)) = (b.handle().clone(), Promise::pair());
        let holder = ours.spawn_fiber(move || {
            fiber::spawn(|| resume.set_value((current_tokio(), TENANT.try_with(|_| ()).is_ok())));
            let _guard = other.enter();
            TENANT.sync_scope(7, || {
                assert_eq!(resumed.blocking_get(), Ok((Some("a".into()), false)));
                assert_eq!((current_tokio().unwrap(), TENANT.get()), ("b".into(), 7));
            });
        });
        holder.join().unwrap();
    });
}

#[test]
fn a_callers_root_future_holds_a_guard_of_its_own_across_an_await() {
    with_deadline(|| {
        let (given, own) = (tokio("given"), tokio("own"));
        let builder = Runtime::builder().workers(1).use_caller(true).tokio(given.handle().clone());
        builder.build().unwrap().block_on(async {
            assert_eq!(current_tokio().unwrap(), "given");
            let _entered = own.enter();
            task::yield_now().await;
            assert_eq!(current_tokio().unwrap(), "own");
        });
    });
}
