//! Running out of stack aborts with a message, and the default size is enough.

use std::backtrace::Backtrace;
use std::ffi::c_int;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::{mem, ptr, thread};

use fiber_bridge::{BlockingGet, Runtime, fiber, task};
use integration_tests::probe::{runtime, until_waiting};
use integration_tests::{in_child, kernel, on_every_host, passes_in_child, with_deadline};

/// Uses about `kib` KiB of stack.
fn descend(kib: usize) -> usize {
    let frame = [1_u8; 1024];
    let below = kib.checked_sub(1).map_or(0, black_box(descend));
    below + usize::from(black_box(&frame)[0])
}

fn endless() {
    descend(usize::MAX);
}

#[inline(never)]
fn one_huge_frame() {
    black_box(&mut [0_u8; 4 << 20]);
}

/// Overflows a fiber's stack, with stacks in use on both sides of it.
fn overflow(body: fn()) {
    let runtime = runtime(1);
    let spawn = |name, body: Box<dyn FnOnce() + Send>| {
        let builder = fiber::Builder::new().name(name).stack_size(64 << 10);
        builder.spawn_on(runtime.handle(), body).unwrap()
    };
    let neighbours = || {
        (0..80).for_each(|_| until_waiting(runtime.handle(), &spawn("idle", Box::new(fiber::park))))
    };
    let (go, gate) = fiber_bridge::Promise::pair();
    neighbours();
    let deep = spawn(
        "deep",
        Box::new(move || {
            gate.blocking_get().unwrap();
            body()
        }),
    );
    neighbours();
    go.set_value(());
    deep.join().unwrap();
}

#[track_caller]
fn aborts_saying(output: Output, words: &[&str]) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}: {stderr}", output.status);
    assert!(words.iter().all(|word| stderr.contains(word)), "{stderr}");
}

const DEEP_FIBER: &[&str] =
    &["stack overflow in fiber", "\"deep\"", file!(), "stack_size is 65536"];

#[test]
fn endless_recursion_names_the_fiber_and_its_stack_size() {
    aborts_saying(in_child(|| overflow(endless)), DEEP_FIBER);
}

