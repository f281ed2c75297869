//! Guarded fibers that are all parked at once, with no sysctl changed.

use std::{io, thread};

use fiber_bridge::{BlockingGet, JoinHandle, Promise, Runtime};
use integration_tests::probe::{Count, crowd, on_kernel_threads};
use integration_tests::{DEADLINE, eventually, kernel, passes_in_child, process, progresses_until};

use crate::scale;

const LINUX_DEFAULT_MAX_MAP_COUNT: usize = 65_530;

type Parked = (Promise<usize>, JoinHandle<usize>);

fn runtime() -> Runtime {
    Runtime::builder().workers(2).stack_size(256 << 10).build().unwrap()
}

/// Parks `count` fibers. Without guard regions, those beyond `vm.max_map_count` must be refused.
fn park(runtime: &Runtime, count: usize) -> Vec<Parked> {
    let settled = Count::new();
    let start = |_| {
        let ((promise, future), starting) = (Promise::pair(), settled.token());
        let job = runtime.spawn_fiber(|| {
            drop(starting);
            future.blocking_get().unwrap()
        });
        (promise, job)
    };
    let jobs: Vec<Parked> = (0..count).map(start).collect();
    settled.reaches(count);
    // A refused fiber drops its closure just before it ends.
    eventually("each was parked or refused", || {
        let metrics = runtime.handle().metrics();
        metrics.workers.iter().map(|worker| worker.suspended as u64).sum::<u64>() == metrics.live
    });
    let (refused, parked): (Vec<_>, _) = jobs.into_iter().partition(|(_, job)| job.is_finished());
    assert!(refused.is_empty() || !kernel::has_guard_regions(), "{} refused", refused.len());
    for (_, job) in refused {
        let error = job.join().unwrap_err();
        assert!(error.is_refused() && error.to_string().contains("vm.max_map_count"), "{error}");
    }
    parked
}

/// Ends them, and sees that each has its own value.
fn release(parked: Vec<Parked>) {
    let (promises, jobs): (Vec<_>, Vec<_>) = parked.into_iter().unzip();
    promises.into_iter().zip(0..).for_each(|(promise, n)| promise.set_value(n));
    jobs.into_iter().zip(0..).for_each(|(job, n)| assert_eq!(job.join().unwrap(), n));
}

#[track_caller]
fn the_process_can_still_map() {
    let limit = match kernel::has_guard_regions() {
        true => LINUX_DEFAULT_MAX_MAP_COUNT,
        false => kernel::max_map_count(),
    };
    assert!(process::mappings() < limit - 1000, "{} mappings", process::mappings());
    assert_eq!(thread::spawn(|| vec![7_u8; 8 << 20][0]).join().unwrap(), 7);
}

#[test]
fn ending_every_second_one_does_not_exhaust_mappings() {
    passes_in_child(|| {
        let (runtime, before) = (runtime(), process::mappings());
        let mut parked = park(&runtime, scale());
        the_process_can_still_map();

        let mut second = false;
        let every_second = |_: &mut Parked| {
            second = !second;
            second
        };
        release(parked.extract_if(.., every_second).collect());
        // The pool unmaps what it can afford to, and empties the rest.
        let (stacks, kept) = (|| runtime.handle().metrics().stacks, parked.len());
        progresses_until("the pool had been swept", stacks, |left| left < kept + 1000);
        the_process_can_still_map();

        release(parked);
        progresses_until("the stacks were released", stacks, |left| left < 1000);
        progresses_until("the mappings came back", process::mappings, |left| left < before + 2500);
    });
}

#[test]
fn the_process_forks_and_then_shuts_them_down() {
    passes_in_child(|| {
        let runtime = runtime();
        let parked = park(&runtime, crowd(100_000));
        let mut status = -1;
        // SAFETY: the child makes one call, which is async-signal-safe.
        unsafe {
            match libc::fork() {
                -1 => panic!("fork failed: {}", io::Error::last_os_error()),
                0 => libc::_exit(7),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 7);

        let report = runtime.shutdown(DEADLINE);
        assert_eq!((report.cancelled, report.remaining.len()), (parked.len(), 0));
    });
}

#[test]
fn without_guard_regions_the_rest_are_refused() {
    passes_in_child(|| {
        kernel::refuse_guard_regions();
        // A stack takes two mappings, and a thread four.
        let (left, tried, expected) = match on_kernel_threads() {
            true => (8000, 2000, 1300..1500),
            false => (LINUX_DEFAULT_MAX_MAP_COUNT - 1000, 40_000, 30_000..32_000),
        };
        kernel::leave_mappings(left.min(kernel::max_map_count() - 1000));
        let runtime = runtime();
        let parked = park(&runtime, tried);
        assert!(expected.contains(&parked.len()), "{} parked", parked.len());
        the_process_can_still_map();
        release(parked);
    });
}
