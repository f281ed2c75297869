//! What the kernel says about a descriptor. Nothing is remembered, as another process may change it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use parking_lot::Mutex;

use crate::forking::PerProcess;
use crate::hook::{checked, fail, is};
use crate::thread::interrupt::admitting_handlers;

/// The files that are in [`Fd::if_ready`], and since when.
static IN_CALL: PerProcess<Mutex<BTreeMap<FileId, Instant>>> =
    PerProcess::new(Mutex::new(BTreeMap::new()));
/// A call that has been there for longer keeps no other out, as a signal handler may have jumped out of it.
const LONGEST_CALL: Duration = Duration::from_secs(1);
type FileId = (libc::dev_t, libc::ino_t, Option<RawFd>);

/// # Safety
///
/// As for [`PerProcess::renew`].
pub(crate) unsafe fn forget_all() {
    // SAFETY: passed on to the caller.
    unsafe { IN_CALL.renew(Mutex::default()) };
}

/// A number that may or may not be open.
#[derive(Clone, Copy)]
pub(crate) struct Fd(pub(crate) RawFd);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Socket,
    Pipe,
    /// An eventfd, a timerfd, or another descriptor that has no file type.
    Event,
    /// A terminal, or another character device.
    Device,
    /// A file, or nothing at all.
    Other,
}

/// What a call does with its descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
    Connect,
}

impl Direction {
    pub(crate) fn event(self) -> i16 {
        match self {
            Direction::In => libc::POLLIN,
            Direction::Out | Direction::Connect => libc::POLLOUT,
        }
    }

    pub(crate) fn timeout_option(self) -> c_int {
        match self {
            Direction::In => libc::SO_RCVTIMEO,
            Direction::Out | Direction::Connect => libc::SO_SNDTIMEO,
        }
    }
}

impl Fd {
    pub(crate) fn kind(self) -> Kind {
        match self.status().map(|status| status.st_mode & libc::S_IFMT) {
            Ok(libc::S_IFSOCK) => Kind::Socket,
            Ok(libc::S_IFIFO) => Kind::Pipe,
            Ok(libc::S_IFCHR) => Kind::Device,
            Ok(0) => Kind::Event,
            _ => Kind::Other,
        }
    }

    pub(crate) fn status(self) -> io::Result<libc::stat> {
        // SAFETY: all zeros are a valid `stat`, and the call writes nothing else.
        unsafe {
            let mut status = mem::zeroed();
            checked(libc::fstat(self.0, &mut status)).map(|_| status)
        }
    }

    pub(crate) fn flags(self) -> io::Result<c_int> {
        // SAFETY: the command takes no argument.
        checked(unsafe { libc::fcntl(self.0, libc::F_GETFL) })
    }