#[test]
fn the_programs_own_handler_gets_other_faults_and_ours_stays() {
    extern "C" fn own(_signal: i32) {
        let text = b"own handler\n";
        // SAFETY: the pointer and length are those of `text`.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    }
    let output = in_child(|| {
        handle_faults(own, libc::SA_ONSTACK, libc::SIGUSR2);
        // SAFETY: the signal has a handler.
        runtime(1).spawn_fiber(|| unsafe { libc::raise(libc::SIGSEGV) }).join().unwrap();
        overflow(endless);
    });
    aborts_saying(output, &[DEEP_FIBER, &["own handler"]].concat());
}

#[test]
fn one_frame_of_many_pages_does_not_jump_the_guard() {
    aborts_saying(in_child(|| overflow(one_huge_frame)), DEEP_FIBER);
}

/// The switch is the deepest call at each level, so that is where the stack runs out.
#[test]
fn an_overflow_on_the_way_into_a_coroutine_is_the_resumers() {
    fn consume(items: &mut dyn Iterator<Item = ()>) {
        items.next();
        black_box(consume as fn(&mut dyn Iterator<Item = ()>))(items);
        black_box(());
    }
    let body = || {
        consume(&mut fiber::Coroutine::new(|yielder, ()| {
            loop {
                yielder.suspend(());
            }
        }));
    };
    aborts_saying(in_child(|| overflow(body)), DEEP_FIBER);
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
fn a_plain_guard_page_catches_it_too() {
    let output = in_child(|| {
        kernel::refuse_guard_regions();
        overflow(one_huge_frame);
    });
    aborts_saying(output, DEEP_FIBER);
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user has no seccomp")]
fn a_guard_region_that_is_only_pretended_is_not_trusted() {
    let output = in_child(|| {
        kernel::ignore_guard_regions();
        overflow(|| _ = descend(96));
    });
    aborts_saying(output, DEEP_FIBER);
}

#[test]
fn a_task_is_named() {
    let output = in_child(|| {
        let runtime = Runtime::builder().stack_size(128 << 10).build().unwrap();
        runtime.spawn(async { endless() }).join().unwrap();
    });
    aborts_saying(output, &["stack overflow in task", file!(), "stack_size is 131072"]);
}

#[test]
fn a_hosted_fiber_is_named() {
    let output = in_child(|| smol::block_on(fiber::run(endless)));
    aborts_saying(output, &["stack overflow in fiber", file!(), "stack_size"]);
}

#[test]
fn a_threads_overflow_is_still_reported_by_std() {
    let output = in_child(|| {
        fiber::spawn(|| ()).join().unwrap();
        thread::Builder::new().name("plain".into()).spawn(endless).unwrap().join().unwrap();
    });
    aborts_saying(output, &["thread 'plain'", "has overflowed its stack"]);
}

#[test]
fn a_fiber_can_use_the_stack_that_it_asks_for() {
    with_deadline(|| {
        for (bytes, kib) in [(16 << 10, 2), (100_001, 60), (6 << 20, 4000)] {
            let fiber = fiber::Builder::new().stack_size(bytes).spawn(move || {
                fiber::sleep(std::time::Duration::from_millis(1));
                descend(kib)
            });
            assert_eq!(fiber.unwrap().join().unwrap(), kib + 1);
        }
    });
}

on_every_host! {
    fn the_default_stack_is_enough_for_a_debug_build() {
        use std::hash::{BuildHasher, RandomState};

        let mut random = fastrand::Rng::with_seed(RandomState::new().hash_one(0));
        let nested = vec![vec![Some((random.f64(), "text")); 3]; 3];
        assert_eq!(format!("{nested:#.300?}").matches("text").count(), 9);
        assert!(Backtrace::force_capture().to_string().lines().count() > 1);
        assert_eq!(descend(600), 601);
    }
}

#[test]
fn spawning_a_large_future_takes_few_copies_of_it() {
    const SIZE: usize = 256 << 10;
    async fn large() {
        let buffer = [0_u8; SIZE];
        std::future::ready(()).await;
        black_box(&buffer);
    }
    passes_in_child(|| {
        let runtime = Arc::new(Runtime::builder().stack_size(4 * SIZE + SIZE / 2).build().unwrap());
        let spawns: [fn(&Runtime); 4] = [
            |_| task::spawn(large()).join().unwrap(),
            |runtime| runtime.spawn(large()).join().unwrap(),
            |runtime| runtime.handle().spawn(large()).join().unwrap(),
            |_| fiber::host(large()).blocking_get(),
        ];
        for spawn in spawns {
            let own = runtime.clone();
            runtime.spawn_fiber(move || spawn(&own)).join().unwrap();
        }
    });
}

/// Installs a handler for SIGSEGV.
fn handle_faults(handler: extern "C" fn(c_int), flags: c_int, masked: c_int) {
    // SAFETY: all zeroes is a valid `sigaction`, and the handlers make only signal-safe calls.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
        libc::sigaddset(&mut action.sa_mask, masked);
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    }
}

#[test]
fn the_programs_handler_keeps_its_stack_mask_and_flags() {
    static SEEN: AtomicU8 = AtomicU8::new(0);
    extern "C" fn look(_: c_int) {
        // SAFETY: both calls only fill in what they are given.
        let facts = unsafe {
            let (mut mask, mut stack): (_, libc::stack_t) = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
            libc::sigaltstack(ptr::null(), &mut stack);
            let is_masked = |signal| libc::sigismember(&mask, signal) == 1;
            [
                is_masked(libc::SIGUSR2),
                !is_masked(libc::SIGSEGV),
                stack.ss_flags & libc::SS_ONSTACK == 0,
            ]
        };
        SEEN.store(facts.into_iter().map(u8::from).sum(), SeqCst);
    }
    // SAFETY: the signal has a handler.
    let facts_that_hold = || (unsafe { libc::raise(libc::SIGSEGV) }, SEEN.swap(0, SeqCst)).1;
    passes_in_child(|| {
        handle_faults(look, libc::SA_NODEFER, libc::SIGUSR2);
        assert_eq!(facts_that_hold(), 3);
        assert_eq!(runtime(1).spawn_fiber(facts_that_hold).join().unwrap(), 3);
        assert_eq!(facts_that_hold(), 3);
    });
}

#[test]
fn a_crash_reporter_that_resets_itself_runs_once() {
    extern "C" fn report(_: c_int) {
        // SAFETY: the pointer and length are those of the text.
        unsafe { libc::write(libc::STDERR_FILENO, c"crash\n".as_ptr().cast(), 6) };
    }
    let output = in_child(|| {
        handle_faults(report, libc::SA_RESETHAND, libc::SIGUSR2);
        // SAFETY: the page is new, and the read ends the process.
        let fault = || unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0)
                .cast::<u8>()
                .read_volatile()
        };
        runtime(1).spawn_fiber(fault).join().unwrap();
    });
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = stderr.lines().filter(|line| !line.starts_with("qemu: ")).collect();
    assert_eq!((output.status.signal(), &*lines), (Some(libc::SIGSEGV), &["crash"][..]));
}

#[test]
fn a_bus_error_is_the_programs() {
    let output = in_child(|| {
        // SAFETY: the calls have no preconditions.
        unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
        // SAFETY: as above.
        runtime(1).spawn_fiber(|| unsafe { libc::raise(libc::SIGBUS) }).join().unwrap();
    });
    assert_eq!(output.status.signal(), Some(libc::SIGBUS));
}

#[test]
fn an_overflow_in_the_programs_own_generator_is_still_its_error() {
    passes_in_child(|| {
        runtime(1).spawn_fiber(|| ()).join().unwrap();
        let overflow = || generator::Gn::<()>::new_scoped(|_| endless()).next();
        (0..2).for_each(|_| assert!(std::panic::catch_unwind(overflow).is_err()));
    });
}
