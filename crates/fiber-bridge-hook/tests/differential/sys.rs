//! libc's calls, with their results in a form that can be compared.

use std::io::{IoSlice, IoSliceMut};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use libc::c_int;
use socket2::{Domain, Socket, Type};

/// A count, or `errno`.
pub type Outcome = Result<usize, c_int>;

/// Makes a call whose arguments are valid. If it succeeds, `errno` must be as it was.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {{
        const UNTOUCHED: libc::c_int = 4321;
        #[allow(unused_unsafe)]
        // SAFETY: the cases pass live buffers with their lengths, or null where that is an error.
        let (result, errno) = unsafe {
            *libc::__errno_location() = UNTOUCHED;
            (libc::$name($($argument),*), *libc::__errno_location())
        };
        assert!(result < 0 || errno == UNTOUCHED, "{} left errno at {errno}", stringify!($name));
        usize::try_from(result).map_err(|_| errno)
    }};
}
pub(crate) use call;

pub fn tcp() -> (Socket, Socket) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (near.into(), listener.accept().unwrap().0.into())
}

pub fn unix() -> (Socket, Socket) {
    Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap()
}

pub const STREAMS: [fn() -> (Socket, Socket); 2] = [tcp, unix];

/// Bytes in which a piece that is lost, repeated or moved shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

pub fn flags_of(fd: &impl AsRawFd) -> Outcome {
    call!(fcntl(fd.as_raw_fd(), libc::F_GETFL))
}

pub fn message<T>(buffers: &mut [T]) -> libc::msghdr {
    // SAFETY: all zeros are a valid `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (buffers.as_mut_ptr().cast(), buffers.len());
    message
}

/// The calls that move bytes. The first two take no flags, and work on any descriptor.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Plain,
    Vector,
    Flags,
    Address,
    Message,
}

pub const FORMS: [Form; 5] = [Form::Plain, Form::Vector, Form::Flags, Form::Address, Form::Message];

impl Form {
    pub fn read(self, fd: &impl AsRawFd, length: usize, flags: c_int) -> Result<Vec<u8>, c_int> {
        let (fd, mut bytes) = (fd.as_raw_fd(), vec![0_u8; length]);
        let mut from = ([0_u64; 16], 128);
        let count = match self {
            Form::Plain => call!(read(fd, bytes.as_mut_ptr().cast(), length)),
            Form::Flags => call!(recv(fd, bytes.as_mut_ptr().cast(), length, flags)),
            Form::Address => {
                let address = from.0.as_mut_ptr().cast();
                call!(recvfrom(fd, bytes.as_mut_ptr().cast(), length, flags, address, &mut from.1))
            }
            Form::Vector | Form::Message => {
                let (front, back) = bytes.split_at_mut(length / 3);
                let mut parts = [front, &mut [], back].map(IoSliceMut::new);
                match self {
                    Form::Vector => call!(readv(fd, parts.as_mut_ptr().cast(), 3)),
                    _ => call!(recvmsg(fd, &mut message(&mut parts), flags)),
                }
            }
        };
        bytes.resize(count?, 0);
        Ok(bytes)
    }

    pub fn write(self, fd: &impl AsRawFd, bytes: &[u8], flags: c_int) -> Outcome {
        let (fd, start, length) = (fd.as_raw_fd(), bytes.as_ptr().cast(), bytes.len());
        let (front, back) = bytes.split_at(length / 3);
        let mut parts = [front, &[], back].map(IoSlice::new);
        match self {
            Form::Plain => call!(write(fd, start, length)),
            Form::Vector => call!(writev(fd, parts.as_ptr().cast(), 3)),
            Form::Flags => call!(send(fd, start, length, flags)),
            Form::Address => call!(sendto(fd, start, length, flags, std::ptr::null(), 0)),
            Form::Message => call!(sendmsg(fd, &message(&mut parts), flags)),
        }
    }
}

pub fn read(fd: &impl AsRawFd, length: usize) -> Result<Vec<u8>, c_int> {
    Form::Plain.read(fd, length, 0)
}

pub fn write(fd: &impl AsRawFd, bytes: &[u8]) -> Outcome {
    Form::Plain.write(fd, bytes, 0)
}

pub fn read_to_end(mut from: impl std::io::Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).unwrap();
    bytes
}
