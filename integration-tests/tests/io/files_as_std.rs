//! Each case runs on std's `File` and on ours, and both must answer alike.

use std::fmt::Debug;
use std::fs;
use std::io::{self, BufWriter, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::{mem, ptr, thread};

use fiber_bridge::fs::File;
use fiber_bridge::io::SyncIo;
use integration_tests::{Host, kernel, passes_in_child};
use tempfile::tempdir;

use crate::fixture::{evict, fifo, file_on_disk, pattern};

trait AnyFile: Read + Write + Seek + FileExt + AsRawFd + Send {}

impl<T: Read + Write + Seek + FileExt + AsRawFd + Send> AnyFile for T {}

type Wrap = fn(fs::File) -> Box<dyn AnyFile>;

#[track_caller]
fn alike<T: Debug + PartialEq + Send + 'static>(case: fn(Wrap) -> T) {
    let expected = case(|file| Box::new(file));
    assert_eq!(Host::Fiber.run(move || case(|file| Box::new(File::from_std(file)))), expected);
}

fn told<T>(result: io::Result<T>) -> Result<T, (io::ErrorKind, Option<i32>)> {
    result.map_err(|error| (error.kind(), error.raw_os_error()))
}

fn open(path: impl AsRef<Path>, flags: i32) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).custom_flags(flags).open(path)
}

#[test]
fn every_kind_of_file_answers_every_call() {
    alike(|wrap| {
        let (stored, (reader, mut writer)) = (file_on_disk(b"contents"), io::pipe().unwrap());
        writer.write_all(b"contents").unwrap();
        drop(writer);
        let (gone, broken) = io::pipe().unwrap();
        drop(gone);
        let files = [
            open(&stored, 0),
            open(&stored, libc::O_APPEND),
            open(&stored, libc::O_PATH),
            fs::File::open(&stored),
            fs::File::options().write(true).open(&stored),
            fs::File::open("/"),
            fs::File::open("/proc/version"),
            tempfile::tempfile_in("/dev/shm"),
            open("/dev/null", 0),
            open("/dev/zero", 0),
            open("/dev/full", 0),
            Ok(OwnedFd::from(reader).into()),
            Ok(OwnedFd::from(broken).into()),
        ];
        let (mut answers, mut bytes) = (Vec::new(), Vec::new());
        for (index, file) in files.into_iter().enumerate() {
            let (mut file, mut buf) = (wrap(file.unwrap()), [0; 12]);
            let (a, b) = buf.split_at_mut(2);
            let calls = [
                file.read_vectored(&mut [
                    IoSliceMut::new(&mut []),
                    IoSliceMut::new(a),
                    IoSliceMut::new(&mut b[..2]),
                ]),
                file.read(&mut []),
                file.read(&mut b[2..6]),
                file.read_at(&mut b[6..], 1),
                file.read_at(&mut [0], u64::MAX),
                file.read_at(&mut [0], 1 << 40),
                file.write(&[]),
                // A child of another test may hold the broken pipe's other end for a moment.
                if index < 12 {
                    file.write_vectored(&[b"", &b"ab"[..], b"c"].map(IoSlice::new))
                } else {
                    Ok(0)
                },
                file.write_at(b"x", 2),
                file.seek(SeekFrom::Current(-100)).map(|position| position as usize),
                file.stream_position().map(|position| position as usize),
                file.flush().map(|()| 0),
            ];
            answers.push((index, calls.map(told)));
            bytes.push(buf);
        }
        (answers, bytes, fs::read(&stored).unwrap())
    });
}

fn reads_are_whole_though_the_cache_has_a_part(wrap: Wrap) -> Vec<usize> {
    let contents = pattern(9 << 20);
    let stored = file_on_disk(&contents);
    let (mut file, mut buf) = (wrap(stored.reopen().unwrap()), vec![0; 5 << 20]);
    let mut counts = Vec::new();
    for start in [0, 5 << 20, 9 << 20] {
        evict(&stored);
        file.read_at(&mut [0], start as u64).unwrap();
        counts.push(file.read_at(&mut buf, start as u64).unwrap());
        evict(&stored);
        file.read_at(&mut [0], start as u64).unwrap();
        let count = file.read(&mut buf).unwrap();
        assert!(buf[..count] == contents[start..start + count]);
        counts.push(count);
    }
    counts
}

#[test]
fn reads_from_the_disk_are_whole() {
    alike(reads_are_whole_though_the_cache_has_a_part);
}

fn a_pipe_takes_a_large_write_whole(wrap: Wrap) -> (usize, bool) {
    let ((reader, writer), bytes) = (io::pipe().unwrap(), pattern(300_000));
    let mut reader = wrap(OwnedFd::from(reader).into());
    let receiver = thread::spawn(move || {
        let mut received = Vec::new();
        reader.read_to_end(&mut received).map(|_| received).unwrap()
    });
    let bufs: Vec<_> = bytes.chunks(7_001).map(IoSlice::new).collect();
    let count = wrap(OwnedFd::from(writer).into()).write_vectored(&bufs).unwrap();
    (count, receiver.join().unwrap() == bytes)
}

