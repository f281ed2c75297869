//! Scoped fiber-locals, and `Propagate`.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use fiber_bridge::{Promise, Propagate, Runtime, fiber, fiber_local, task, time};
use futures::FutureExt;
use futures::future::join_all;
use integration_tests::probe::on_drop;
use integration_tests::{on_every_host, passes_in_child, with_deadline};

use crate::panic_message;

fiber_local! {
    inherit static ID: Cell<u32> = Cell::new(0);
}

tokio::task_local! {
    static USER: u32;
    static TENANT: u32;
}

/// Checks that it keeps its own value while others run.
fn request(id: u32) -> impl Future<Output = ()> + Send {
    ID.scope_async(Cell::new(id), async move {
        task::yield_now().await;
        assert_eq!(ID.replace(id + 1000), id);
        assert_eq!(fiber::run(|| ID.get()).await, id + 1000);
        assert_eq!(ID.scope(Cell::new(1), || ID.get()), 1);
        assert_eq!(ID.scope_async(Cell::new(2), fiber::run(|| ID.get())).await, 2);
        assert_eq!(ID.get(), id + 1000);
    })
}

fn propagating() -> Runtime {
    Runtime::builder().workers(1).propagate(&USER).propagate(&TENANT).build().unwrap()
}

fn both() -> (Option<u32>, Option<u32>) {
    (USER.try_with(|user| *user).ok(), TENANT.try_with(|tenant| *tenant).ok())
}

on_every_host! {
    fn scopes_nest_last_across_waits_and_end_with_a_panic() {
        ID.set(1);
        ID.scope(Cell::new(2), || {
            panic_message(|| ID.scope(Cell::new(3), || panic!("out")));
            fiber::sleep(Duration::from_millis(1));
            assert_eq!((ID.get(), fiber::spawn(|| ID.get()).join().unwrap()), (2, 2));
        });
        assert_eq!((ID.get(), fiber::spawn(|| ID.get()).join().unwrap()), (1, 1));
    }

    fn futures_of_one_job_keep_their_own_values_until_they_are_dropped() {
        fiber::block_on(join_all((0..20).map(request)));
        let seen = Cell::new(0);
        let waiter = ID.scope_async(Cell::new(5), async {
            let _guard = on_drop(|| seen.set(ID.get()));
            pending::<()>().await
        });
        assert!(waiter.now_or_never().is_none());
        assert_eq!((seen.get(), ID.get()), (5, 0));
    }

    fn every_kind_of_child_starts_in_its_parents_context() {
        let (runtime, expected) = (propagating(), (Some(1), Some(2)));
        let check = move || {
            assert_eq!(fiber::spawn(both).join().unwrap(), expected);
            assert_eq!(task::spawn(task::yield_now().map(|()| both())).join().unwrap(), expected);
            assert_eq!(task::spawn_blocking(both).join().unwrap(), expected);
            assert_eq!(fiber::unblock(both), expected);
            assert_eq!(fiber::scope(|scope| scope.spawn(both).join().unwrap()), expected);
            assert_eq!(fiber::block_on(fiber::run(both)), expected);
            let (promise, called) = Promise::pair();
            let _timer = time::after(Duration::ZERO, || promise.set_value(both()));
            assert_eq!(fiber::block_on(called).unwrap(), expected);
        };
        let parent = USER.sync_scope(1, || TENANT.sync_scope(2, || runtime.spawn_fiber(check)));
        let stranger = runtime.spawn_fiber(both);
        parent.join().unwrap();
        assert_eq!(stranger.join().unwrap(), (None, None));
    }
}

#[test]
fn tokios_tasks_keep_their_own_values() {
    with_deadline(|| {
        let runtime = propagating();
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let handler = |id| async move {
            request(id).await;
            let waits = fiber::run(|| (fiber::sleep(Duration::from_millis(1)), both()).1);
            assert_eq!(USER.scope(id, waits).await, (Some(id), None));
        };
        let tasks = join_all((0..50).map(|id| tokio.spawn(handler(id))));
        runtime.handle().enter(|| tokio.block_on(tasks)).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn a_process_may_exit_inside_a_scope() {
    passes_in_child(|| {
        ID.scope(Cell::new(1), || {
            println!("INTEGRATION_TEST_CHILD has ended");
            std::process::exit(0)
        })
    });
}

#[test]
fn a_propagators_panic_ends_only_that_job() {
    struct Fussy;

    impl Propagate for Fussy {
        type Saved = u32;

        fn capture(&self) -> u32 {
            assert_ne!(ID.get(), 1);
            ID.get()
        }

        fn scope<R>(&self, saved: &u32, body: impl FnOnce() -> R) -> R {
            assert_ne!(*saved, 2);
            body()
        }
    }

    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).propagate(Fussy).build().unwrap();
        let spawn = |id| {
            ID.scope(Cell::new(id), || [runtime.spawn_fiber(|| ()), runtime.spawn_blocking(|| ())])
        };
        assert!(spawn(1).into_iter().all(|job| job.join().unwrap_err().is_refused()));
        assert!(spawn(2).into_iter().all(|job| job.join().unwrap_err().is_panic()));
        assert!(spawn(3).into_iter().all(|job| job.join().is_ok()));
    });
}

#[test]
fn a_busy_tokio_task_still_yields_inside_a_scope() {
    with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let busy = ID.scope_async(Cell::new(1), async {
            let neighbour = tokio::spawn(async {});
            while !neighbour.is_finished() {
                fiber_bridge::JoinSet::<()>::new().join_next_async().await;
            }
        });
        tokio.block_on(tokio.spawn(busy)).unwrap();
    });
}
