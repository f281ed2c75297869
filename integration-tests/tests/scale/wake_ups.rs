//! A wake-up that races with the switch-out is neither lost nor early.

use std::sync::mpsc;
use std::{hint, thread};

use fiber_bridge::{BlockingGet, Promise, fiber};
use integration_tests::Host;
use integration_tests::probe::Count;

use crate::scale;

/// Waiters that share one setter, so that a loaded machine pays for a few context switches and not
/// for one each round.
const LANES: usize = 50;

fn race(rounds: usize) {
    let (sender, requests) =
        mpsc::channel::<(Promise<usize>, usize, fiber::Fiber, thread::Thread)>();
    let setter = thread::spawn(move || {
        for (promise, round, waiter, host) in requests {
            (0..round % 32).for_each(|_| hint::spin_loop());
            if round % 3 == 0 {
                waiter.unpark();
                host.unpark();
            }
            promise.set_value(round);
        }
    });
    let lane = move || {
        for round in 0..rounds / LANES {
            let ((promise, future), polls) = (Promise::pair(), Count::new());
            sender.send((promise, round, fiber::current(), thread::current())).unwrap();
            assert_eq!(polls.polls(future).blocking_get(), Ok(round));
            // The one to spare is for the last round's wake-up, which may come after its value.
            assert!(polls.get() <= 3, "{} polls", polls.get());
        }
    };
    let lanes: Vec<_> = (1..LANES).map(|_| fiber::spawn(lane.clone())).collect();
    lane();
    drop(lane);
    lanes.into_iter().for_each(|lane| lane.join().unwrap());
    setter.join().unwrap();
}

#[test]
fn set_value_races_the_switch_out_amid_stray_unparks() {
    for host in [Host::Fiber, Host::Task, Host::Tokio, Host::Thread] {
        host.run(|| race(scale()));
    }
}
