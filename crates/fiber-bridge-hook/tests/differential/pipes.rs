//! Pipes, eventfds and files.

use std::ffi::CString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::harness::{alike, blocked_in, when_blocked, when_held};
use crate::sys::*;

const LARGE: usize = 1 << 20;

fn unnamed() -> (File, File) {
    let (reader, writer) = std::io::pipe().unwrap();
    (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
}

/// It has no call that does not wait, unlike an unnamed one.
fn named() -> (File, File) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("pipe");
    (named_reader(&path), File::options().write(true).open(&path).unwrap())
}

fn named_reader(path: &Path) -> File {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    call!(mkfifo(name.as_ptr(), 0o600)).unwrap();
    let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
    call!(fcntl(reader.as_raw_fd(), libc::F_SETFL, 0)).unwrap();
    reader
}

fn on_pipes(case: impl Fn(fn() -> (File, File), Form)) {
    for pipe in [unnamed, named] {
        FORMS[..2].iter().for_each(|&form| case(pipe, form));
    }
}

#[test]
fn a_pipe_waits_both_ways_and_keeps_its_flags() {
    on_pipes(|pipe, form| {
        let seen = alike(move || {
            let (reader, writer) = pipe();
            let writing = when_blocked(move || {
                (form.write(&writer, &pattern(LARGE), 0), flags_of(&writer).unwrap() as i32)
            });
            let mut bytes = form.read(&reader, 10, 0).unwrap();
            bytes.extend(read_to_end(&reader));
            let (written, flags) = writing.join();
            let flags = flags | flags_of(&reader).unwrap() as i32;
            (written, bytes == pattern(LARGE), flags & libc::O_NONBLOCK)
        });
        assert_eq!(seen, (Ok(LARGE), true, 0));
    });
}

#[test]
fn small_writes_to_a_full_pipe_are_not_split() {
    on_pipes(|pipe, form| {
        let seen = alike(move || {
            let (reader, writer) = pipe();
            for letter in 1..=4 {
                let writer = writer.try_clone().unwrap();
                blocked_in(move || [(); 40].map(|()| form.write(&writer, &[letter; 3000], 0)));
            }
            drop(writer);
            let bytes = read_to_end(reader);
            (bytes.len(), bytes.chunks(3000).all(|chunk| chunk.iter().all(|&it| it == chunk[0])))
        });
        assert_eq!(seen, (4 * 40 * 3000, true));
    });
}

#[test]
fn a_pipe_fails_as_the_kernel_says() {
    on_pipes(|pipe, form| {
        let seen = alike(move || {
            let (reader, writer) = pipe();
            let wrong_ends = (form.read(&writer, 1, 0), form.write(&reader, b"x", 0));
            let nothing = (form.read(&reader, 0, 0), form.write(&writer, b"", 0));
            call!(fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK)).unwrap();
            let empty = form.read(&reader, 1, 0);
            when_blocked(move || drop(reader));
            let partial = form.write(&writer, &pattern(LARGE), 0);
            (wrong_ends, nothing, empty, partial, form.write(&writer, b"x", 0))
        });
        assert_eq!((seen.2, seen.3.is_ok(), seen.4), (Err(libc::EAGAIN), true, Err(libc::EPIPE)));
    });
}

#[test]
fn sendfile_to_a_full_pipe_waits_and_moves_what_fits() {
    let seen = alike(|| {
        let ((reader, writer), mut file) = (unnamed(), tempfile::tempfile().unwrap());
        file.write_all(&pattern(LARGE)).unwrap();
        let send = || call!(sendfile(writer.as_raw_fd(), file.as_raw_fd(), &mut 0, LARGE));
        let first = send();
        let reading = when_blocked(move || (read(&reader, LARGE).map(|it| it.len()), reader));
        [first, send(), reading.join().0]
    });
    assert!(seen.iter().all(|count| *count == seen[0] && count.unwrap() < LARGE), "{seen:?}");
}

#[test]
fn an_eventfd_waits_when_it_is_zero_and_when_it_is_full() {
    let seen = alike(|| {
        // SAFETY: the descriptor is new.
        let event = unsafe { File::from_raw_fd(libc::eventfd(0, libc::EFD_CLOEXEC)) };
        let (adder, taker) = (event.try_clone().unwrap(), event.try_clone().unwrap());
        when_blocked(move || write(&adder, &7_u64.to_ne_bytes()));
        let first = read(&event, 16);
        write(&event, &(u64::MAX - 1).to_ne_bytes()).unwrap();
        when_held(move || read(&taker, 8));
        (first, write(&event, &1_u64.to_ne_bytes()), read(&event, 4), write(&event, b"x"))
    });
    assert_eq!(
        seen,
        (Ok(7_u64.to_ne_bytes().to_vec()), Ok(8), Err(libc::EINVAL), Err(libc::EINVAL))
    );
}

#[test]
fn a_file_that_is_not_cached_is_read_in_full() {
    for form in [Form::Plain, Form::Vector] {
        let seen = alike(move || {
            let mut file = tempfile::tempfile().unwrap();
            let written = form.write(&file, &pattern(LARGE), 0);
            file.sync_data().unwrap();
            call!(posix_fadvise(file.as_raw_fd(), 8192, 0, libc::POSIX_FADV_DONTNEED)).unwrap();
            file.rewind().unwrap();
            (written, form.read(&file, 2 * LARGE, 0) == Ok(pattern(LARGE)))
        });
        assert_eq!(seen, (Ok(LARGE), true));
    }
}

#[test]
fn small_writes_fill_a_pipe_to_its_last_byte() {
    on_pipes(|pipe, form| {
        let seen = alike(move || {
            let (_reader, writer) = pipe();
            let size = call!(fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ)).unwrap();
            (0..size / 1024).all(|_| form.write(&writer, &[0; 1024], 0) == Ok(1024))
        });
        assert!(seen);
    });
}

#[test]
fn a_named_pipe_that_has_never_had_a_writer_is_at_its_end() {
    assert_eq!(
        alike(|| read(&named_reader(&tempfile::tempdir().unwrap().path().join("pipe")), 1)),
        Ok(vec![])
    );
}
