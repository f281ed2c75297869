//! A timeout fails only if its own deadline interrupted a wait.

use std::future::pending;
use std::time::{Duration, Instant};
use std::{panic, thread};

use fiber_bridge::fiber::{Cancelled, Elapsed};
use fiber_bridge::{BlockingGet, fiber, task, time};
use integration_tests::probe::{Count, message, on_drop, runtime, wait_forever};
use integration_tests::{on_every_host, with_deadline};

use crate::panics::fail;

const MOMENT: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

on_every_host! {
    fn it_interrupts_every_kind_of_wait() {
        let waits: [fn(); 6] = [
            wait_forever,
            fiber::park,
            || fiber::sleep(HOUR),
            || loop { fiber::yield_now() },
            || fiber::block_on(async { fiber::block_on(async { wait_forever() }) }),
            || fiber::run(wait_forever).blocking_get(),
        ];
        for wait in waits {
            let (start, drops) = (Instant::now(), Count::new());
            let result = fiber::timeout(2 * MOMENT, || {
                let _held = drops.token();
                wait();
            });
            assert_eq!((result, drops.get()), (Err(Elapsed), 1));
            assert!(start.elapsed() >= 2 * MOMENT && !fiber::is_cancelled());
        }
        fiber::sleep(MOMENT);
    }

    fn it_passes_what_did_not_wait_past_the_deadline() {
        assert_eq!(fiber::timeout(HOUR, || fiber::sleep(MOMENT)), Ok(()));
        let late = fiber::timeout(MOMENT, || {
            thread::sleep(2 * MOMENT);
            (fiber::is_cancelled(), fiber::block_on(async { 7 }))
        });
        assert_eq!(late, Ok((true, 7)));
    }

    fn it_fails_even_if_the_body_deals_with_the_interruption() {
        let handled = fiber::timeout(MOMENT, || {
            assert_eq!(fiber::try_block_on(pending::<()>()), Err(Cancelled));
            assert_eq!(fiber::try_block_on(async {}), Err(Cancelled));
        });
        let caught = fiber::timeout(MOMENT, || panic::catch_unwind(wait_forever).is_err());
        assert_eq!((handled, caught), (Err(Elapsed), Err(Elapsed)));
    }

    fn each_of_two_reports_its_own_deadline() {
        let inner_first = fiber::timeout(HOUR, || {
            let inner = fiber::timeout(MOMENT, wait_forever);
            fiber::sleep(MOMENT);
            inner
        });
        assert_eq!(inner_first, Ok(Err(Elapsed)));

        let mut inner = None;
        let outer = fiber::timeout(MOMENT, || inner = Some(fiber::timeout(HOUR, wait_forever)));
        assert_eq!((outer, inner), (Err(Elapsed), None));

        let fallible = || fiber::timeout(HOUR, || fiber::try_block_on(pending::<()>()));
        let outer = fiber::timeout(MOMENT, || assert_eq!(fallible(), Ok(Err(Cancelled))));
        assert_eq!(outer, Err(Elapsed));
    }

    fn it_stays_out_of_shields_destructors_and_other_jobs() {
        let nap = || fiber::sleep(3 * MOMENT);
        assert_eq!(fiber::timeout(MOMENT, || fiber::shield(nap)), Ok(()));
        assert_eq!(fiber::timeout(MOMENT, || fiber::no_unwind(nap)), Ok(()));
        assert_eq!(fiber::timeout(MOMENT, || fiber::unblock(nap)), Ok(()));
        let mut child = None;
        let result = fiber::timeout(MOMENT, || {
            let _waits = on_drop(nap);
            child = Some(task::spawn(async move { nap() }));
            wait_forever();
        });
        assert_eq!(result, Err(Elapsed));
        child.unwrap().join().unwrap();
    }

    fn the_timeout_of_a_future_ends_a_blocking_call_inside_it() {
        let drops = Count::new();
        let unwinds = time::timeout(MOMENT, async {
            let _held = drops.token();
            task::yield_now().await;
            wait_forever();
        });
        assert_eq!((unwinds.blocking_get(), drops.get()), (Err(Elapsed), 1));
        let fails = time::timeout(MOMENT, async { fiber::try_block_on(pending::<()>()) });
        assert_eq!(futures::executor::block_on(fails), Err(Elapsed));
        assert_eq!(time::timeout(HOUR, async { fiber::sleep(MOMENT) }).blocking_get(), Ok(()));
    }

    fn the_timeout_of_a_future_leaves_the_blocking_calls_of_its_siblings_alone() {
        let sibling = async { fiber::sleep(3 * MOMENT) };
        let both = futures::future::join(time::timeout(MOMENT, pending::<()>()), sibling);
        assert_eq!(both.blocking_get(), (Err(Elapsed), ()));
    }

    fn a_coroutine_that_it_cannot_unwind_does_not_fail_it() {
        let mut body = fiber::Coroutine::<(), ()>::new(|_, ()| fiber::sleep(3 * MOMENT));
        assert_eq!(fiber::timeout(MOMENT, || fiber::no_unwind(|| body.next())), Ok(None));
    }

    fn a_panic_passes_through_it() {
        let caught = panic::catch_unwind(|| fiber::timeout(Duration::ZERO, || fail("body")));
        assert_eq!(message(caught.unwrap_err()), "body");
        fiber::sleep(MOMENT);
    }
}

#[test]
fn it_leaves_no_timer_behind() {
    with_deadline(|| {
        let runtime = runtime(1);
        let job = || (0..100).try_for_each(|_| fiber::timeout(HOUR, fiber::yield_now));
        assert_eq!(runtime.spawn_fiber(job).join().unwrap(), Ok(()));
        assert_eq!(crate::timers::registered(runtime.handle()), 0);
    });
}

#[test]
fn a_paused_clock_of_tokios_gives_a_job_time_to_run() {
    with_deadline(|| {
        let tokio =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        tokio.unwrap().block_on(async {
            let limited = |job: fn()| tokio::time::timeout(HOUR, fiber::run(job));
            assert!(limited(|| thread::sleep(2 * MOMENT)).await.is_ok());
            assert!(limited(wait_forever).await.is_err());
            assert!(limited(|| fiber::sleep(2 * HOUR)).await.is_err());
            fiber::run(|| tokio::time::sleep(HOUR).blocking_get()).await;
        });
    });
}