#[test]
fn a_blocking_write_to_a_pipe_is_whole() {
    alike(a_pipe_takes_a_large_write_whole);
}

#[test]
fn a_kernel_that_cannot_say_what_would_wait_changes_nothing() {
    passes_in_child(|| {
        kernel::refuse_nowait();
        alike(reads_are_whole_though_the_cache_has_a_part);
        alike(a_pipe_takes_a_large_write_whole);
    });
}

#[test]
fn a_nonblocking_fifo_gives_counts_and_would_block() {
    alike(|wrap| {
        let dir = tempdir().unwrap();
        let (mut file, bytes) = (wrap(open(fifo(&dir), libc::O_NONBLOCK).unwrap()), [7; 100_000]);
        let mut buf = [0; 100_000];
        [file.read(&mut buf), file.write(&bytes), file.write(&bytes), file.read(&mut buf)].map(told)
    });
}

#[test]
fn direct_io_goes_by_the_alignment_of_the_callers_buffer() {
    #[repr(align(4096))]
    struct Pages([u8; 8192]);

    alike(|wrap| {
        let (stored, mut pages) = (file_on_disk(&pattern(8192)), Pages([1; 8192]));
        let mut file = wrap(open(&stored, libc::O_DIRECT).unwrap());
        let calls = [
            file.write(&pages.0[..4096]),
            file.read(&mut pages.0[..4096]),
            file.read_at(&mut pages.0[4096..], 4096),
            file.read_at(&mut pages.0[1..4097], 0),
            file.write_at(&pages.0[1..100], 0),
        ];
        (calls.map(told), pages.0.to_vec())
    });
}

#[test]
fn a_terminal_gives_lines_and_timed_reads() {
    alike(|wrap| {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: the call opens two descriptors, which nothing else owns.
        let [mut master, mut slave] = unsafe {
            assert_eq!(
                libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), ptr::null()),
                0
            );
            [master, slave].map(|fd| wrap(fs::File::from_raw_fd(fd)))
        };
        master.write_all(b"one\ntwo\n").unwrap();
        let lines = [(); 2].map(|()| slave.read(&mut [0; 64]).unwrap());
        // SAFETY: the settings are plain integers, and valid for both calls.
        unsafe {
            let mut settings = mem::zeroed();
            assert_eq!(libc::tcgetattr(slave.as_raw_fd(), &mut settings), 0);
            libc::cfmakeraw(&mut settings);
            (settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]) = (0, 1);
            assert_eq!(libc::tcsetattr(slave.as_raw_fd(), libc::TCSANOW, &settings), 0);
        }
        (lines, told(slave.read(&mut [0; 64])))
    });
}

#[test]
fn a_flush_that_is_retried_writes_each_byte_once() {
    fn limit_files_to(bytes: u64) {
        // SAFETY: the limit is valid for both calls, and an ignored signal runs no code.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            let mut limit = mem::zeroed();
            assert_eq!(libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit), 0);
            limit.rlim_cur = bytes.min(limit.rlim_max);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
    }

    passes_in_child(|| {
        let wraps: [fn(fs::File) -> Box<dyn Write>; 3] = [
            |file| Box::new(file),
            |file| Box::new(File::from_std(file)),
            |file| Box::new(SyncIo::new(File::from_std(file))),
        ];
        for wrap in wraps {
            let stored = file_on_disk(b"");
            let mut file = BufWriter::new(wrap(stored.reopen().unwrap()));
            file.write_all(b"0123456789").unwrap();
            limit_files_to(6);
            assert_eq!(file.flush().unwrap_err().kind(), io::ErrorKind::FileTooLarge);
            limit_files_to(u64::MAX);
            file.flush().unwrap();
            assert_eq!(fs::read(&stored).unwrap(), b"0123456789");
        }
    });
}

#[test]
fn whole_files_of_odd_kinds_are_read_and_copied() {
    use fiber_bridge::fs as ours;

    let (stored, dir) = (file_on_disk(b"\xff"), tempdir().unwrap());
    let sources = [
        stored.path(),
        dir.path(),
        "/dev/null".as_ref(),
        "/proc/version".as_ref(),
        "a\0b".as_ref(),
        "".as_ref(),
    ];
    for from in sources {
        assert_eq!(told(ours::read(from)), told(fs::read(from)), "{from:?}");
        assert_eq!(told(ours::read_to_string(from)), told(fs::read_to_string(from)), "{from:?}");
        for to in [&dir.path().join("copy"), dir.path(), "/dev/null".as_ref(), "/dev/full".as_ref()]
        {
            let copy = |copy: fn(&Path, &Path) -> io::Result<u64>| {
                let _not_there = fs::remove_file(dir.path().join("copy"));
                told(copy(from, to))
            };
            assert_eq!(
                copy(|a, b| ours::copy(a, b)),
                copy(|a, b| fs::copy(a, b)),
                "{from:?} to {to:?}"
            );
        }
    }
}
