//! Corner cases, each run on std's sockets and on ours, which must give the same answers.

use std::fmt::Debug;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use integration_tests::{DEADLINE, eventually, with_deadline};
use socket2::SockRef;

use crate::fixture::{fill, is_nonblocking, pattern};

const ANY_PORT: &str = "127.0.0.1:0";
/// A whole number of the kernel's ticks, so that it reads back as it was set.
const BRIEF: Option<Duration> = Some(Duration::from_millis(20));

/// Makes a test of each function, which compares what its body gives with either set of types.
macro_rules! as_std {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[allow(unused_imports)]
        fn $name() {
            let theirs = with_deadline(|| {
                use std::net::{TcpListener, TcpStream, UdpSocket};
                use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
                format!("{:?}", $body)
            });
            let ours = with_deadline(|| {
                use fiber_bridge::net::*;
                format!("{:?}", $body)
            });
            assert_eq!(ours, theirs);
        }
    )*};
}

macro_rules! tcp_pair {
    () => {{
        let listener = TcpListener::bind(ANY_PORT).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (client, listener.accept().unwrap().0)
    }};
}

fn kind<T>(result: io::Result<T>) -> Result<T, ErrorKind> {
    result.map_err(|error| error.kind())
}

/// Starts `wait` on a thread, calls `end` once that is asleep, and gives the outcome of the wait.
fn ended_by<S: Send + Sync + 'static, T: Debug + Send + 'static>(
    socket: S,
    wait: fn(&S) -> io::Result<T>,
    end: impl FnOnce(&S),
) -> Result<T, ErrorKind> {
    let (socket, (tell, told)) = (Arc::new(socket), mpsc::channel());
    let shared = socket.clone();
    let waiter = thread::spawn(move || {
        tell.send(fs::canonicalize("/proc/thread-self").unwrap().join("status")).unwrap();
        wait(&shared)
    });
    let status = told.recv().unwrap();
    eventually("the call waited", || {
        fs::read_to_string(&status).expect("the call ended early").contains("State:\tS")
    });
    end(&socket);
    kind(waiter.join().unwrap())
}

/// What one write of far more than any buffer holds reports, plain and vectored, and what arrives.
fn write_much(mut writer: impl Write, mut reader: impl Read + Send + 'static) -> [usize; 3] {
    let (bytes, read) =
        (pattern(10 << 20), thread::spawn(move || io::copy(&mut reader, &mut io::sink())));
    let plain = writer.write(&bytes).unwrap();
    let vectored = writer.write_vectored(&[IoSlice::new(&bytes), IoSlice::new(&bytes)]).unwrap();
    drop(writer);
    [plain, vectored, read.join().unwrap().unwrap() as usize]
}

