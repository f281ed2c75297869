//! Children, and the process's own output.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, ptr, thread};

use fiber_bridge::fiber;
use integration_tests::passes_in_child;

use crate::fixture::*;

#[test]
fn a_child_blocks_on_a_pipe_that_a_hooked_fiber_is_waiting_on() {
    in_fiber(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        let shared = reader.try_clone().unwrap();
        let fiber = blocked_in(move || read_byte(&reader));
        // It reports the flags that it has inherited, and then reads with them.
        let mut shell = Command::new("sh");
        shell.args(["-c", "grep ^flags /proc/self/fdinfo/0; head -c1"]).stdin(shared);
        let mut child = shell.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = io::BufRead::lines(io::BufReader::new(child.stdout.take().unwrap()));
        let flags = output.next().unwrap().unwrap();
        let flags = i32::from_str_radix(flags.split_whitespace().last().unwrap(), 8).unwrap();
        assert_eq!(flags & libc::O_NONBLOCK, 0);
        writer.write_all(b"xx").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), "x");
        assert!(child.wait().unwrap().success());
        assert_eq!(fiber.join().unwrap(), Ok(Some(b'x')));
    });
}

#[test]
fn a_forked_child_runs_no_other_fiber_and_closes_nothing_of_the_parents() {
    in_fiber(|| {
        let (near, mut far) = tcp();
        let number = near.as_raw_fd();
        let reader = blocked_in(move || read_byte(&near));
        let ran = Arc::new(AtomicBool::new(false));
        let mark = ran.clone();
        fiber::spawn(move || mark.store(true, SeqCst));
        // SAFETY: the child makes only calls that are safe after a fork.
        let status = hooked(|| unsafe {
            let (pid, mut status) = (libc::fork(), -1);
            if pid == 0 {
                let had_run = ran.load(SeqCst);
                libc::close(number);
                libc::usleep(10_000);
                hooked(|| libc::poll(ptr::null_mut(), 0, 10));
                libc::_exit((ran.load(SeqCst) != had_run).into());
            }
            libc::waitpid(pid, &mut status, 0);
            status
        });
        assert_eq!(status, 0);
        far.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap(), Ok(Some(b'x')));
    });
}

#[test]
fn lines_that_cancelled_fibers_print_to_a_full_pipe_or_socket_arrive_whole() {
    const LENGTH: usize = 1 << 20;
    passes_in_child(|| {
        let (pipe, socket) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
        let ends: [(OwnedFd, OwnedFd); 2] =
            [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into())];
        io::stdout().flush().unwrap();
        // SAFETY: these calls only point standard output elsewhere, and back.
        let (original, redirect) = unsafe { (libc::dup(1), |to| libc::dup2(to, 1)) };
        for (reader, writer) in ends {
            let reading = thread::spawn(move || io::read_to_string(File::from(reader)).unwrap());
            redirect(writer.as_raw_fd());
            in_fiber(|| {
                let print = |letter: &'static str| move || println!("{}", letter.repeat(LENGTH));
                let printers = ["a", "b", "c", "d"].map(|letter| blocked_in(print(letter)));
                printers.iter().for_each(|printer| printer.cancel());
                printers.into_iter().for_each(|printer| printer.join().unwrap());
            });
            redirect(original);
            drop(writer);
            let text = reading.join().unwrap();
            let whole = text.lines().filter(|line| *line == line[..1].repeat(LENGTH));
            assert_eq!(whole.count(), 4);
        }
    });
}

#[test]
fn pthread_cancel_passes_through_a_hook() {
    /// A thread's function must let the forced unwind through.
    extern "C-unwind" fn sleeper(_: *mut libc::c_void) -> *mut libc::c_void {
        unsafe extern "C-unwind" {
            safe fn sleep(seconds: u32) -> u32;
        }
        sleep(3600);
        ptr::null_mut()
    }

    // SAFETY: the two ABIs differ only in unwinding, and the thread owns nothing.
    passes_in_child(|| unsafe {
        let (mut thread, mut result) = (0, ptr::null_mut());
        let start =
            std::mem::transmute::<extern "C-unwind" fn(_) -> _, extern "C" fn(_) -> _>(sleeper);
        assert_eq!(libc::pthread_create(&mut thread, ptr::null(), start, ptr::null_mut()), 0);
        assert_eq!((libc::pthread_cancel(thread), libc::pthread_join(thread, &mut result)), (0, 0));
        assert_eq!(result.addr(), usize::MAX);
    });
}
