//! A forked child leaves its parent's reactors and jobs alone, and can have its own.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream as StdStream;
use std::time::Duration;

use fiber_bridge::net::UnixStream;
use fiber_bridge::{JoinHandle, Runtime, fiber, task, time};
use integration_tests::probe::runtime;
use integration_tests::{DEADLINE, passes_in_child};

const MOMENT: Duration = Duration::from_millis(2);

/// Forks, through libc or behind its back. In the parent, it returns the child's exit code.
fn fork(raw: bool) -> Option<i32> {
    let mut status = -1;
    // SAFETY: no other thread is in libc meanwhile, but for the runtimes', which are at rest.
    unsafe {
        let flags = libc::c_long::from(libc::SIGCHLD);
        match if raw {
            libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) as _
        } else {
            libc::fork()
        } {
            0 => return (libc::alarm(DEADLINE.as_secs() as u32 / 2), None).1,
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert!(libc::WIFEXITED(status), "the child ended with status {status}");
    Some(libc::WEXITSTATUS(status))
}

fn exit(code: i32) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(code) }
}

/// A socket that is registered with a reactor, and its peer.
fn registered() -> (UnixStream, UnixStream) {
    let (mut near, far) = UnixStream::pair().unwrap();
    near.set_read_timeout(Some(MOMENT)).unwrap();
    near.read(&mut [0]).unwrap_err();
    near.set_read_timeout(None).unwrap();
    (near, far)
}

/// Has a fiber send a byte some time after the read has begun.
fn hears(near: &mut UnixStream, far: &UnixStream) -> bool {
    let mut far = far.try_clone().unwrap();
    fiber::spawn(move || (fiber::sleep(5 * MOMENT), far.write_all(&[7])));
    let mut byte = [0];
    near.read_exact(&mut byte).is_ok() && byte == [7]
}

#[test]
fn a_child_that_drops_a_socket_and_a_runtime_does_not_deafen_its_parent() {
    passes_in_child(|| {
        // Only a kernel that wipes a page for us tells of a fork that libc does not know about.
        let sees_raw_forks = cfg!(not(any(under_qemu, fiber_bridge_portable)));
        for raw in [false, sees_raw_forks] {
            let runtime = runtime(1);
            let (mut near, far) = runtime.handle().enter(registered);
            if fork(raw).is_none() {
                drop((near, far, runtime));
                exit(0);
            }
            assert!(hears(&mut near, &far));
        }
    });
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user crashes when a forked child starts a thread")]
fn a_child_waits_on_what_it_has_inherited_through_a_runtime_of_its_own() {
    passes_in_child(|| {
        let (parents, (mut near, far)) = (runtime(1), registered());
        std::thread::sleep(50 * MOMENT);
        let code = fork(false).unwrap_or_else(|| {
            let refusals = [parents.spawn(async {}), parents.spawn_blocking(|| ())];
            let names_fork =
                |job: JoinHandle<()>| job.join().unwrap_err().to_string().contains("forked");
            exit(
                i32::from(hears(&mut near, &far)) + i32::from(refusals.into_iter().all(names_fork)),
            )
        });
        assert_eq!(code, 2);
        assert!(hears(&mut near, &far));
    });
}

type Job = Box<dyn FnOnce() + Send>;

/// Has a job queue another that would write a byte, and fork. The child waits, writes and returns.
fn bytes_after_forking_in(spawn: fn(&Runtime, Job) -> JoinHandle<()>) -> String {
    let runtime = Runtime::builder().workers(1).max_blocking_threads(1).build().unwrap();
    let (mut reader, writer) = StdStream::pair().unwrap();
    let job = spawn(
        &runtime,
        Box::new(move || {
            let [for_fiber, for_pool] = [(); 2].map(|()| writer.try_clone().unwrap());
            fiber::spawn(move || (&for_fiber).write_all(b"j"));
            task::spawn_blocking(move || (&for_pool).write_all(b"j"));
            match fork(false) {
                None => (&writer).write_all((fiber::sleep(MOMENT), b"c").1).unwrap(),
                Some(code) => assert_eq!(code, 0),
            }
        }),
    );
    job.join().unwrap();
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes.sort_unstable();
    String::from_utf8(bytes).unwrap()
}

#[test]
#[cfg_attr(under_qemu, ignore = "qemu-user crashes when a forked child starts a thread")]
fn a_child_of_a_job_goes_on_with_that_job_alone() {
    passes_in_child(|| {
        assert_eq!(bytes_after_forking_in(|runtime, job| runtime.spawn_fiber(job)), "cjj");
        assert_eq!(bytes_after_forking_in(|runtime, job| runtime.spawn_blocking(job)), "cjj");
        let in_task = |runtime: &Runtime, job: Job| {
            runtime.spawn(async { (job(), time::sleep(MOMENT).await).0 })
        };
        assert_eq!(bytes_after_forking_in(in_task), "cjj");
    });
}
