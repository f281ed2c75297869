//! Channels that the clock sends to, with crossbeam's as the oracle.

use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::channel::{self, TryRecvError, select};
use fiber_bridge::{Runtime, fiber, task, time};
use integration_tests::{DEADLINE, on_every_host, with_deadline};

use crate::callers::MOMENT;
use crate::stepped::Stepped;

/// What a library's clock channels answer to a caller that never waits on them.
macro_rules! answers {
    ($library:ident) => {{
        use $library::{after, at, never, tick};
        let start = Instant::now();
        let (once, ticks, far) = (after(MOMENT), tick(MOMENT), after(DEADLINE));
        let hourly = tick(Duration::from_secs(3600));
        thread::sleep(MOMENT * 3);
        (
            [&once, &ticks, &far, &hourly, &after(Duration::MAX), &never()]
                .map(|it| (it.len(), it.is_full(), it.capacity(), it.try_recv().map(drop))),
            (once.len(), once.try_recv(), once.clone().recv_timeout(Duration::ZERO)),
            (at(start).try_recv() == Ok(start), tick(Duration::ZERO).try_iter().take(9).count()),
            (never::<u8>().same_channel(&never()), once.same_channel(&once.clone())),
            at(start).same_channel(&at(start)),
        )
    }};
}

on_every_host! {
    fn a_receive_reads_the_clock_as_crossbeams_does() {
        assert_eq!(answers!(channel), answers!(crossbeam_channel));
    }
}

#[test]
fn the_clock_sends_no_earlier_than_asked() {
    with_deadline(|| {
        let start = Instant::now();
        let once = channel::after(MOMENT);
        assert!(once.recv().unwrap() >= start + MOMENT && start.elapsed() >= MOMENT);
        assert_eq!(once.try_recv(), Err(TryRecvError::Empty));
        assert!(channel::after(Duration::MAX).recv_timeout(MOMENT).is_err());

        let ticks: Vec<_> = channel::tick(MOMENT).iter().take(3).collect();
        assert!(ticks.windows(2).all(|pair| pair[1] >= pair[0] + MOMENT));
    });
}

#[test]
fn each_tick_goes_to_one_waiter_and_late_ones_do_not_pile_up() {
    const HOUR: Duration = Duration::from_secs(3600);
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).start_paused(true).build().unwrap();
        let test = runtime.spawn_fiber(|| {
            let (start, ticks) = (time::now(), channel::tick(HOUR));
            let waiters = [(); 3].map(|()| ticks.clone());
            let waiters = waiters.map(|it| task::spawn(async move { it.recv_async().await }));
            let mut received = waiters.map(|it| it.join().unwrap().unwrap() - start);
            received.sort();
            assert_eq!(received, [HOUR, HOUR * 2, HOUR * 3]);

            fiber::sleep(HOUR * 10);
            assert_eq!(Vec::from_iter(ticks.try_iter()), [start + HOUR * 4]);
            assert!(select!(recv(ticks) -> _ => false, default(HOUR / 2) => true));
        });
        test.join().unwrap();
    });
}

#[test]
fn the_timer_outlives_the_waiter_that_set_it() {
    for dropped in [false, true] {
        let timer = channel::after(MOMENT * 20);
        let mut first = Stepped::new(timer.recv_async());
        // A machine that stalls for long enough makes the first poll the one that receives.
        let received_at_once = first.poll().is_some();
        let _kept = (!dropped).then_some(first);
        assert!(received_at_once || timer.recv_timeout(DEADLINE).is_ok());
    }
}
