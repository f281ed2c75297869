//! Priorities, processors, hooks for threads, and carriers that are made in advance.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fiber_bridge::fiber::Priority::{self, High, Low, Normal};
use fiber_bridge::sync::Latch;
use fiber_bridge::{JoinHandle, Runtime, fiber, task};
use integration_tests::probe::{Count, occupy, runtime};
use integration_tests::{DEADLINE, eventually, passes_in_child, with_deadline};

use crate::panics::fail;

/// The first turns of jobs that only yield, on one worker. Every second job is a task.
fn turns(priorities: &[Priority], count: usize) -> Vec<usize> {
    let (priorities, order) = (priorities.to_vec(), Arc::new(Mutex::new(Vec::new())));
    let noted = order.clone();
    let start = move |(index, priority)| {
        let order = noted.clone();
        let goes_on = move || {
            let mut order = order.lock().unwrap();
            order.push(index);
            order.len() < count
        };
        match index % 2 {
            0 => fiber::Builder::new().priority(priority).spawn(move || {
                while goes_on() {
                    fiber::yield_now()
                }
            }),
            _ => task::Builder::new().priority(priority).spawn(async move {
                while goes_on() {
                    task::yield_now().await
                }
            }),
        }
    };
    with_deadline(move || {
        // A paused runtime does not hand its worker over because the machine is slow.
        let runtime = Runtime::builder().start_paused(true).build().unwrap();
        let jobs = runtime.spawn_fiber(|| priorities.into_iter().enumerate().map(start).collect());
        let jobs: Vec<std::io::Result<JoinHandle<()>>> = jobs.join().unwrap();
        jobs.into_iter().for_each(|job| job.unwrap().join().unwrap());
    });
    order.lock().unwrap()[..count].to_vec()
}

/// How many turns each job got, in hundreds.
fn shares(priorities: &[Priority], hundreds: usize) -> Vec<usize> {
    let turns = turns(priorities, 100 * hundreds);
    (0..priorities.len())
        .map(|job| (turns.iter().filter(|&&turn| turn == job).count() + 50) / 100)
        .collect()
}

#[test]
fn each_priority_gets_its_share_and_none_starves() {
    assert_eq!(shares(&[Normal; 6], 6), [1; 6], "fibers and tasks are equal");
    assert_eq!(shares(&[Low, Normal, Normal, Normal], 13), [1, 4, 4, 4]);
    assert_eq!(shares(&[Low, Low, Low, Normal], 7), [1, 1, 1, 4]);
    assert_eq!(shares(&[Normal, High, High, High], 13), [1, 4, 4, 4]);
    assert_eq!(shares(&[Low, Normal, High], 25), [1, 4, 20]);
    assert_eq!(shares(&[Low, Low], 2), [1, 1]);
}

#[test]
fn a_high_priority_passes_a_long_line() {
    let priorities = [vec![Normal; 500], vec![High]].concat();
    assert_eq!(turns(&priorities, 10), [500, 500, 500, 500, 0, 500, 500, 500, 500, 1]);
}

fn allowed_cpus() -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into()
}

#[test]
#[cfg_attr(fiber_bridge_portable, ignore = "only Linux binds threads to processors")]
fn every_thread_that_runs_a_job_stays_on_the_given_processors() {
    with_deadline(|| {
        let before = allowed_cpus();
        let last = before.rsplit([',', '-']).next().unwrap().to_owned();
        let runtime = Runtime::builder().cpus([last.parse().unwrap()]).prewarm(4).build().unwrap();
        assert_eq!(runtime.handle().workers(), 1);
        let _held = occupy(&runtime, 0);
        let dedicated =
            fiber::Builder::new().kernel_thread().spawn_on(runtime.handle(), allowed_cpus);
        for job in [
            runtime.spawn_fiber(allowed_cpus),
            runtime.spawn_blocking(allowed_cpus),
            dedicated.unwrap(),
        ] {
            assert_eq!(job.join().unwrap(), last);
        }
        assert_eq!(allowed_cpus(), before);
    });
}

#[test]
fn hooks_run_on_workers_spares_and_the_pool_although_they_panic() {
    with_deadline(|| {
        let (started, stopped) = (Count::new(), Count::new());
        let hook = |count: Count| {
            move || {
                count.bump();
                fail("hook")
            }
        };
        let builder = Runtime::builder().workers(2).on_thread_start(hook(started.clone()));
        let runtime = builder.on_thread_stop(hook(stopped.clone())).build().unwrap();
        runtime.spawn_blocking(|| ()).join().unwrap();
        let held = occupy(&runtime, 0);
        started.reaches(4);
        drop(held);
        runtime.shutdown(DEADLINE);
        eventually("each had stopped", || stopped.get() == started.get());
    });
}

#[test]
fn carriers_that_are_made_in_advance_serve_a_burst_and_stay() {
    passes_in_child(|| {
        let runtime = Runtime::builder().workers(1).prewarm(300).build().unwrap();
        let stacks = || runtime.handle().metrics().stacks;
        let burst = |size| {
            let all = Arc::new(Latch::new(size));
            let member =
                |all: Arc<Latch>| runtime.spawn_fiber(move || (all.count_down(), all.wait()));
            let members: Vec<_> = vec![all; size].into_iter().map(member).collect();
            members.into_iter().for_each(|member| _ = member.join().unwrap());
            stacks()
        };
        assert_eq!([stacks(), burst(250)], [300; 2]);
        assert!(burst(500) >= 500);
        eventually("only the others were released", || stacks() == 300);
    });
}

#[test]
fn the_longest_time_in_a_queue_is_measured() {
    with_deadline(|| {
        const HELD: Duration = Duration::from_millis(50);
        let runtime = runtime(1);
        let longest = || runtime.handle().metrics().longest_queue_time;
        thread::sleep(2 * HELD);
        assert_eq!(longest(), Duration::ZERO);
        let compute = || {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(2) {}
        };
        eventually("a long line was seen", || {
            let line = runtime.spawn_fiber(move || {
                (0..100).map(|_| fiber::spawn(compute)).collect::<Vec<_>>().pop()
            });
            line.join().unwrap().unwrap().join().unwrap();
            longest() >= HELD
        });
    });
}
