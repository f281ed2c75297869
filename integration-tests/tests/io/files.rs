//! `fs`, and sending a file.

use std::ffi::CString;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::fs::{self, File};
use fiber_bridge::io::SyncIo;
use fiber_bridge::{Runtime, task};
use integration_tests::{on_every_host, with_deadline};
use tempfile::tempdir;

use crate::fixture::{pattern, tcp_pair, waiting, would_wait};

on_every_host! {
    fn paths_are_made_read_moved_and_removed() {
        let dir = tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir_all(path("a/b")).unwrap();
        fs::write(path("a/one"), "text").unwrap();
        assert_eq!(fs::copy(path("a/one"), path("two")).unwrap(), 4);
        fs::rename(path("two"), path("three")).unwrap();
        fs::symlink("three", path("link")).unwrap();
        assert_eq!(fs::read_to_string(path("link")).unwrap(), "text");
        assert_eq!(fs::read_link(path("link")).unwrap(), Path::new("three"));
        assert!(fs::symlink_metadata(path("link")).unwrap().is_symlink());
        assert!(fs::metadata(path("link")).unwrap().is_file());

        assert_eq!(fs::remove_dir(path("a")).unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
        assert_eq!(File::create_new(path("three")).unwrap_err().kind(), ErrorKind::AlreadyExists);
        fs::remove_dir_all(path("a")).unwrap();
        assert!(!fs::exists(path("a")).unwrap());
        assert_eq!(fs::read(path("two")).unwrap_err().kind(), ErrorKind::NotFound);
    }

    fn a_file_is_written_sought_and_read() {
        let (dir, bytes) = (tempdir().unwrap(), pattern(5 << 20));
        let mut file = File::create_new(dir.path().join("file")).unwrap();
        file.write_all(&bytes).unwrap();
        assert_eq!(std::fs::metadata(dir.path().join("file")).unwrap().len(), 5 << 20);
        assert_eq!(file.seek(SeekFrom::End(-(1 << 20))).unwrap(), 4 << 20);
        let mut tail = Vec::new();
        file.try_clone().unwrap().read_to_end(&mut tail).unwrap();
        assert!(tail == bytes[4 << 20..]);

        file.write_all_at(b"xy", 1).unwrap();
        file.set_len(4).unwrap();
        file.sync_all().unwrap();
        let mut start = [9; 8];
        assert_eq!(file.read_at(&mut start, 0).unwrap(), 4);
        assert_eq!(&start[..4], b"\0xy\x03");
    }

    fn a_file_has_the_async_traits() {
        let (dir, bytes) = (tempdir().unwrap(), pattern(5 << 20));
        let mut file = SyncIo::new(File::create_new(dir.path().join("file")).unwrap());
        file.write_all(&bytes).unwrap();
        file.rewind().unwrap();
        let mut back = Vec::new();
        file.read_to_end(&mut back).unwrap();
        assert!(back == bytes);
    }

    fn a_failed_write_is_reported_once() {
        let mut full = File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(full.write(b"x").unwrap_err().kind(), ErrorKind::StorageFull);
        let mut behind = SyncIo::new(full);
        assert_eq!(behind.write(b"x").unwrap(), 1);
        assert_eq!(behind.flush().unwrap_err().kind(), ErrorKind::StorageFull);
        behind.flush().unwrap();
    }

    fn a_long_directory_is_listed_whole() {
        let dir = tempdir().unwrap();
        let names: Vec<_> = (0..256).map(|number| format!("{number:03}")).collect();
        names.iter().for_each(|name| std::fs::write(dir.path().join(name), name).unwrap());
        let mut entries: Vec<_> = fs::read_dir(&dir).unwrap().map(Result::unwrap).collect();
        entries.sort_by_key(fs::DirEntry::path);
        assert!(entries.iter().map(fs::DirEntry::file_name).eq(names.iter().map(|name| &**name)));
        assert!(entries[0].file_type().unwrap().is_file());
        assert_eq!(entries[0].metadata().unwrap().len(), 3);
    }

    fn a_lock_is_waited_for() {
        let dir = tempdir().unwrap();
        let [holder, other] = [(); 2].map(|()| File::create(dir.path().join("lock")).unwrap());
        holder.lock().unwrap();
        assert!(fiber::timeout(Duration::from_millis(5), || other.lock_shared()).is_err());
        let locker = waiting(move || other.lock().map(|()| other));
        holder.unlock().unwrap();
        let _other = locker.join().unwrap().unwrap();
        assert!(holder.try_lock_shared().is_err());
    }

    fn a_file_is_sent_from_an_offset_to_its_end() {
        let (mut file, bytes) = (tempfile::tempfile().unwrap(), pattern(8 << 20));
        file.write_all(&bytes).unwrap();
        let (mut client, server) = tcp_pair();
        let sender = waiting(move || {
            assert_eq!(server.send_file(&file, 7, 3).unwrap(), 3);
            let mut offset = 10;
            while let sent @ 1.. = server.send_file(&file, offset, usize::MAX).unwrap() {
                offset += sent as u64;
            }
            let beyond = server.send_file(&file, u64::MAX, 1).unwrap_err().kind();
            (beyond, file.stream_position().unwrap())
        });
        let mut received = Vec::new();
        client.read_to_end(&mut received).unwrap();
        assert!(received == bytes[7..]);
        assert_eq!(sender.join().unwrap(), (ErrorKind::InvalidInput, 8 << 20));
    }

    /// A FIFO stands for a slow disk.
    fn a_cancelled_read_returns_at_once_and_its_data_is_kept() {
        let dir = tempdir().unwrap();
        let fifo = dir.path().join("fifo");
        let name = CString::new(fifo.as_os_str().as_bytes()).unwrap();
        // SAFETY: the name ends with a NUL.
        assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
        let mut file = File::options().read(true).write(true).open(&fifo).unwrap();
        let reader = waiting(move || (file.read(&mut [0; 64]).unwrap_err(), file));
        reader.cancel();
        let (error, mut file) = reader.join().unwrap();
        assert!(Cancelled::matches(&error));

        std::fs::write(&fifo, "kept").unwrap();
        let mut half = [0; 2];
        for expected in [b"ke", b"pt"] {
            file.read_exact(&mut half).unwrap();
            assert_eq!(&half, expected);
        }
    }
}

/// Calls `body` on a runtime whose one pool thread is busy until `body` drops what it is given.
fn with_busy_pool(body: impl FnOnce(mpsc::Sender<()>) + Send + 'static) {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).max_blocking_threads(1).build().unwrap();
        let (hold, held) = mpsc::channel();
        runtime.handle().spawn_blocking(move || held.recv());
        runtime.spawn_fiber(|| body(hold)).join().unwrap();
    });
}

