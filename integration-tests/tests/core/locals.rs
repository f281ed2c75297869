//! `fiber_local!`.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fiber_bridge::{BlockingGet, fiber, fiber_local, task, time};
use integration_tests::probe::{Count, message, on_drop, runtime, until_waiting, wait_forever};
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);

fiber_local! {
    static NUMBER: Cell<u32> = Cell::new(0);
    static HELD: RefCell<Vec<Box<dyn Any>>> = RefCell::default();
    inherit static REQUEST: Cell<u32> = Cell::new(0);
}

fn hold(value: impl Any) {
    HELD.with_borrow_mut(|held| held.push(Box::new(value)));
}

/// What `read` gives in a new job of each kind.
fn in_children(read: fn() -> u32) -> [u32; 5] {
    [
        fiber::spawn(read).join().unwrap(),
        task::spawn(async move { read() }).join().unwrap(),
        task::spawn_blocking(read).join().unwrap(),
        fiber::run(read).blocking_get(),
        fiber::unblock(read),
    ]
}

on_every_host! {
    fn each_job_has_its_own() {
        NUMBER.set(7);
        assert_eq!(in_children(|| NUMBER.replace(1)), [0; 5]);
        NUMBER.with(|number| {
            fiber::sleep(MOMENT);
            assert_eq!(number.get(), 7);
        });
    }

    fn children_inherit_a_copy() {
        REQUEST.set(7);
        assert_eq!(in_children(|| REQUEST.replace(1)), [7; 5]);
        assert_eq!(in_children(|| fiber::spawn(|| REQUEST.get()).join().unwrap()), [7; 5]);
        let early = fiber::run(|| REQUEST.get());
        assert_eq!((REQUEST.replace(8), early.blocking_get()), (7, 7));
    }
}

#[test]
fn a_panic_while_a_child_inherits_reaches_the_spawner_and_leaves_no_job() {
    struct Uncopyable;
    impl Clone for Uncopyable {
        fn clone(&self) -> Self {
            fail("clone")
        }
    }
    fiber_local!(inherit static HEIRLOOM: Uncopyable = Uncopyable);

    let (runtime, held) = (runtime(1), Arc::new(()));
    let captured = held.clone();
    let spawner = runtime.spawn_fiber(|| HEIRLOOM.with(|_| drop(fiber::spawn(|| captured))));
    assert_eq!(message(spawner.join().unwrap_err().into_panic()), "clone");
    assert_eq!(Arc::strong_count(&held), 1);
    assert!(runtime.shutdown(DEADLINE).remaining.is_empty());
}

#[test]
fn a_value_is_made_on_first_use_by_an_initialiser_that_may_wait() {
    thread_local!(static MADE: Cell<u32> = const { Cell::new(0) });
    fiber_local! {
        static LAZY: u32 = {
            fiber::sleep(MOMENT);
            MADE.replace(MADE.get() + 1)
        };
    }
    with_deadline(|| {
        let job = runtime(1).block_on(async {
            fiber::spawn(|| [MADE.get(), LAZY.with(|n| *n), LAZY.with(|n| *n), MADE.get()]).await
        });
        assert_eq!(job.unwrap(), [0, 0, 0, 1]);
    });
}

#[test]
fn tasks_keep_theirs_as_they_move_and_share_stacks() {
    with_deadline(|| {
        let runtime = runtime(4);
        let task = |n| {
            runtime.spawn(async move {
                assert_eq!(NUMBER.replace(n), 0);
                for _ in 0..10 {
                    task::spawn_blocking(|| NUMBER.set(1)).await.unwrap();
                    assert_eq!(NUMBER.get(), n);
                }
            })
        };
        let tasks: Vec<_> = (2..200).map(task).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn a_value_that_is_not_send_keeps_its_task_on_one_thread() {
    with_deadline(|| {
        let runtime = runtime(4);
        let task = |_| {
            runtime.spawn(async {
                let home = thread::current().id();
                hold(Rc::new(()));
                for _ in 0..10 {
                    task::spawn_blocking(|| ()).await.unwrap();
                    assert_eq!(thread::current().id(), home);
                }
            })
        };
        let tasks: Vec<_> = (0..100).map(task).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn values_are_dropped_before_the_join_and_may_wait() {
    with_deadline(|| {
        let (runtime, drops) = (runtime(1), Count::new());
        let holding = |end: fn()| {
            let drops = drops.clone();
            move || {
                hold(on_drop(move || {
                    fiber::spawn(|| fiber::sleep(MOMENT)).join().unwrap();
                    hold(drops.token());
                }));
                end();
            }
        };
        runtime.spawn_fiber(holding(|| ())).join().unwrap();
        assert_eq!(drops.get(), 1);
        assert!(runtime.spawn_fiber(holding(|| fail("end"))).join().unwrap_err().is_panic());
        assert_eq!(drops.get(), 2);

        let in_task = holding(|| ());
        let task = runtime.spawn(async {
            in_task();
            time::sleep(Duration::MAX).await;
        });
        for job in [task, runtime.spawn_fiber(holding(wait_forever))] {
            until_waiting(runtime.handle(), &job);
            job.cancel();
            assert!(job.join().unwrap_err().is_cancelled());
        }
        assert_eq!(drops.get(), 4);
        thread::spawn(holding(|| ())).join().unwrap();
        assert_eq!(drops.get(), 5);
    });
}

#[test]
fn a_destructors_panic_reaches_the_handle_and_spares_the_other_values() {
    fiber_local!(static BOMB: Box<dyn Any> = Box::new(on_drop(|| fail("local"))));
    with_deadline(|| {
        let drops = Count::new();
        let token = drops.token();
        let job = fiber::spawn(|| {
            hold(token);
            BOMB.with(|_| ());
        });
        assert_eq!(message(job.join().unwrap_err().into_panic()), "local");
        assert_eq!(drops.get(), 1);
    });
}
