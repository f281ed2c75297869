//! Bad settings and exhausted limits give an error that names the cause, and nothing is lost.

use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use fiber_bridge::runtime::Builder;
use fiber_bridge::{BlockingGet, JoinHandle, Promise, Runtime, fiber, task, time};
use integration_tests::probe::{
    Count, hold_forever, message, on_drop, on_kernel_threads, runtime, until_waiting, wait_forever,
};
use integration_tests::{eventually, kernel, passes_in_child, process, with_deadline};

const MOMENT: Duration = Duration::from_millis(1);
/// What the tests leave of `vm.max_map_count`, so that they reach it soon.
const MAPPINGS: usize = 6000;

/// A fiber that holds a stack until the promise is set.
fn holder(runtime: &Runtime) -> (Promise<u32>, JoinHandle<u32>) {
    let (promise, future) = Promise::pair();
    (promise, runtime.spawn_fiber(|| future.blocking_get().unwrap()))
}

#[test]
fn a_bad_runtime_setting_is_named() {
    let cases = [
        (Builder::new().workers(0), "workers"),
        (Builder::new().workers(usize::MAX), "workers"),
        (Builder::new().stack_size(0), "stack_size"),
        (Builder::new().stack_size(usize::MAX), "stack_size"),
        (Builder::new().cpus([]), "cpus"),
        (Builder::new().cpus([1000]), "cpus"),
        (Builder::new().cpus(0..), "cpus"),
        (Builder::new().prewarm(usize::MAX), "prewarm"),
        (Builder::new().max_fibers(2).prewarm(3), "prewarm"),
        (Builder::new().max_fibers(0), "max_fibers"),
        (Builder::new().max_blocking_threads(0), "max_blocking_threads"),
        (Builder::new().stall_threshold(Duration::ZERO), "stall_threshold"),
        (Builder::new().name("a\0b"), "name"),
    ];
    for (builder, setting) in cases {
        let error = builder.build().unwrap_err();
        let kind = match cfg!(fiber_bridge_portable) && setting == "cpus" {
            true => ErrorKind::Unsupported,
            false => ErrorKind::InvalidInput,
        };
        assert!(error.kind() == kind && error.to_string().starts_with(setting), "{error}");
    }
}

#[test]
fn a_bad_fiber_setting_is_named() {
    let (runtime, new) = (runtime(2), fiber::Builder::new);
    let cases = [
        (new().worker(2), "worker"),
        (new().stack_size(1), "stack_size"),
        (new().stack_size(usize::MAX), "stack_size"),
    ];
    for (builder, setting) in cases {
        let error = builder.spawn_on(runtime.handle(), || ()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().starts_with(setting),
            "{error}"
        );
    }
}

/// What is true of a runtime that can give no job another stack.
fn refuses_naming(runtime: &Runtime, limit: &str) {
    let drops = Count::new();
    let token = drops.token();
    let error = runtime.spawn_fiber(|| drop(token)).join().unwrap_err();
    assert!(error.is_refused() && error.to_string().contains(limit), "{error}");
    assert_eq!(drops.get(), 1);

    let waits: [fn(); 2] = [|| fiber::sleep(Duration::MAX), || fiber::unblock(|| ())];
    for wait in waits {
        let blocked = runtime.spawn(async move { wait() });
        assert!(message(blocked.join().unwrap_err().into_panic()).contains(limit));
    }
    let flushed = Count::new();
    let flusher = || {
        let flushed = flushed.clone();
        on_drop(move || {
            fiber::sleep(MOMENT);
            fiber::unblock(|| ());
            fiber::shield(|| fiber::timeout(MOMENT, wait_forever)).unwrap_err();
            flushed.bump();
        })
    };
    let [refused, blocked, cancelled] = [(); 3].map(|()| hold_forever(flusher()));
    assert!(runtime.spawn_fiber(|| drop(refused)).join().unwrap_err().is_refused());
    let blocked = runtime.spawn(async { blocked.blocking_get() });
    assert!(message(blocked.join().unwrap_err().into_panic()).contains(limit));
    let cancelled = runtime.spawn(cancelled);
    cancelled.cancel();
    assert!(cancelled.join().unwrap_err().is_cancelled());
    assert_eq!(flushed.get(), 3);

    let spared = runtime.spawn(async {
        fiber::shield(|| fiber::sleep(MOMENT));
        fiber::no_unwind(|| fiber::sleep(MOMENT));
        time::sleep(MOMENT).await;
        (0..1000).map(|n| fiber::block_on(async { n })).sum::<u32>()
    });
    assert_eq!(spared.join().unwrap(), 499_500);
}

