//! Sockets in the states that tests start from.

use std::ffi::CString;
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use fiber_bridge::net::{TcpListener, TcpStream};
use fiber_bridge::runtime::{JobInfo, JobState};
use fiber_bridge::{Handle, JoinHandle, Runtime, fiber};
use integration_tests::DEADLINE;

pub fn runtime(workers: usize) -> Runtime {
    Runtime::builder().workers(workers).build().unwrap()
}

pub fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = listener();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

/// Bytes in which a lost, doubled or moved block shows.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// Writes until a non-blocking stream takes no more, and says how much it took.
pub fn fill(mut stream: impl Write) -> usize {
    let mut written = 0;
    loop {
        match stream.write(&[0; 1 << 16]) {
            Ok(count) => written += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return written,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Starts a fiber, and returns once it is waiting or has ended.
pub fn waiting<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (waiter, start) = (fiber::spawn(body), Instant::now());
    let waits = |job: &JobInfo| job.id == waiter.id() && matches!(job.state, JobState::Waiting(_));
    while !waiter.is_finished() && !Handle::current().jobs().iter().any(waits) {
        assert!(start.elapsed() < DEADLINE, "the fiber never waited");
        fiber::sleep(Duration::from_millis(1));
    }
    waiter
}

pub fn is_nonblocking(fd: RawFd) -> bool {
    // SAFETY: this command takes no argument.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFL) };
    assert!(flags >= 0);
    flags & libc::O_NONBLOCK != 0
}

/// Whether a future is pending at its first poll. It is dropped after that.
pub fn would_wait(future: impl Future) -> bool {
    pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Makes a FIFO in `dir`.
pub fn fifo(dir: impl AsRef<Path>) -> PathBuf {
    let path = dir.as_ref().join("fifo");
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: the name ends with a NUL.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
    path
}

/// A file with these contents, on a disk: the usual temporary directory may be in memory.
pub fn file_on_disk(contents: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, contents).unwrap();
    file.as_file().sync_all().unwrap();
    evict(&file);
    file
}

/// Drops a file's clean pages from the cache, so that the next read needs the disk.
pub fn evict(file: &impl AsRawFd) {
    let (fd, advice) = (file.as_raw_fd(), libc::POSIX_FADV_DONTNEED);
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::posix_fadvise(fd, 0, 0, advice) }, 0);
}
