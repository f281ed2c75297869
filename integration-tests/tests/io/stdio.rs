//! Standard input, output and error. Each test replaces those of a process of its own.

use std::fs::File;
use std::io::{BufRead, ErrorKind, Read, Write, pipe};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{ptr, thread};

use fiber_bridge::{fiber, io};
use integration_tests::probe::on_drop;
use integration_tests::{Host, passes_in_child};

use crate::fixture::{file_on_disk, is_nonblocking, pattern, waiting, would_wait};

/// Puts `file` in the place of a standard descriptor, until the result is dropped.
fn redirect(number: RawFd, file: impl AsFd) -> impl Drop {
    // SAFETY: the standard descriptors are open, and stay so.
    let (before, put) = unsafe {
        let put = move |fd: RawFd| assert_eq!(libc::dup2(fd, number), number);
        (BorrowedFd::borrow_raw(number).try_clone_to_owned().unwrap(), put)
    };
    put(file.as_fd().as_raw_fd());
    on_drop(move || put(before.as_raw_fd()))
}

/// A pipe, a socket and a terminal: the end to read, and the end to write.
fn streams() -> [(OwnedFd, File); 3] {
    let ((reader, writer), (near, far)) = (pipe().unwrap(), UnixStream::pair().unwrap());
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the call fills in two new descriptors, and takes null for the rest.
    let terminal = unsafe {
        let opened =
            libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(opened, 0);
        (OwnedFd::from_raw_fd(slave), File::from_raw_fd(master))
    };
    [
        (reader.into(), OwnedFd::from(writer).into()),
        (near.into(), OwnedFd::from(far).into()),
        terminal,
    ]
}

#[test]
fn an_interrupted_read_loses_nothing_and_sets_no_flag() {
    fn interrupt() {
        let (limit, mut input) = (Duration::from_millis(2), io::stdin());
        assert!(fiber::timeout(limit, || input.read_line(&mut String::new())).is_err());
        assert!(fiber::timeout(limit, || input.read_exact(&mut [0; 100])).is_err());
        assert!(fiber::timeout(limit, || input.read_to_end(&mut Vec::new())).is_err());
        assert!(would_wait(input.read_line_async(&mut String::new())));
        assert!(!is_nonblocking(0));
    }
    passes_in_child(|| {
        for host in Host::ALL {
            host.run(|| {
                for (reader, mut writer) in streams() {
                    let _redirected = redirect(0, reader);
                    writer.write_all(b"first ").unwrap();
                    interrupt();
                    let reader = waiting(|| io::stdin().lines().next().unwrap().unwrap());
                    assert!(!is_nonblocking(0));
                    writer.write_all(b"half\nrest\n").unwrap();
                    assert_eq!(reader.join().unwrap(), "first half");
                    let mut rest = [0; 5];
                    io::stdin().read_exact(&mut rest).unwrap();
                    assert_eq!(&rest, b"rest\n");
                }
            });
        }
    });
}

#[test]
fn lines_are_those_of_std() {
    fn outcomes(
        lines: impl Iterator<Item = std::io::Result<String>>,
    ) -> Vec<Result<String, ErrorKind>> {
        lines.map(|line| line.map_err(|error| error.kind())).collect()
    }
    passes_in_child(|| {
        let text =
            [&b"a\r\n\n\xff\nb\rc\n"[..], "é".repeat(200_000).as_bytes(), b"\nlast\r"].concat();
        let expected = outcomes(text.lines());
        let _file = redirect(0, File::open(file_on_disk(&text)).unwrap());
        assert!(outcomes(io::stdin().lines()) == expected);

        let (reader, mut writer) = pipe().unwrap();
        let _pipe = redirect(0, reader);
        thread::spawn(move || writer.write_all(&text));
        assert!(outcomes(io::stdin().lines()) == expected);
        assert_eq!(io::stdin().read_exact(&mut [0]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    });
}

#[test]
fn lines_that_come_together_reach_every_waiting_reader() {
    passes_in_child(|| {
        let (reader, mut writer) = pipe().unwrap();
        let _redirected = redirect(0, reader);
        let readers = [(); 4].map(|()| waiting(|| io::stdin().lines().next().unwrap().unwrap()));
        writer.write_all(b"a\nb\nc\nd\n").unwrap();
        let mut lines = readers.map(|reader| reader.join().unwrap());
        lines.sort();
        assert_eq!(lines, ["a", "b", "c", "d"]);
    });
}

#[test]
fn blocking_writes_stay_whole_on_every_kind_of_caller() {
    const LEN: usize = 200_000;
    passes_in_child(|| {
        let (reader, writer) = pipe().unwrap();
        let redirected = redirect(1, writer);
        let write = |letter: char| {
            writeln!(io::stdout(), "{}", letter.to_string().repeat(LEN)).unwrap();
            assert!(!is_nonblocking(1));
        };
        let start =
            |(host, letter): (Host, char)| thread::spawn(move || host.run(move || write(letter)));
        let writers: Vec<_> = Host::ALL.into_iter().zip('a'..).map(start).collect();
        let lines = std::io::BufReader::new(reader).lines().take(writers.len());
        let mut lines: Vec<_> = lines.map(Result::unwrap).collect();
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        drop(redirected);
        lines.sort();
        assert!(lines.into_iter().eq(('a'..='g').map(|letter| letter.to_string().repeat(LEN))));
    });
}

#[test]
fn exactly_the_bytes_that_were_reported_arrive() {
    passes_in_child(|| {
        let (mut reader, writer) = pipe().unwrap();
        let (redirected, bytes, mut sent) = (redirect(2, writer), pattern(4 << 20), 0);
        let limit = Duration::from_millis(5);
        while let Ok(count) = fiber::timeout(limit, || io::stderr().write(&bytes[sent..])) {
            sent += count.unwrap();
        }
        let waits = would_wait(io::stderr().write_async(b"never"));
        drop(redirected);
        let mut received = Vec::new();
        reader.read_to_end(&mut received).unwrap();
        assert!(waits && received == bytes[..sent]);
    });
}

#[test]
fn they_have_tokios_traits() {
    passes_in_child(|| {
        for host in Host::ALL {
            let ((source, mut feed), (mut drain, sink)) = (pipe().unwrap(), pipe().unwrap());
            let redirected = (redirect(0, source), redirect(1, sink));
            let (sent, mut received) = (pattern(300_000), Vec::new());
            thread::scope(|scope| {
                let bytes = &sent;
                scope.spawn(move || feed.write_all(bytes).unwrap());
                scope.spawn(|| drain.read_to_end(&mut received).unwrap());
                let copy = || fiber::block_on(tokio::io::copy(&mut io::stdin(), &mut io::stdout()));
                host.run(copy).unwrap();
                drop(redirected);
            });
            assert!(received == sent, "{host:?}");
        }
    });
}