/// Parks fibers until one is refused, and then sees that the others and later ones are unharmed.
fn exhaust_stacks(runtime: &Runtime, limit: &str) -> usize {
    let mut holders = Vec::new();
    loop {
        let ((promise, future), (started, has_started)) = (Promise::pair(), Promise::pair());
        let job = runtime.spawn_fiber(|| {
            started.set_value(());
            future.blocking_get().unwrap()
        });
        if has_started.blocking_get().is_err() {
            assert!(job.join().unwrap_err().is_refused());
            break;
        }
        holders.push((promise, job));
    }
    refuses_naming(runtime, limit);

    let count = holders.len();
    for ((promise, job), n) in holders.into_iter().zip(0..) {
        promise.set_value(n);
        assert_eq!(job.join().unwrap(), n);
    }
    runtime.spawn_fiber(|| fiber::sleep(MOMENT)).join().unwrap();
    count
}

#[test]
fn max_fibers() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(3).max_fibers(10).build().unwrap();
        assert_eq!([(); 3].map(|()| exhaust_stacks(&runtime, "max_fibers")), [10; 3]);
    });
}

#[test]
fn a_fiber_gives_its_place_back_however_it_ends() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(2).max_fibers(1).build().unwrap();
        for _ in 0..20 {
            let (_promise, cancelled) = holder(&runtime);
            until_waiting(runtime.handle(), &cancelled);
            cancelled.cancel();
            assert!(cancelled.join().unwrap_err().is_cancelled());
            let panicked = runtime.spawn_fiber(|| crate::panics::fail("end"));
            assert!(panicked.join().is_err_and(|error| error.is_panic()));
            runtime.spawn(async { fiber::sleep(MOMENT) }).join().unwrap();
        }
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user ignores limits on memory")]
fn address_space() {
    passes_in_child(|| {
        // As on threads, the first few would otherwise get an arena of 64 MiB each.
        #[cfg(target_env = "gnu")]
        // SAFETY: `mallopt` has no preconditions.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
        let runtime = runtime(1);
        runtime.spawn_fiber(|| fiber::unblock(|| ())).join().unwrap();
        process::set_limit(libc::RLIMIT_AS, process::address_space() + (400 << 20));
        let count = exhaust_stacks(&runtime, "ulimit -v");
        assert!((10..200).contains(&count), "{count} stacks");
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user ignores limits on memory")]
fn idle_stacks_of_other_sizes_make_room() {
    passes_in_child(|| {
        let (runtime, before) = (runtime(1), process::address_space());
        process::set_limit(libc::RLIMIT_AS, before + (1 << 30));
        for mebibytes in 32..72 {
            let sized = fiber::Builder::new().stack_size(mebibytes << 20);
            sized.spawn_on(runtime.handle(), fiber::yield_now).unwrap().join().unwrap();
        }
        eventually("the room came back", || Vec::<u8>::new().try_reserve(400 << 20).is_ok());
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
fn the_first_fiber_of_a_runtime_that_has_started_needs_no_thread_for_its_identity() {
    passes_in_child(|| {
        let runtime = runtime(1);
        kernel::refuse_threads();
        let ending = runtime.spawn_fiber(|| fiber::sleep(MOMENT)).join();
        assert_eq!(ending.is_err_and(|error| error.is_refused()), on_kernel_threads());
    });
}

#[test]
fn a_low_limit_on_the_main_threads_stack_stops_no_fiber() {
    passes_in_child(|| {
        let limit = libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 };
        // SAFETY: `limit` is valid for reading.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_STACK, &limit) }, 0);
        let size = || fiber::stack_use().unwrap().size;
        assert_eq!(runtime(1).spawn_fiber(size).join().unwrap(), 2 << 20);
    });
}

#[test]
fn a_panic_hook_can_wait_for_the_first_fiber_and_stays_the_hook() {
    let stderr = passes_in_child(|| {
        std::panic::set_hook(Box::new(|_| {
            eprintln!("hook {}", fiber::spawn(|| 7).join().unwrap())
        }));
        (0..2).for_each(|_| drop(std::panic::catch_unwind(|| panic!()).unwrap_err()));
    });
    assert_eq!(stderr.matches("hook 7").count(), 2, "{stderr}");
}

#[test]
fn descriptors() {
    passes_in_child(|| {
        let running = runtime(2);
        let (promise, job) = holder(&running);
        until_waiting(running.handle(), &job);
        let carriers = || usize::from(on_kernel_threads()) * running.handle().metrics().stacks;
        let held = || (process::threads().wrapping_sub(carriers()), process::descriptors());
        let before = held();
        process::set_limit(libc::RLIMIT_NOFILE, 64);
        let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

        let error = task::spawn(async {}).join().unwrap_err();
        assert!(error.is_refused() && error.to_string().contains("os error 24"), "{error}");
        let naps: Vec<_> = (0..100).map(|_| running.spawn_fiber(|| fiber::sleep(MOMENT))).collect();
        naps.into_iter().for_each(|nap| nap.join().unwrap());
        // Each try gets one descriptor further.
        while let Err(error) = Runtime::builder().workers(2).build() {
            assert!(error.to_string().contains("os error 24"), "{error}");
            files.pop().unwrap();
        }
        drop(files);
        promise.set_value(7);
        assert_eq!(job.join().unwrap(), 7);
        eventually("all was given back", || held().0 <= before.0 && held().1 == before.1);
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
fn threads() {
    passes_in_child(|| {
        let running = runtime(1);
        running.spawn_fiber(|| ()).join().unwrap();
        kernel::refuse_threads();

        let error = Runtime::new().unwrap_err();
        assert!(error.to_string().contains("thread"), "{error}");
        let error = running.spawn_blocking(|| ()).join().unwrap_err();
        assert!(error.is_refused() && error.to_string().contains("blocking pool"), "{error}");
        assert_eq!(running.spawn_fiber(|| fiber::unblock(|| 7)).join().unwrap(), 7);
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
#[cfg_attr(fiber_bridge_portable, ignore = "only Linux limits the number of mappings")]
fn mappings_on_a_kernel_without_guard_regions() {
    passes_in_child(|| {
        kernel::refuse_guard_regions();
        kernel::leave_mappings(MAPPINGS);
        let runtime = Runtime::builder().workers(1).stack_size(64 << 10).build().unwrap();
        let count = exhaust_stacks(&runtime, "vm.max_map_count");
        let each = if on_kernel_threads() { 4 } else { 2 };
        assert!((MAPPINGS / 2..MAPPINGS).contains(&(count * each)), "{count} stacks");
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
#[cfg_attr(fiber_bridge_portable, ignore = "only Linux limits the number of mappings")]
fn unguarded_stacks_pass_that_limit() {
    passes_in_child(|| {
        kernel::refuse_guard_regions();
        kernel::leave_mappings(MAPPINGS);
        // SAFETY: these fibers use a few KiB of stack.
        let builder = unsafe { Runtime::builder().stack_size(64 << 10).allow_unguarded_stacks() };
        let runtime = builder.max_fibers(MAPPINGS).build().unwrap();
        match on_kernel_threads() {
            true => assert!(
                exhaust_stacks(&runtime, "vm.max_map_count") < MAPPINGS,
                "threads keep guards"
            ),
            false => assert_eq!(exhaust_stacks(&runtime, "max_fibers"), MAPPINGS),
        }
    });
}

#[test]
fn a_detached_fiber_that_is_refused_is_logged_and_counted() {
    let stderr = passes_in_child(|| {
        let runtime = Runtime::builder().workers(1).max_fibers(1).build().unwrap();
        let (_promise, job) = holder(&runtime);
        until_waiting(runtime.handle(), &job);
        assert!(runtime.spawn_fiber(|| ()).join().unwrap_err().is_refused());
        (0..150).for_each(|_| drop(runtime.spawn_fiber(|| ())));
        eventually("they were counted", || runtime.handle().metrics().lost == 150);
    });
    assert_eq!(stderr.matches("max_fibers limit of 1. It never ran").count(), 3, "{stderr}");
}
