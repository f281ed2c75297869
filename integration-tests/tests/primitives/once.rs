//! `Once`, and initialisers that come back to their own cell.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fiber_bridge::sync::{LazyLock, Once, OnceLock, OnceState};
use fiber_bridge::{fiber, task};
use integration_tests::{on_every_host, with_deadline};

use crate::callers::{Callers, MOMENT};
use crate::stepped::Stepped;

#[track_caller]
fn assert_reentrant(call: impl FnOnce()) {
    let payload = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
    assert!(payload.downcast_ref::<&str>().unwrap().contains("reentrant"));
}

on_every_host! {
    fn a_wait_ends_with_the_run_and_panics_with_it() {
        let once = Once::new();
        let failing = || once.call_once(|| {
            assert_eq!(once.state(), OnceState::InProgress);
            panic!("on purpose");
        });
        let mut plain = Stepped::waiting(once.wait_async());
        let mut forced = Stepped::waiting(once.wait_force_async());
        assert!(catch_unwind(failing).is_err());
        assert!(plain.is_woken() && catch_unwind(AssertUnwindSafe(|| plain.poll())).is_err());
        assert!(forced.poll().is_none() && catch_unwind(|| once.wait()).is_err());

        drop(Stepped::waiting(once.call_once_force_async(|_| pending())));
        assert_eq!(once.state(), OnceState::Poisoned);
        once.call_once_force(|state| assert!(state.poisoned()));
        forced.run();
        once.wait();
        assert!(once.state().done());
    }

    fn a_lazy_value_outlasts_the_timeout_of_its_first_user() {
        let lazy = LazyLock::new(|| {
            fiber::sleep(2 * MOMENT);
            7
        });
        assert_eq!(fiber::timeout(MOMENT, || *lazy), Ok(7));

        let broken = LazyLock::<u8>::new(|| panic!("on purpose"));
        assert!(catch_unwind(|| *broken).is_err() && catch_unwind(|| *broken).is_err());
    }

    fn an_initialiser_that_needs_its_own_cell_panics_with_the_cause() {
        let cell = OnceLock::new();
        assert_reentrant(|| _ = cell.get_or_init(|| *cell.get_or_init(|| 1)));
        assert_reentrant(|| _ = cell.get_or_init(|| cell.set(1).map_or(2, |()| 3)));
        assert_reentrant(|| _ = cell.get_or_init(|| *cell.wait()));
        let inner = || async {
            task::yield_now().await;
            *cell.get_or_init_async(|| async { 1 }).await
        };
        assert_reentrant(|| _ = fiber::block_on(cell.get_or_init_async(inner)));
        assert_eq!(cell.get_or_init(|| 4), &4);

        let once = Once::new();
        assert_reentrant(|| once.call_once(|| once.call_once(|| ())));
    }
}

#[test]
fn every_kind_of_caller_waits_for_the_one_run() {
    with_deadline(|| {
        let mut callers = Callers::new();
        callers.start(
            &Arc::new((Once::new(), AtomicUsize::new(0))),
            |it| {
                it.0.call_once(|| {
                    fiber::sleep(MOMENT);
                    it.1.fetch_add(1, Relaxed);
                });
                it.1.load(Relaxed)
            },
            |it| async move {
                let run = || async {
                    task::yield_now().await;
                    it.1.fetch_add(1, Relaxed);
                };
                it.0.call_once_async(run).await;
                it.1.load(Relaxed)
            },
        );
        assert_eq!(callers.join(), [1; 4]);
    });
}

#[test]
fn a_panic_poisons_it_as_it_does_stds() {
    macro_rules! answers {
        ($once:expr) => {{
            let (once, mut told) = ($once, None);
            let first = catch_unwind(|| once.call_once(|| panic!("on purpose"))).is_err();
            let second = catch_unwind(|| once.call_once(|| ())).is_err();
            let completed = once.is_completed();
            once.call_once_force(|state| told = Some(state.is_poisoned()));
            once.call_once(|| unreachable!());
            (first, second, completed, told, once.is_completed())
        }};
    }
    assert_eq!(answers!(Once::new()), answers!(std::sync::Once::new()));
}

#[test]
fn a_closure_that_is_dropped_or_cancelled_does_not() {
    with_deadline(|| {
        let once = Once::new();
        drop(Stepped::waiting(once.call_once_async(pending)));
        let stuck = || once.call_once(|| fiber::block_on(pending()));
        assert!(fiber::timeout(MOMENT, stuck).is_err());
        once.call_once(|| ());
        assert!(once.is_completed());
    });
}

#[test]
fn a_cell_has_the_traits_of_stds() {
    fn is_unwind_safe<T: std::panic::RefUnwindSafe + std::panic::UnwindSafe>(_: &T) {}
    let (full, empty) = (OnceLock::from(1), OnceLock::new());
    assert!(full.clone() == full && empty.clone() == empty && full != empty);
    is_unwind_safe(&(full, fiber_bridge::sync::Barrier::new(1)));
}

#[test]
fn one_that_is_created_completed_runs_nothing_and_keeps_nobody_waiting() {
    static ONCE: Once = Once::new_completed();
    with_deadline(|| {
        ONCE.call_once(|| unreachable!());
        ONCE.wait();
        ONCE.wait_force();
        fiber::block_on(async {
            ONCE.call_once_async(|| async { unreachable!() }).await;
            ONCE.wait_force_async().await;
        });
        assert_eq!((ONCE.is_completed(), ONCE.state()), (true, OnceState::Done));
    });
}
