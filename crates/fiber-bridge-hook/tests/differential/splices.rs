//! `splice`, and the kinds of `sendfile` that are not from a plain file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::ptr::null_mut;

use libc::{EAGAIN, EBADF, EINVAL, EPIPE};

use crate::harness::{BRIEF, alike, timing_out, when_blocked};
use crate::sys::*;

fn splice(from: &impl AsRawFd, to: &impl AsRawFd, flags: u32) -> Outcome {
    call!(splice(from.as_raw_fd(), null_mut(), to.as_raw_fd(), null_mut(), 100, flags))
}

#[test]
fn a_splice_and_a_sendfile_wait_for_a_quiet_socket() {
    for pair in STREAMS {
        let seen = alike(move || {
            let ((near, far), (reader, writer)) = (pair(), io::pipe().unwrap());
            let sender = when_blocked(move || (write(&far, b"ab"), far));
            let spliced = splice(&near, &writer, 0);
            let (_, far) = sender.join();
            let sender = when_blocked(move || (write(&far, b"cde"), far));
            let sent = call!(sendfile(writer.as_raw_fd(), near.as_raw_fd(), null_mut(), 100));
            let _far = sender.join();
            near.set_read_timeout(Some(BRIEF)).unwrap();
            ([spliced, sent, timing_out(|| splice(&near, &writer, 0))], read(&reader, 9))
        });
        assert_eq!(seen, ([Ok(2), Ok(3), Err(EAGAIN)], Ok(b"abcde".to_vec())));
    }
}

#[test]
fn a_splice_between_pipes_waits_for_data_and_for_room() {
    let seen = alike(|| {
        let ((from, feed), (drain, to)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let size = call!(fcntl(to.as_raw_fd(), libc::F_GETPIPE_SZ)).unwrap();
        let feeder = when_blocked(move || (write(&feed, b"ab"), feed));
        let first = (splice(&from, &to, 0), read(&drain, 9));
        write(&to, &vec![0; size]).unwrap();
        write(&feeder.join().1, b"cde").unwrap();
        let drainer = when_blocked(move || (read(&drain, size), drain));
        (first, splice(&from, &to, 0), read(&drainer.join().1, 9))
    });
    assert_eq!(seen, ((Ok(2), Ok(b"ab".to_vec())), Ok(3), Ok(b"cde".to_vec())));
}

#[test]
fn a_splice_that_cannot_succeed_does_not_wait() {
    let seen = alike(|| {
        let ((near, far), (reader, writer), (_, broken)) =
            (unix(), io::pipe().unwrap(), io::pipe().unwrap());
        [
            splice(&near, &far, 0),
            splice(&writer, &near, 0),
            splice(&near, &reader, 0),
            splice(&near, &broken, 0),
            splice(&reader, &near, libc::SPLICE_F_NONBLOCK),
            call!(splice(reader.as_raw_fd(), &mut 0, near.as_raw_fd(), null_mut(), 1, 0)),
        ]
    });
    assert_eq!(seen, [EINVAL, EBADF, EBADF, EPIPE, EAGAIN, libc::ESPIPE].map(Err));
}

#[test]
fn sendfile_reads_a_file_that_bypasses_the_cache() {
    let seen = alike(|| {
        let mut file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        file.write_all(&pattern(8192)).unwrap();
        let direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(&file).unwrap();
        let (near, far) = unix();
        (call!(sendfile(near.as_raw_fd(), direct.as_raw_fd(), &mut 0, 8192)), read(&far, 9000))
    });
    assert_eq!(seen, (Ok(8192), Ok(pattern(8192))));
}
