//! What concerns the whole process works from a fiber, and beside suspended ones.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, mem, ptr};

use fiber_bridge::sync::Latch;
use fiber_bridge::{Runtime, fiber};
use integration_tests::probe::{Count, runtime};
use integration_tests::{eventually, passes_in_child, target};

/// Runs `test` in a fiber while others are suspended, and then `afterwards` in each of those.
fn beside_suspended<T: Send + Sync + 'static>(test: fn() -> T, afterwards: fn(&T)) {
    passes_in_child(|| {
        let (runtime, started, done) =
            (runtime(2), Count::new(), Arc::new((Latch::new(1), std::sync::OnceLock::new())));
        let suspend = |_| {
            let (started, done) = (started.clone(), done.clone());
            runtime.spawn_fiber(move || {
                started.bump();
                done.0.wait();
                afterwards(done.1.get().unwrap());
            })
        };
        let others: Vec<_> = (0..50).map(suspend).collect();
        started.reaches(50);
        done.1.get_or_init(|| runtime.spawn_fiber(test).join().unwrap());
        done.0.count_down();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_fiber_starts_programs_by_spawn_and_by_fork() {
    let test = || {
        let mut echo = Command::new("echo");
        assert_eq!(echo.arg("hello").output().unwrap().stdout, b"hello\n");
        // SAFETY: the closure does nothing. It only makes std use `fork`.
        assert_eq!(unsafe { echo.pre_exec(|| Ok(())) }.output().unwrap().stdout, b"hello\n");
    };
    beside_suspended(test, |()| ());
}

#[test]
fn a_fiber_changes_the_group_of_every_thread() {
    let test = || {
        let spinner = fiber::spawn(|| while !fiber::is_cancelled() {});
        // SAFETY: the calls have no preconditions.
        (0..100).for_each(|_| assert_eq!(unsafe { libc::setgid(libc::getgid()) }, 0));
        spinner.cancel();
    };
    beside_suspended(test, |()| ());
}

#[test]
fn a_signal_that_a_fiber_raises_is_handled_as_that_fiber() {
    thread_local!(static HANDLED: Cell<bool> = const { Cell::new(false) });
    extern "C" fn handle(_: c_int) {
        HANDLED.set(true);
    }
    let test = || {
        // SAFETY: the handler only sets a thread-local that needs no set-up.
        unsafe {
            libc::signal(libc::SIGUSR1, handle as *const () as usize);
            libc::raise(libc::SIGUSR1);
        }
        assert!(HANDLED.take());
    };
    beside_suspended(test, |()| assert!(!HANDLED.get()));
}

#[test]
#[cfg_attr(target_feature = "crt-static", ignore = "a static program cannot load libraries")]
fn a_library_that_is_loaded_later_has_thread_locals_in_every_fiber() {
    type Next = extern "C" fn() -> c_int;
    let load = || {
        let folder = tempfile::tempdir().unwrap();
        let [source, library] = ["late.c", "late.so"].map(|name| folder.path().join(name));
        let code = r#"static __thread int near __attribute__((tls_model("initial-exec"))) = 30;
            static __thread int far = 12;
            int next(void) { return near++ + far++; }"#;
        fs::write(&source, code).unwrap();
        let mut compiler = target::c_compiler();
        assert!(
            compiler
                .args(["-shared", "-fPIC", "-o"])
                .args([&library, &source])
                .status()
                .unwrap()
                .success()
        );
        let path = CString::new(library.as_os_str().as_bytes()).unwrap();
        // SAFETY: the library has no constructor, and its function has this signature.
        unsafe {
            let next = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"next".as_ptr());
            mem::transmute::<*mut libc::c_void, Option<Next>>(next).unwrap()
        }
    };
    beside_suspended(load, |next| assert_eq!([next(), next()], [42, 44]));
}

#[test]
fn a_backtrace_names_the_fibers_own_calls() {
    #[inline(never)]
    fn distinctive() -> String {
        fiber::yield_now();
        std::hint::black_box(Backtrace::force_capture().to_string())
    }
    beside_suspended(distinctive, |trace| assert!(trace.contains("distinctive"), "{trace}"));
}

#[test]
fn a_child_that_dies_with_its_parent_outlives_the_threads_that_retire() {
    fn start() -> std::process::Child {
        let dies_with_parent = || {
            // SAFETY: `prctl` is a system call, and takes no pointer here.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL, ptr::null::<()>()) };
            Ok(())
        };
        let mut sleeper = Command::new("sleep");
        // SAFETY: as above.
        unsafe { sleeper.arg("100").pre_exec(dies_with_parent) }.spawn().unwrap()
    }
    passes_in_child(|| {
        let runtime =
            Runtime::builder().workers(1).blocking_keep_alive(Duration::ZERO).build().unwrap();
        let displaced = |start: fn() -> Option<std::process::Child>| {
            let (handle, before) =
                (runtime.handle().clone(), runtime.handle().metrics().hand_overs);
            runtime.spawn_fiber(move || {
                eventually("it lost its worker", || handle.metrics().hand_overs > before);
                start()
            })
        };
        let children = [
            displaced(|| Some(start())).join().unwrap().unwrap(),
            runtime.spawn_blocking(start).join().unwrap(),
        ];
        // A spare that has no child retires meanwhile.
        displaced(|| None).join().unwrap();
        std::thread::sleep(Duration::from_secs(5));
        for mut child in children {
            assert_eq!(child.try_wait().unwrap(), None);
            child.kill().unwrap();
            child.wait().unwrap();
        }
    });
}
