//! How a cancellation and a timeout reach waits for pipes, children and events.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::{Command, Stdio};
use std::time::Duration;

use fiber_bridge::{Runtime, fiber};
use fiber_bridge_hook::BuilderExt;
use integration_tests::probe::on_drop;
use integration_tests::with_deadline;
use libc::ECANCELED;

use crate::fixture::*;

const BRIEF: Duration = Duration::from_millis(5);

#[test]
fn each_wait_fails_and_a_timeout_says_so() {
    let waits: [fn(&io::PipeReader) -> Option<i32>; 5] = [
        |quiet| read_byte(quiet).err(),
        |quiet| poll(&[quiet.as_raw_fd()]).err(),
        |quiet| epoll(&[quiet.as_raw_fd()]).err(),
        |_| {
            // SAFETY: the descriptor is new.
            let mut event = unsafe { File::from_raw_fd(libc::eventfd(0, libc::EFD_CLOEXEC)) };
            errno(event.read(&mut [0; 8])).err()
        },
        |quiet| {
            let mut child = Command::new("cat").stdin(quiet.try_clone().unwrap()).spawn().unwrap();
            let error = errno(child.wait()).err();
            child.kill().and_then(|()| fiber::shield(|| child.wait())).unwrap();
            error
        },
    ];
    for wait in waits {
        in_fiber(move || {
            let ((quiet, _open), mut seen) = (io::pipe().unwrap(), None);
            let timed = fiber::timeout(BRIEF, || hooked(|| seen = wait(&quiet)));
            let waiter = blocked_in(move || wait(&quiet));
            waiter.cancel();
            assert_eq!((timed, seen), (Err(fiber::Elapsed), Some(ECANCELED)));
            assert_eq!(waiter.join().unwrap(), Some(ECANCELED));
        });
    }
}

#[test]
fn a_write_to_a_pipe_reports_what_it_has_written() {
    in_fiber(|| {
        let (mut reader, mut writer) = io::pipe().unwrap();
        let writing = blocked_in(move || errno(writer.write(&[0; 1 << 18])));
        writing.cancel();
        assert_eq!(writing.join().unwrap(), Ok(reader.read(&mut [0; 1 << 18]).unwrap()));
    });
}

#[test]
fn an_event_loop_is_told_that_its_connections_have_ended() {
    in_fiber(|| {
        let ((near, far), (wake_up, mut waker)) =
            (tcp(), std::os::unix::net::UnixStream::pair().unwrap());
        let fds = [near.as_raw_fd(), wake_up.as_raw_fd()];
        let waiter = blocked_in(move || epoll(&fds));
        waiter.cancel();
        assert_eq!(waiter.join().unwrap(), Ok(1));
        assert_eq!(
            (read_byte(&near), read_byte(&far), errno(waker.write(b"x"))),
            (Ok(None), Ok(None), Ok(1))
        );
    });
}

/// std unwraps the reads of such a child's output.
fn output_of_cat(input: &io::PipeReader) {
    Command::new("cat").stdin(input.try_clone().unwrap()).stderr(Stdio::piped()).output().unwrap();
}

#[test]
fn a_panic_at_the_error_ends_the_fiber_as_cancelled_or_timed_out() {
    for hooks_all in [false, true] {
        let test = move || {
            let (input, _open) = io::pipe().unwrap();
            let call = move || {
                if hooks_all { output_of_cat(&input) } else { hooked(|| output_of_cat(&input)) }
            };
            let inner = || fiber::timeout(Duration::MAX, &call);
            assert_eq!(fiber::timeout(BRIEF, inner), Err(fiber::Elapsed));
            let (started, has_started) = fiber_bridge::Promise::pair();
            let fiber = fiber::spawn(move || (started.set_value(()), call()));
            fiber::block_on(has_started).unwrap();
            fiber.cancel();
            assert!(fiber.join().unwrap_err().is_cancelled());
        };
        let builder =
            if hooks_all { Runtime::builder().hook_all_fibers() } else { Runtime::builder() };
        with_deadline(move || builder.build().unwrap().spawn_fiber(test).join().unwrap());
    }
}

#[test]
fn any_other_panic_is_still_one() {
    in_fiber(|| {
        let (quiet, _open) = io::pipe().unwrap();
        let later = fiber::spawn(move || {
            let _elapsed = fiber::timeout(BRIEF, || {
                let _failed = hooked(|| read_byte(&quiet));
                panic!("a bug");
            });
        });
        assert!(later.join().unwrap_err().is_panic());
    });
}

#[test]
fn a_destructor_that_a_panic_runs_is_not_failed() {
    in_fiber(|| {
        let ((first, _open), (second, mut feed)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let (unwinding, is_unwinding) = fiber_bridge::Promise::pair();
        let fiber = blocked_in(move || {
            let _cleanup = on_drop(move || {
                unwinding.set_value(());
                read_byte(&second).unwrap();
            });
            read_byte(&first).unwrap();
        });
        fiber.cancel();
        fiber::block_on(is_unwinding).unwrap();
        feed.write_all(b"x").unwrap();
        assert!(fiber.join().unwrap_err().is_cancelled());
    });
}
