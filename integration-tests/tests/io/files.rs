//! `fs`, and sending a file.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::fs::{self, File};
use fiber_bridge::io::SyncIo;
use fiber_bridge::{Runtime, task, time};
use futures::FutureExt;
use integration_tests::{eventually, kernel, on_every_host, passes_in_child, with_deadline};
use tempfile::tempdir;

use crate::fixture::{
    fifo, file_on_disk, is_nonblocking, pattern, runtime, tcp_pair, waiting, would_wait,
};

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

    fn a_failed_write_is_reported_to_its_own_caller() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let fails = |mut file: &mut dyn Write| {
            (0..50).all(|_| Write::write(&mut file, b"x").unwrap_err().kind() == ErrorKind::StorageFull)
        };
        fiber::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(fails(&mut &full)));
                scope.spawn(|| assert!(fails(&mut SyncIo::new(full.try_clone().unwrap()))));
            }
        });
    }

    fn a_directory_is_made_with_its_parents_and_its_mode() {
        let dir = tempdir().unwrap();
        let (deep, mut builder) = (dir.path().join("a/b"), fs::DirBuilder::new());
        assert_eq!(builder.create(&deep).unwrap_err().kind(), ErrorKind::NotFound);
        builder.recursive(true).mode(0o700).create(&deep).unwrap();
        builder.create(&deep).unwrap();
        assert_eq!(deep.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o700);
        assert_eq!(builder.recursive(false).create(&deep).unwrap_err().kind(), ErrorKind::AlreadyExists);
    }

    fn a_read_of_a_fifo_holds_up_no_write_through_a_clone() {
        let dir = tempdir().unwrap();
        let mut reader = File::options().read(true).write(true).open(fifo(&dir)).unwrap();
        let mut writer = reader.try_clone().unwrap();
        let reader = waiting(move || reader.read(&mut [0; 4]).unwrap());
        writer.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
        assert!(!is_nonblocking(writer.as_raw_fd()));
    }

    fn a_fifo_opens_when_its_other_end_does() {
        let dir = tempdir().unwrap();
        let path = fifo(&dir);
        let to_read = path.clone();
        let reader = waiting(move || File::open(to_read).unwrap());
        let silent = std::fs::File::create(&path).unwrap();
        let reader = reader.join().unwrap();
        assert!(!is_nonblocking(reader.as_raw_fd()));
        drop((silent, reader));

        std::fs::remove_file(&path).unwrap();
        let to_write = fifo(&dir);
        let writer = waiting(move || fs::write(to_write, pattern(200_000)).unwrap());
        assert!(fs::read(&path).unwrap() == pattern(200_000));
        writer.join().unwrap();
    }

    #[cfg_attr(fiber_bridge_portable, ignore = "POSIX has no way but to wait in open")]
    fn an_open_of_a_fifo_that_is_given_up_leaves_no_end_behind() {
        let dir = tempdir().unwrap();
        let (path, limit) = (fifo(&dir), Duration::from_millis(5));
        let mut hasty = std::fs::File::options();
        hasty.custom_flags(libc::O_NONBLOCK);
        assert!(fiber::timeout(limit, || File::open(&path)).is_err());
        assert!(fiber::block_on(time::timeout(limit, fs::read_async(&path))).is_err());
        // A child of another test may hold a copy of the descriptor for a moment.
        let error = || hasty.clone().write(true).open(&path).err()?.raw_os_error();
        eventually("it had no reader", || error() == Some(libc::ENXIO));

        assert!(fiber::timeout(limit, || File::create(&path)).is_err());
        assert!(fiber::block_on(time::timeout(limit, fs::write_async(&path, "x"))).is_err());
        assert_eq!(hasty.read(true).open(&path).unwrap().read(&mut [0]).unwrap(), 0);
    }

    fn a_write_that_is_cancelled_part_way_gives_its_count() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut writer = File::from(OwnedFd::from(writer));
        let writer = waiting(move || (writer.write(&pattern(1 << 20)), writer.write(b"x")));
        writer.cancel();
        let (first, second) = writer.join().unwrap();
        assert!(Cancelled::matches(&second.unwrap_err()));
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), first.unwrap());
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

    fn a_cancelled_read_returns_at_once_and_takes_no_data() {
        let dir = tempdir().unwrap();
        let fifo = fifo(&dir);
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
fn an_abandoned_read_from_the_disk_does_not_move_the_position() {
    passes_in_child(|| {
        // A fast disk could answer while the cache is being probed.
        kernel::refuse_nowait();
        with_busy_pool(|hold| {
            let stored = file_on_disk(b"abcdef");
            let mut file = File::from_std(stored.reopen().unwrap());
            assert!(would_wait(file.read_async(&mut [0; 4])));
            assert!(would_wait(file.read_at_async(&mut [0; 4], 0)));
            assert!(fiber::timeout(Duration::from_millis(5), || file.read(&mut [0; 4])).is_err());
            file.write_all(b"X").unwrap();
            let mut file = File::from_std(file.into_std().unwrap());
            drop(hold);
            assert_eq!(io::read_to_string(&mut file).unwrap(), "bcdef");
        });
    });
}

#[test]
#[cfg_attr(fiber_bridge_portable, ignore = "POSIX cannot ask what is cached")]
fn writes_and_cached_reads_need_no_pool() {
    with_busy_pool(|_hold| {
        let stored = file_on_disk(b"");
        let mut file = File::from_std(stored.reopen().unwrap());
        assert_eq!(file.write_async(b"pay;").now_or_never().unwrap().unwrap(), 4);
        assert_eq!(fiber::timeout(Duration::ZERO, || file.write(b"pay;").unwrap()), Ok(4));
        assert_eq!(std::fs::read(&stored).unwrap(), b"pay;pay;");
        file.rewind().unwrap();
        assert_eq!(file.read_at(&mut [0; 16], 1).unwrap(), 7);
        assert_eq!(io::read_to_string(file).unwrap(), "pay;pay;");
    });
}

#[test]
fn cleanup_does_not_queue_for_a_busy_pool() {
    with_busy_pool(|_hold| {
        let dir = tempdir().unwrap();
        let cleanup = || {
            File::create(dir.path().join("file"))?;
            fs::remove_dir_all(&dir)
        };
        fiber::timeout(Duration::ZERO, cleanup).unwrap().unwrap();
        assert!(!dir.path().exists());
    });
}

#[test]
fn an_interrupted_listing_goes_on_where_it_was() {
    with_busy_pool(|hold| {
        drop(hold);
        let dir = tempdir().unwrap();
        (0..300).for_each(|name| std::fs::write(dir.path().join(name.to_string()), "").unwrap());
        let mut entries = fs::read_dir(&dir).unwrap();
        let (hold, held) = mpsc::channel::<()>();
        task::spawn_blocking(move || held.recv());
        let mut listed = 0;
        let list = || listed = entries.by_ref().flatten().count();
        assert!(fiber::timeout(Duration::from_millis(5), list).is_err());
        drop(hold);
        assert_eq!(listed + entries.map(Result::unwrap).count(), 300);
    });
}

#[test]
fn a_sync_reports_the_failure_of_one_that_was_given_up() {
    with_busy_pool(|hold| {
        // A pipe cannot be synced. Then a file that can takes its descriptor.
        let file = File::from(OwnedFd::from(io::pipe().unwrap().1));
        assert!(would_wait(file.sync_all_async()));
        drop(hold);
        task::spawn_blocking(|| ()).join().unwrap();
        let sound = file_on_disk(b"");
        // SAFETY: both descriptors are this test's, and stay open.
        assert!(unsafe { libc::dup3(sound.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) } >= 0);
        assert_eq!(file.sync_all().unwrap_err().kind(), ErrorKind::InvalidInput);
        file.sync_all().unwrap();
    });
}

#[test]
fn a_crowd_at_one_pipe_takes_a_few_turns_each() {
    const CROWD: usize = 1_000;
    with_deadline(|| {
        let (runtime, (mut reader, writer)) = (runtime(2), io::pipe().unwrap());
        let writer = Arc::new(File::from(OwnedFd::from(writer)));
        for writer in vec![writer; CROWD] {
            runtime.spawn_fiber(move || (&*writer).write_all(&[0; 4096]).unwrap());
        }
        let turns =
            || runtime.handle().metrics().workers.iter().map(|worker| worker.turns).sum::<u64>();
        eventually("all had started", || turns() >= CROWD as u64);
        for _ in 0..CROWD {
            reader.read_exact(&mut [0; 4096]).unwrap();
            std::thread::sleep(Duration::from_micros(50));
        }
        assert!(turns() < 20 * CROWD as u64, "{} turns", turns());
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
