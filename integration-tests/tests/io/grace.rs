//! What writes and file operations may still do after a cancel, a timeout or a shutdown.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled, Elapsed};
use fiber_bridge::fs::{self, File};
use fiber_bridge::io::{Async, SyncIo};
use fiber_bridge::net::UnixStream;
use fiber_bridge::{task, test, time};
use integration_tests::probe::{Count, hold_forever, on_drop, until_waiting, wait_forever};
use integration_tests::{on_every_host, with_deadline};
use tempfile::tempdir;

use crate::fixture::{fill, pattern, runtime, tcp_pair, waiting};

const MOMENT: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Something with bytes to flush and a file to remove, and the check that both were done.
fn chores() -> (impl Send + 'static, impl FnOnce()) {
    let dir = tempdir().unwrap();
    let (log, lock) = (dir.path().join("log"), dir.path().join("lock"));
    std::fs::write(&lock, "").unwrap();
    let ((tcp, from_tcp), (unix, from_unix)) = (tcp_pair(), UnixStream::pair().unwrap());
    let (from_pipe, pipe) = io::pipe().unwrap();
    let sinks: [Box<dyn Write + Send>; 4] = [
        Box::new(File::create(&log).unwrap()),
        Box::new(tcp),
        Box::new(SyncIo::new(unix)),
        Box::new(Async::new(pipe).unwrap()),
    ];
    let mut sinks = sinks.map(BufWriter::new);
    sinks.iter_mut().for_each(|sink| sink.write_all(b"goodbye").unwrap());
    let check = move || {
        let sources: [Box<dyn Read>; 4] = [
            Box::new(File::open(log).unwrap()),
            Box::new(from_tcp),
            Box::new(from_unix),
            Box::new(from_pipe),
        ];
        assert_eq!(sources.map(|source| io::read_to_string(source).unwrap()), ["goodbye"; 4]);
        assert!(!dir.path().join("lock").exists());
    };
    ((sinks, on_drop(move || fs::remove_file(lock).unwrap())), check)
}

fn hold<T>(value: T) {
    let _held = value;
    wait_forever();
}

on_every_host! {
    fn destructors_finish_after_a_cancel() {
        let (held, check) = chores();
        let job = waiting(move || hold(held));
        job.cancel();
        assert!(job.join().unwrap_err().is_cancelled());
        check();

        let (held, check) = chores();
        let job = task::spawn(hold_forever(held));
        job.cancel();
        assert!(job.join().unwrap_err().is_cancelled());
        check();
    }

    fn destructors_finish_after_a_timeout() {
        let (held, check) = chores();
        assert_eq!(fiber::timeout(MOMENT, || hold(held)), Err(Elapsed));
        check();

        let (held, check) = chores();
        assert_eq!(fiber::block_on(time::timeout(MOMENT, async { hold(held) })), Err(Elapsed));
        check();
    }

    fn reads_go_on_failing_and_a_write_that_runs_fails_no_timeout() {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        assert_eq!(fiber::timeout(Duration::ZERO, || near.write(b"x").unwrap()), Ok(1));
        let read = || {
            assert!(Cancelled::matches(&far.read(&mut [0]).unwrap_err()));
            assert!(Cancelled::matches(&fs::read("/dev/null").unwrap_err()));
            assert!(Cancelled::matches(&File::open("/dev/zero").unwrap().read(&mut [0]).unwrap_err()));
        };
        assert_eq!(fiber::timeout(Duration::ZERO, read), Err(Elapsed));
    }
}

#[test]
fn destructors_finish_when_the_runtime_is_dropped() {
    with_deadline(|| {
        let (runtime, (held, check)) = (runtime(1), chores());
        let job = runtime.spawn_fiber(move || hold(held));
        until_waiting(runtime.handle(), &job);
        drop(runtime);
        assert!(job.join().unwrap_err().is_cancelled());
        check();
    });
}

/// A socket that takes nothing until its peer reads, and how much it holds.
fn full_socket() -> (UnixStream, UnixStream, usize) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    let held = fill(&near);
    near.set_nonblocking(false).unwrap();
    (near, far, held)
}

#[test]
fn a_flush_waits_for_a_peer_that_is_reading() {
    test::run_paused(|| {
        let (mut near, mut far, held) = full_socket();
        let reader = fiber::spawn(move || {
            fiber::sleep(SECOND / 2);
            far.read_to_end(&mut Vec::new()).unwrap()
        });
        fiber::timeout(Duration::ZERO, move || near.write_all(&pattern(1_000))).unwrap().unwrap();
        assert_eq!(reader.join().unwrap(), held + 1_000);
    });
}

#[test]
fn a_stalled_peer_gets_one_second_in_all() {
    test::run_paused(|| {
        let ((mut near, _far, _), start) = (full_socket(), time::now());
        let writes =
            || (0..3).for_each(|_| assert!(Cancelled::matches(&near.write(b"x").unwrap_err())));
        assert_eq!(fiber::timeout(Duration::ZERO, writes), Err(Elapsed));
        assert_eq!(time::now() - start, SECOND);
    });
}

#[test]
fn a_stalled_peer_does_not_cost_the_other_destructors_their_flush() {
    test::run_paused(|| {
        let ((stalled, _far, _), (held, check)) = (full_socket(), chores());
        let mut stalled = BufWriter::new(stalled);
        stalled.write_all(b"x").unwrap();
        assert_eq!(fiber::timeout(MOMENT, || hold((stalled, held))), Err(Elapsed));
        check();
    });
}

#[test]
fn the_descriptor_whose_write_was_interrupted_gets_no_grace() {
    test::run_paused(|| {
        let ((mut near, _far, _), start) = (full_socket(), time::now());
        let writes = move || {
            assert!(near.write(b"x").is_err() && near.write(b"x").is_err());
            // A file that is opened now may get the socket's number.
            drop(near);
            File::create(Path::new("/dev/null")).unwrap().write_all(b"x").unwrap();
        };
        assert_eq!(fiber::timeout(MOMENT, writes), Err(Elapsed));
        assert_eq!(time::now() - start, MOMENT);
    });
}

#[test]
fn a_loop_of_writes_ends_and_the_next_timeout_has_a_new_grace() {
    test::run_paused(|| {
        let mut sink = File::create("/dev/null").unwrap();
        for _ in 0..2 {
            let writes = Count::new();
            let write = || {
                while sink.write(b"x").is_ok() {
                    writes.bump();
                }
            };
            assert_eq!((fiber::timeout(Duration::ZERO, write), writes.get()), (Err(Elapsed), 400));
        }
    });
}

#[test]
fn a_timeout_inside_a_grace_keeps_its_own_deadline() {
    test::run_paused(|| {
        let ((mut near, _far, _), start) = (full_socket(), time::now());
        let inner = || fiber::timeout(MOMENT, || near.write(b"x").is_ok());
        assert_eq!(fiber::timeout(Duration::ZERO, inner), Ok(Err(Elapsed)));
        assert_eq!(time::now() - start, MOMENT);
    });
}
