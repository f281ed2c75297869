//! Sleeps, timeouts and intervals by the real clock.

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use fiber_bridge::time::Elapsed;
use fiber_bridge::{BlockingGet, Handle, fiber, task, time};
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use integration_tests::probe::{runtime, until_waiting};
use integration_tests::{on_every_host, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(86_400);

pub fn registered(runtime: &Handle) -> usize {
    runtime.metrics().workers.iter().map(|worker| worker.timers).sum()
}

on_every_host! {
    fn a_sleep_never_ends_early() {
        for micros in [0, 1, 300, 999, 1000, 1001, 2500, 70_000] {
            let (start, time) = (Instant::now(), Duration::from_micros(micros));
            fiber::sleep(time);
            assert!(start.elapsed() >= time);
        }
        let deadline = Instant::now() + MOMENT;
        fiber::sleep_until(deadline);
        assert!(Instant::now() >= deadline);
        fiber::sleep_until(deadline - MOMENT);
    }

    fn a_timeout_ends_a_pending_future_and_spares_a_ready_one() {
        let start = Instant::now();
        assert_eq!(time::timeout(2 * MOMENT, pending::<()>()).blocking_get(), Err(Elapsed));
        assert!(start.elapsed() >= 2 * MOMENT);
        assert_eq!(time::timeout_at(start, ready(7)).blocking_get(), Ok(7));
        assert_eq!(time::timeout(Duration::MAX, time::sleep(MOMENT)).blocking_get(), Ok(()));
    }

    fn a_timeout_ends_a_future_that_is_always_busy() {
        let busy = async {
            loop {
                time::sleep(Duration::ZERO).await;
                // A plain thread has no budget, so its futures must yield for themselves.
                if !fiber::is_fiber() {
                    task::yield_now().await;
                }
            }
        };
        assert!(time::timeout(2 * MOMENT, busy).blocking_get().is_err());
    }

    fn an_interval_keeps_to_its_grid() {
        let period = 2 * MOMENT;
        let ticks: Vec<_> = time::interval(period).take(5).collect().blocking_get();
        assert!(Instant::now() >= ticks[4]);
        for pair in ticks.windows(2) {
            let gap = pair[1] - pair[0];
            assert!(gap >= period && gap.as_nanos() % period.as_nanos() == 0, "{gap:?}");
        }
    }
}

#[test]
fn timers_work_on_other_executors_with_no_wrapper() {
    async fn nap() -> Duration {
        let start = Instant::now();
        time::sleep(2 * MOMENT).await;
        start.elapsed()
    }
    with_deadline(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let naps =
            [tokio.block_on(nap()), smol::block_on(nap()), futures::executor::block_on(nap())];
        assert!(naps.iter().all(|&nap| nap >= 2 * MOMENT));
    });
}

#[test]
fn ten_thousand_timers_each_fire_at_their_time_or_later() {
    with_deadline(|| {
        let (runtime, start) = (runtime(3), Instant::now());
        let sleeper = |n: u32| {
            let deadline = start + Duration::from_micros(37) * (n * 7919 % 10_000);
            runtime.spawn(time::sleep_until(deadline).map(move |()| Instant::now() >= deadline))
        };
        assert!(join_all((0..10_000).map(sleeper)).blocking_get().into_iter().all(Result::unwrap));
        assert_eq!(registered(runtime.handle()), 0);
    });
}

#[test]
fn long_waits_do_not_end_or_overflow_and_leave_nothing_behind() {
    with_deadline(|| {
        let runtime = runtime(2);
        let times =
            [DAY, 25 * DAY, 50 * DAY, 36_500 * DAY, Duration::from_secs(1 << 62), Duration::MAX];
        let waits: [fn(Duration); 4] = [
            fiber::sleep,
            fiber::park_timeout,
            |time| fiber::timeout(time, fiber::park).unwrap(),
            |time| time::interval(time).skip(1).next().map(drop).blocking_get(),
        ];
        let pairs = times.into_iter().flat_map(|time| waits.map(|wait| (wait, time)));
        let jobs: Vec<_> =
            pairs.map(|(wait, time)| runtime.spawn_fiber(move || wait(time))).collect();
        jobs.iter().for_each(|job| until_waiting(runtime.handle(), job));
        // A short timer is noticed by workers that sleep for the long ones.
        runtime.block_on(async { time::sleep(70 * MOMENT).await });
        assert_eq!(registered(runtime.handle()), 20);
        for job in jobs {
            job.cancel();
            assert!(job.join().unwrap_err().is_cancelled());
        }
        assert_eq!(registered(runtime.handle()), 0);
    });
}

#[test]
fn a_sleep_wakes_whoever_polled_it_last() {
    with_deadline(|| {
        let mut sleep = time::sleep(20 * MOMENT);
        (&mut sleep).now_or_never();
        let deadline = sleep.deadline().unwrap();
        runtime(1).spawn(sleep).join().unwrap();
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_sleep_can_be_moved_either_way() {
    with_deadline(|| {
        let mut sleep = time::sleep(DAY);
        assert_eq!((&mut sleep).now_or_never(), None);
        sleep.reset(Instant::now() + MOMENT);
        fiber::block_on(&mut sleep);
        sleep.reset(Instant::now() + DAY);
        assert_eq!(sleep.blocking_try_get(5 * MOMENT), None);
    });
}

#[test]
#[should_panic = "period must be more than zero"]
fn an_interval_of_no_length_is_refused() {
    time::interval(Duration::ZERO);
}

on_every_host! {
    fn a_combinator_reaches_the_last_of_thousands_of_sleeps() {
        let lengths = vec![Duration::from_secs(3600); 2000].into_iter().chain([Duration::from_millis(1)]);
        assert_eq!(fiber::block_on(futures::future::select_all(lengths.map(time::sleep))).1, 2000);
    }
}
