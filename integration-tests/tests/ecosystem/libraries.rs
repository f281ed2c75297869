//! Libraries that keep state for each thread, or that look at its stack.

use std::ffi::{CString, c_int};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;
use std::{fs, mem, thread};

use fiber_bridge::fiber;
use fiber_bridge::sync::Barrier;
use integration_tests::with_deadline;

use crate::one_worker;

const CROWD: usize = 16;

/// Runs a case in a crowd of threads and then of fibers. Each has a number, and can wait for the others.
fn on_threads_and_fibers(case: impl Fn(usize, &dyn Fn()) + Copy + Send + 'static) {
    with_deadline(move || {
        let (all, runtime) = (Arc::new(Barrier::new(CROWD)), one_worker());
        let members = || (0..CROWD).map(|own| (own, all.clone()));
        let members = || members().map(|(own, all)| move || case(own, &|| _ = all.wait()));
        let threads: Vec<_> = members().map(thread::spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let fibers: Vec<_> = members().map(|member| runtime.spawn_fiber(member)).collect();
        fibers.into_iter().for_each(|fiber| fiber.join().unwrap());
    });
}

#[test]
fn a_scoped_thread_local_stays_its_own() {
    scoped_tls::scoped_thread_local!(static NUMBER: usize);
    on_threads_and_fibers(|own, wait| {
        NUMBER.set(&own, || (wait(), NUMBER.with(|number| assert_eq!(*number, own)), wait()));
        assert!(!NUMBER.is_set());
    });
}

#[test]
fn stacker_measures_and_grows_the_stack_and_waits_work_there() {
    fn descend(depth: usize, wait: &dyn Fn()) -> usize {
        stacker::maybe_grow(64 << 10, 1 << 20, || {
            let frame = black_box([1_u8; 4096]);
            let below =
                depth.checked_sub(1).map_or_else(|| (wait(), 0).1, |depth| descend(depth, wait));
            below + usize::from(black_box(&frame)[0])
        })
    }
    on_threads_and_fibers(|_, wait| {
        let left = stacker::remaining_stack().unwrap();
        assert!((1900 << 10..2100 << 10).contains(&left), "{left} bytes are left");
        assert_eq!(descend(1000, wait), 1001);
        fiber::yield_now();
    });
}

#[test]
fn a_cxx_exception_that_is_being_handled_stays_its_own() {
    type Rethrow = extern "C" fn(c_int, extern "C" fn(&&dyn Fn()), &&dyn Fn()) -> c_int;
    extern "C" fn call(wait: &&dyn Fn()) {
        wait();
    }
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["rethrow.cc", "rethrow.so"].map(|name| folder.path().join(name));
    let code = r#"extern "C" int rethrow(int own, void (*wait)(void *), void *with) {
        try {
            try { throw own; } catch (int) { wait(with); throw; }
        } catch (int caught) { return caught; }
    }"#;
    fs::write(&source, code).unwrap();
    let mut compiler = Command::new("c++");
    assert!(
        compiler
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    let path = CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: the library is the one above, and its function has this signature.
    let rethrow = unsafe {
        let found = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"rethrow".as_ptr());
        mem::transmute::<*mut libc::c_void, Option<Rethrow>>(found).unwrap()
    };
    on_threads_and_fibers(move |own, wait| {
        assert_eq!(rethrow(own as _, call, &wait), own as c_int)
    });
}

#[test]
fn an_opentelemetry_context_stays_its_own() {
    on_threads_and_fibers(|own, wait| {
        let _attached = opentelemetry::Context::current_with_value(own).attach();
        wait();
        assert_eq!(opentelemetry::Context::current().get(), Some(&own));
        wait();
    });
}