#[test]
fn an_abandoned_read_does_not_move_the_position() {
    with_busy_pool(|hold| {
        let mut plain = tempfile::tempfile().unwrap();
        plain.write_all(b"abcdef").and_then(|()| plain.rewind()).unwrap();
        let mut file = File::from_std(plain);
        assert!(would_wait(file.read_async(&mut [0; 4])));
        drop(hold);
        file.write_all(b"X").unwrap();
        assert_eq!(io::read_to_string(file.into_std().unwrap()).unwrap(), "bcdef");
    });
}

#[test]
fn an_interrupted_write_says_truly_whether_it_happens() {
    with_busy_pool(|hold| {
        let mut file = File::from_std(tempfile::tempfile().unwrap());
        let _elapsed = fiber::timeout(Duration::from_millis(200), || {
            let first = file.write(b"one").is_ok();
            assert!(Cancelled::matches(&file.write(b"two").unwrap_err()));
            drop(hold);
            let length = fiber::shield(|| file.metadata().unwrap().len());
            assert_eq!(length, if first { 3 } else { 0 });
        });
    });
}

#[test]
fn a_call_that_is_given_up_in_the_queue_never_happens() {
    with_busy_pool(|hold| {
        let dir = tempdir().unwrap();
        assert!(would_wait(fs::write_async(dir.path().join("file"), "text")));
        drop(hold);
        assert!(!fs::exists(dir.path().join("file")).unwrap());
    });
}

#[test]
fn a_full_pool_can_use_files_itself() {
    with_busy_pool(|hold| {
        drop(hold);
        let job = task::spawn_blocking(|| File::open("/dev/zero")?.read(&mut [1; 8]));
        assert_eq!(job.join().unwrap().unwrap(), 8);
    });
}
