//! Which runtime a piece of code belongs to.

use std::thread;
use std::time::Duration;

use fiber_bridge::{BlockingGet, Handle, Runtime, fiber, task};
use integration_tests::{passes_in_child, process, with_deadline};

fn named(name: &str) -> Runtime {
    Runtime::builder().name(name).workers(2).build().unwrap()
}

fn current_name() -> String {
    Handle::current().name().to_owned()
}

fn where_spawns_go() -> String {
    fiber::spawn(current_name).join().unwrap()
}

#[test]
fn a_job_belongs_to_the_runtime_that_runs_it() {
    with_deadline(|| {
        let runtime = named("own");
        assert!(Handle::try_current().is_none());
        assert_eq!(runtime.spawn_fiber(where_spawns_go).join().unwrap(), "own");
        assert_eq!(runtime.spawn(async { where_spawns_go() }).join().unwrap(), "own");
        assert_eq!(runtime.spawn_blocking(where_spawns_go).join().unwrap(), "own");
        assert_eq!(runtime.block_on(async { where_spawns_go() }), "own");
        assert_eq!(runtime.block_on(fiber::run(where_spawns_go)), "own");
        assert!(Handle::try_current().is_none());
    });
}

#[test]
fn entering_a_runtime_affects_one_job_alone() {
    with_deadline(|| {
        let (first, second) = (Runtime::builder().name("first").workers(1), named("second"));
        let (first, second) = (first.build().unwrap(), second.handle().clone());
        let job = first.spawn_fiber(move || {
            let neighbour = fiber::spawn(where_spawns_go);
            let inside = second.enter(|| (neighbour.join().unwrap(), where_spawns_go()));
            [inside.0, inside.1, where_spawns_go()]
        });
        assert_eq!(job.join().unwrap(), ["first", "second", "first"]);
    });
}

#[test]
fn jobs_of_two_runtimes_wait_for_each_other() {
    fn bounce(hops: u32, there: Handle) -> u32 {
        let here = Handle::current();
        assert_ne!(here.name(), there.name());
        hops.checked_sub(1)
            .map_or(0, |hops| 1 + there.spawn_fiber(move || bounce(hops, here)).join().unwrap())
    }
    with_deadline(|| {
        let (first, second) = (named("first"), named("second"));
        let there = second.handle().clone();
        assert_eq!(first.spawn_fiber(|| bounce(100, there)).join().unwrap(), 100);
    });
}

#[test]
fn the_default_runtime_starts_once_and_only_when_needed() {
    passes_in_child(|| {
        let before = process::threads();
        assert_eq!(async { 7 }.blocking_get(), 7);
        drop(fiber::run(|| 7));
        assert_eq!(process::threads(), before);

        let racers = [(); 8].map(|()| thread::spawn(|| task::spawn(async {}).join().unwrap()));
        racers.into_iter().for_each(|racer| racer.join().unwrap());
        assert_eq!(Handle::current().metrics().spawned, 8);
    });
}

#[test]
fn set_default_holds_until_that_runtime_shuts_down() {
    passes_in_child(|| {
        let runtime = named("chosen");
        runtime.set_default();
        assert_eq!(thread::spawn(where_spawns_go).join().unwrap(), "chosen");
        assert!(Handle::try_current().is_none());
        drop(runtime);
        assert_eq!(where_spawns_go(), "fiber");
        fiber::sleep(Duration::from_millis(1));
    });
}