as_std! {
    fn one_write_hands_over_all_its_bytes() {
        let (tcp, unix) = (tcp_pair!(), UnixStream::pair().unwrap());
        [write_much(tcp.0, tcp.1), write_much(unix.0, unix.1)]
    }

    fn a_shutdown_ends_the_wait_for_a_datagram() {
        [Shutdown::Read, Shutdown::Both].map(|how| {
            let [(one, _a), (two, _b), (three, _c)] = [(); 3].map(|()| UnixDatagram::pair().unwrap());
            let (udp, shut) = (UdpSocket::bind(ANY_PORT).unwrap(), |it: &UnixDatagram| it.shutdown(how).unwrap());
            udp.connect(udp.local_addr().unwrap()).unwrap();
            (
                ended_by(one, |it| it.recv(&mut [0]), shut),
                ended_by(two, |it| it.recv_from(&mut [0]), shut),
                ended_by(three, |it| it.recv(&mut [0]), |it| shut(&it.try_clone().unwrap())),
                ended_by(udp, |it| it.peek(&mut [0]), |it| SockRef::from(it).shutdown(how).unwrap()),
            )
        })
    }

    fn datagrams_that_came_before_a_shutdown_are_still_received() {
        let (near, far) = UnixDatagram::pair().unwrap();
        far.send(b"early").unwrap();
        near.shutdown(Shutdown::Read).unwrap();
        let blocking = [(); 3].map(|()| kind(near.recv(&mut [0; 8])));
        near.set_nonblocking(true).unwrap();
        (blocking, kind(near.recv(&mut [0; 8])), kind(far.send(b"late")))
    }

    fn a_shutdown_by_either_end_ends_a_write_to_a_full_unix_stream() {
        let flood = |mut stream: &UnixStream| stream.write_all(&vec![0; 8 << 20]);
        [(0, Shutdown::Write), (0, Shutdown::Both), (1, Shutdown::Write), (2, Shutdown::Read), (2, Shutdown::Both)]
            .map(|(end, how)| {
                let (near, far) = UnixStream::pair().unwrap();
                let clone = near.try_clone().unwrap();
                ended_by(near, flood, |near| [near, &clone, &far][end].shutdown(how).unwrap())
            })
    }

    fn a_shutdown_ends_the_wait_for_a_connection() {
        let directory = tempfile::tempdir().unwrap();
        let tcp = TcpListener::bind(ANY_PORT).unwrap();
        let unix = UnixListener::bind(directory.path().join("socket")).unwrap();
        let shut = |it: &dyn AsFd| SockRef::from(&it.as_fd()).shutdown(Shutdown::Read).unwrap();
        (
            ended_by(tcp, |it| it.accept().map(drop), |it| shut(it)),
            ended_by(unix, |it| it.accept().map(drop), |it| shut(it)),
        )
    }

    fn empty_buffers_on_quiet_full_and_closed_streams() {
        fn answers(mut stream: impl Read + Write) -> [Result<usize, ErrorKind>; 4] {
            let read = [stream.read(&mut []), stream.read_vectored(&mut [IoSliceMut::new(&mut [])])];
            let [a, b] = read.map(kind);
            [a, b, kind(stream.write(&[])), kind(stream.write_vectored(&[IoSlice::new(&[])]))]
        }
        macro_rules! in_each_state {
            ($pair:expr) => {{
                let (near, _far) = $pair;
                near.set_read_timeout(BRIEF).and(near.set_write_timeout(BRIEF)).unwrap();
                let quiet = answers(&near);
                fill(&near);
                let full = answers(&near);
                near.shutdown(Shutdown::Both).unwrap();
                (quiet, full, answers(&near))
            }};
        }
        let (near, _far) = tcp_pair!();
        near.set_read_timeout(BRIEF).unwrap();
        let peeks = [false, true].map(|mode| kind(near.set_nonblocking(mode).and(near.peek(&mut []))));
        (in_each_state!(tcp_pair!()), in_each_state!(UnixStream::pair().unwrap()), peeks)
    }

    fn a_datagram_that_is_too_large_fails_at_once_on_a_full_socket() {
        let (near, _far) = UnixDatagram::pair().unwrap();
        near.set_write_timeout(BRIEF).unwrap();
        while near.send(&[0; 1024]).is_ok() {}
        near.set_write_timeout(None).unwrap();
        near.send(&vec![0; 32 << 20]).map_err(|error| error.raw_os_error())
    }

    fn a_listeners_timeout_limits_accept_and_is_inherited() {
        let listener = std::net::TcpListener::bind(ANY_PORT).unwrap();
        SockRef::from(&listener).set_read_timeout(BRIEF).unwrap();
        let listener = TcpListener::from(OwnedFd::from(listener));
        let nobody = kind(listener.accept().map(drop));
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut stream, _) = std::iter::repeat_with(|| listener.accept()).flatten().next().unwrap();
        (nobody, stream.read_timeout(), stream.write_timeout(), kind(stream.read(&mut [0])))
    }

    fn clones_and_descriptors_share_a_sockets_timeouts() {
        let (near, _far) = UnixStream::pair().unwrap();
        let mut clone = near.try_clone().unwrap();
        near.set_read_timeout(BRIEF).unwrap();
        let seen = (clone.read_timeout(), kind(clone.read(&mut [0])));
        (seen, SockRef::from(&near).read_timeout(), kind(near.set_read_timeout(Some(Duration::ZERO))))
    }

    fn a_descriptor_that_is_given_away_has_the_mode_that_was_set() {
        [false, true].map(|nonblocking| {
            let (near, _far) = tcp_pair!();
            near.set_nonblocking(nonblocking).unwrap();
            is_nonblocking(OwnedFd::from(near).as_raw_fd())
        })
    }

    fn a_drop_heeds_so_linger() {
        let (near, mut far) = tcp_pair!();
        SockRef::from(&near).set_linger(Some(Duration::ZERO)).unwrap();
        drop(near);
        let reset = kind(far.read(&mut [0]));

        let (near, mut far) = tcp_pair!();
        SockRef::from(&near).set_linger(Some(DEADLINE)).unwrap();
        near.set_write_timeout(BRIEF).unwrap();
        let (written, mut received) = (fill(&near), Vec::new());
        let close = |it: &std::sync::Mutex<Option<TcpStream>>| Ok(it.lock().unwrap().take().map(drop));
        let read = |_: &_| drop(far.read_to_end(&mut received));
        (reset, ended_by(Some(near).into(), close, read), received.len() == written)
    }

    fn reading_to_the_end_keeps_what_came_before_an_error() {
        let inputs = [("é".as_bytes(), true), ("é".as_bytes(), false), (b"\xC3", true), (b"\xC3", false)];
        let texts = inputs.map(|(bytes, ends)| {
            let ((mut near, mut far), mut text) = (UnixStream::pair().unwrap(), String::from("old"));
            near.set_read_timeout(BRIEF).and(far.write_all(bytes)).unwrap();
            let _open = (!ends).then_some(far);
            (kind(near.read_to_string(&mut text)), text)
        });
        let ((mut near, mut far), mut bytes) = (UnixStream::pair().unwrap(), vec![7]);
        thread::spawn(move || far.write_all(&pattern(1 << 20)).and_then(|()| write!(far, "{ANY_PORT:>20}")));
        (texts, kind(near.read_to_end(&mut bytes)), bytes[1..=1 << 20] == pattern(1 << 20), bytes.split_off(1 << 20))
    }
}
