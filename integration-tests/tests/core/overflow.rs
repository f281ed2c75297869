//! Running out of stack aborts with a message, and the default size is enough.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::thread;

use fiber_bridge::{BlockingGet, Runtime, fiber};
use integration_tests::probe::{runtime, until_waiting};
use integration_tests::{in_child, kernel, on_every_host, with_deadline};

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
        // SAFETY: all zeroes is a valid `sigaction`, and the handler only writes.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (own as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
        }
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
fn a_plain_guard_page_catches_it_too() {
    let output = in_child(|| {
        kernel::refuse_guard_regions();
        overflow(one_huge_frame);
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
