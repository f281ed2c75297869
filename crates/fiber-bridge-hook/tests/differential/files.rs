//! The calls that have no readiness, and so keep their kernel thread.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;

use fiber_bridge::{Handle, fiber};

use crate::harness::{alike, when_held};
use crate::sys::*;

/// Takes a call that is over too soon for the watchdog, many times.
fn hands_over(call: impl Fn()) -> bool {
    let count = || fiber::is_fiber().then(|| Handle::current().metrics().hand_overs);
    (0..20).all(|_| {
        // This finds the thread that has the worker now.
        fiber::yield_now();
        let before = count();
        call();
        before.is_none() || count() > before
    })
}

#[test]
fn a_sync_hands_its_worker_over() {
    let seen = alike(|| {
        let sync = || assert_eq!(call!(fsync(-1)), Err(libc::EBADF));
        let sync_data = || assert_eq!(call!(fdatasync(-1)), Err(libc::EBADF));
        (hands_over(sync), hands_over(sync_data), tempfile::tempfile().unwrap().sync_all().is_ok())
    });
    assert_eq!(seen, (true, true, true));
}

#[test]
fn file_locks_wait_for_their_holder() {
    fn whole(file: &File, command: i32) -> Outcome {
        // SAFETY: all zeros are a valid `flock`.
        let lock = libc::flock { l_type: libc::F_WRLCK as i16, ..unsafe { std::mem::zeroed() } };
        call!(fcntl(file.as_raw_fd(), command, &lock))
    }
    type Lock = fn(&File) -> Outcome;
    let flock: Lock = |file| call!(flock(file.as_raw_fd(), libc::LOCK_EX));
    let by_description: Lock = |file| whole(file, libc::F_OFD_SETLKW);
    let cases: [[Lock; 3]; 4] = [
        [flock, |file| call!(flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB)), flock],
        [by_description, |file| whole(file, libc::F_OFD_SETLK), by_description],
        [by_description, |file| whole(file, libc::F_SETLK), |file| whole(file, libc::F_SETLKW)],
        [
            by_description,
            |file| call!(lockf(file.as_raw_fd(), libc::F_TLOCK, 0)),
            |file| call!(lockf(file.as_raw_fd(), libc::F_LOCK, 0)),
        ],
    ];
    for [hold, attempt, wait] in cases {
        let seen = alike(move || {
            let path = tempfile::NamedTempFile::new().unwrap();
            let [first, second] = [(); 2].map(|()| path.reopen().unwrap());
            let (held, refused) = (hold(&first), attempt(&second));
            let holder = when_held(move || drop(first));
            let waited = wait(&second);
            holder.join();
            [held, refused, waited]
        });
        assert_eq!(seen, [Ok(0), Err(libc::EAGAIN), Ok(0)]);
    }
}

#[test]
fn opening_a_named_pipe_waits_for_its_other_end() {
    let seen = alike(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        let name = CString::new(path.clone().into_os_string().into_vec()).unwrap();
        call!(mkfifo(name.as_ptr(), 0o600)).unwrap();
        let other = path.clone();
        when_held(move || std::fs::write(other, "hello"));
        let bytes = std::fs::read(&path).unwrap();
        let _both_ends = File::options().read(true).write(true).open(&path).unwrap();
        (bytes, hands_over(|| drop(File::open(&path).unwrap())))
    });
    assert_eq!(seen, (b"hello".to_vec(), true));
}

#[test]
fn a_terminal_is_read_when_its_line_has_come() {
    let seen = alike(|| {
        let (master, mut name) =
            (call!(posix_openpt(libc::O_RDWR | libc::O_NOCTTY)).unwrap(), [0_u8; 64]);
        // SAFETY: the descriptor is new, and the length is that of the buffer.
        let master = unsafe {
            libc::unlockpt(master as i32);
            libc::ptsname_r(master as i32, name.as_mut_ptr().cast(), name.len());
            File::from_raw_fd(master as i32)
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap();
        let terminal = File::options().read(true).custom_flags(libc::O_NOCTTY).open(name).unwrap();
        let _typist = when_held(move || (write(&master, b"line\n"), master));
        read(&terminal, 64)
    });
    assert_eq!(seen, Ok(b"line\n".to_vec()));
}