    /// Whether it is in `/proc`, `/sys` or a cgroup.
    pub(crate) fn is_kernels_file(self) -> bool {
        let systems = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC, libc::CGROUP2_SUPER_MAGIC];
        // SAFETY: all zeros are a valid `statfs`, and the call writes nothing else.
        unsafe {
            let mut status: libc::statfs = mem::zeroed();
            libc::fstatfs(self.0, &mut status) == 0 && systems.contains(&status.f_type)
        }
    }

    pub(crate) fn is_epoll(self) -> bool {
        // SAFETY: the kernel checks the pointer, and keeps an event that it cannot deliver.
        let events = checked(unsafe { libc::epoll_wait(self.0, ptr::null_mut(), 1, 0) });
        events.err().is_none_or(|error| is(&error, libc::EFAULT))
    }

    /// Whether it is standard output or error. Those wait on a kernel thread, where no cancellation
    /// fails them, since `println!` would panic.
    pub(crate) fn is_output(self) -> bool {
        matches!(self.0, libc::STDOUT_FILENO | libc::STDERR_FILENO)
    }

    pub(crate) fn is_open(self) -> bool {
        self.flags().is_ok()
    }

    /// Whether it is open, and its calls wait.
    pub(crate) fn is_blocking(self) -> bool {
        self.flags().is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
    }

    /// Makes one call with `O_NONBLOCK` set, and puts the flags back.
    pub(crate) fn nonblocking<T>(self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        // SAFETY: the command takes an integer.
        let set = |flags: c_int| checked(unsafe { libc::fcntl(self.0, libc::F_SETFL, flags) });
        let flags = self.flags()?;
        set(flags | libc::O_NONBLOCK)?;
        let result = call();
        set(flags)?;
        result
    }

    /// Opens the same pipe again, with `O_NONBLOCK`. That leaves this one's flags alone.
    pub(crate) fn nonblocking_twin(self) -> io::Result<File> {
        let flags = self.flags()?;
        let mode = flags & libc::O_ACCMODE;
        // A pipe in packet mode cannot be opened as one.
        if flags & libc::O_DIRECT != 0 {
            return fail(libc::EINVAL);
        }
        let mut options = File::options();
        options.read(mode != libc::O_WRONLY).write(mode != libc::O_RDONLY);
        options.custom_flags(libc::O_NONBLOCK).open(format!("/proc/thread-self/fd/{}", self.0))
    }

    /// Whether a call that needs one of `events` would block now.
    pub(crate) fn would_block(self, events: i16) -> bool {
        self.events(events) == 0 && self.is_blocking()
    }

    /// Which of `events` it has now, with any error or hang-up.
    pub(crate) fn events(self, events: i16) -> i16 {
        let mut entry = libc::pollfd { fd: self.0, events, revents: 0 };
        // SAFETY: the pointer is to one entry.
        unsafe { libc::poll(&mut entry, 1, 0) };
        entry.revents
    }

    /// Makes a call that has no non-blocking form if one of `events` is there, and otherwise gives
    /// `EAGAIN`. No other hook can use the event up in between.
    pub(crate) fn if_ready<T>(
        self,
        events: i16,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let status = self.status()?;
        // A file may have several numbers, but those that have no type share one inode.
        let number = (status.st_mode & libc::S_IFMT == 0).then_some(self.0);
        let file = (status.st_dev, status.st_ino, number);
        // Not waited for: the other call blocks if another process has taken its event.
        let mut in_call = IN_CALL.lock();
        if in_call.get(&file).is_some_and(|since| since.elapsed() < LONGEST_CALL) {
            return fail(libc::EAGAIN);
        }
        in_call.insert(file, Instant::now());
        drop(in_call);
        let result = (self.events(events) != 0).then(|| admitting_handlers(call)).flatten();
        IN_CALL.lock().remove(&file);
        result.unwrap_or(fail(libc::EAGAIN))
    }

    /// Whether it has no file type, and is of a kind whose reads block exactly when it is not ready.
    /// That is not so for all: a perf counter can always be read.
    pub(crate) fn is_event_queue(self) -> bool {
        let kinds = ["inotify", "[eventfd]", "[signalfd]", "[timerfd]"];
        let link = fs::read_link(format!("/proc/thread-self/fd/{}", self.0)).unwrap_or_default();
        link.to_str()
            .and_then(|it| it.strip_prefix("anon_inode:"))
            .is_some_and(|it| kinds.contains(&it))
    }

    /// A socket's integer option.
    pub(crate) fn option(self, name: c_int) -> Option<c_int> {
        self.read_option(name, 0)
    }

    /// A socket's `SO_RCVTIMEO` or `SO_SNDTIMEO`, if it is set.
    pub(crate) fn timeout(self, name: c_int) -> Option<Duration> {
        let time = self.read_option(name, libc::timeval { tv_sec: 0, tv_usec: 0 })?;
        Some(Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
            .filter(|time| !time.is_zero())
    }

    /// `T` must be made of integers.
    fn read_option<T>(self, name: c_int, mut value: T) -> Option<T> {
        let (pointer, mut length) = ((&raw mut value).cast(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the pointer and length are those of `value`, for which any bytes are valid.
        let result =
            unsafe { libc::getsockopt(self.0, libc::SOL_SOCKET, name, pointer, &mut length) };
        (result == 0).then_some(value)
    }

    pub(crate) fn is_stream(self) -> bool {
        self.option(libc::SO_TYPE) == Some(libc::SOCK_STREAM)
    }

    /// How many bytes are there to be read.
    pub(crate) fn unread(self) -> usize {
        let mut count: c_int = 0;
        // SAFETY: the request writes one integer.
        unsafe { libc::ioctl(self.0, libc::FIONREAD, &mut count) };
        count as usize
    }

    /// Whether it is a socket that has a peer.
    pub(crate) fn is_connected(self) -> bool {
        self.address_length(libc::getpeername).is_some()
    }

    /// Whether it comes from `socketpair`.
    pub(crate) fn is_unnamed_pair(self) -> bool {
        let unnamed = |query| self.address_length(query) == Some(size_of::<libc::sa_family_t>());
        unnamed(libc::getpeername) && unnamed(libc::getsockname)
    }

    fn address_length(
        self,
        query: unsafe extern "C" fn(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int,
    ) -> Option<usize> {
        let mut length = 0;
        // SAFETY: with a length of zero, only the address's true length is written.
        (unsafe { query(self.0, ptr::dangling_mut(), &mut length) } == 0).then_some(length as usize)
    }

    /// [Severs](Self::sever) the connections that an epoll instance watches, and says whether there
    /// were any. A `socketpair` is how an event loop wakes itself.
    pub(crate) fn sever_members(self) -> bool {
        let connection = |line: &str| {
            let fd: RawFd = line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok()?;
            let inode = line.split_once(" ino:")?.1.split(' ').next()?;
            // SAFETY: the command takes an integer, and what it returns is a new descriptor.
            let own = unsafe {
                OwnedFd::from_raw_fd(checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0)).ok()?)
            };
            let fd = Fd(own.as_raw_fd());
            // The number may have come to stand for another file.
            let is_same = u64::from_str_radix(inode, 16).ok()? == fd.status().ok()?.st_ino;
            (is_same && fd.is_connected() && !fd.is_unnamed_pair()).then_some(own)
        };
        let members =
            fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", self.0)).unwrap_or_default();
        members.lines().filter_map(connection).map(|own| Fd(own.as_raw_fd()).sever()).count() > 0
    }

    /// Ends a connection on which a request was abandoned, so that its answer is never read.
    pub(crate) fn sever(self) {
        if !self.is_connected() {
            return;
        }
        // A shutdown leaves what has arrived to be read. The count is bounded because datagrams
        // can still come in.
        let mut sink = vec![0_u8; 1 << 16];
        // SAFETY: the pointer and length are those of `sink`.
        unsafe {
            libc::shutdown(self.0, libc::SHUT_RDWR);
            for _ in 0..1 << 16 {
                let flags = libc::MSG_DONTWAIT;
                if libc::recv(self.0, sink.as_mut_ptr().cast(), sink.len(), flags) <= 0 {
                    break;
                }
            }
        }
    }
}
