//! Closing, flushing on the way out, and running out of descriptors.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::time::Duration;

use fiber_bridge::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use fiber_bridge::{fiber, fs};
use integration_tests::{DEADLINE, passes_in_child, process, with_deadline};

use crate::fixture::{listener, pattern, runtime, tcp_pair, waiting, would_wait};

/// More than a socket holds, so that writing it has to wait.
const LONG: usize = 2 << 20;

/// Writes its bytes when it is dropped, and reports whether that ended in time.
struct FlushOnDrop<W: Write> {
    to: W,
    limit: Duration,
    report: mpsc::Sender<bool>,
}

impl<W: Write> Drop for FlushOnDrop<W> {
    fn drop(&mut self) {
        let flush = || self.to.write_all(&pattern(LONG));
        let flushed = fiber::shield(|| fiber::timeout(self.limit, flush));
        self.report.send(flushed.is_ok_and(|written| written.is_ok())).unwrap();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Return,
    Panic,
    Cancel,
    Shutdown,
}

const ENDINGS: [Ending; 4] = [Ending::Return, Ending::Panic, Ending::Cancel, Ending::Shutdown];

/// Ends a fiber that holds a [`FlushOnDrop`], and gives its report.
fn flush(to: impl Write + Send + 'static, limit: Duration, ending: Ending) -> bool {
    let (runtime, (report, reported)) = (runtime(1), mpsc::channel());
    let body = move || {
        let _flush = FlushOnDrop { to, limit, report };
        match ending {
            Ending::Return => {}
            Ending::Panic => panic!("on purpose"),
            Ending::Cancel | Ending::Shutdown => fiber::sleep(Duration::MAX),
        }
    };
    let fiber = runtime.handle().enter(|| waiting(body));
    match ending {
        Ending::Cancel => fiber.cancel(),
        Ending::Shutdown => assert!(runtime.shutdown(DEADLINE).remaining.is_empty()),
        Ending::Return | Ending::Panic => {}
    }
    reported.recv().unwrap()
}

#[test]
fn a_destructor_flushes_a_socket_however_its_fiber_ends() {
    for ending in ENDINGS {
        with_deadline(move || {
            let (mut near, far) = UnixStream::pair().unwrap();
            let reader = fiber::spawn(move || {
                let mut received = Vec::new();
                near.read_to_end(&mut received).map(|_| received)
            });
            assert!(flush(far, DEADLINE, ending), "{ending:?}");
            assert!(reader.join().unwrap().unwrap() == pattern(LONG), "{ending:?}");

            let (_unread, far) = UnixStream::pair().unwrap();
            assert!(!flush(far, Duration::from_millis(10), ending), "{ending:?}");
        });
    }
}

#[test]
fn a_destructor_flushes_a_file_however_its_fiber_ends() {
    for ending in ENDINGS {
        with_deadline(move || {
            let file = tempfile::NamedTempFile::new().unwrap();
            assert!(flush(fs::File::from(file.reopen().unwrap()), DEADLINE, ending), "{ending:?}");
            assert!(std::fs::read(file).unwrap() == pattern(LONG), "{ending:?}");
        });
    }
}

/// A socket cannot be closed under its waiter, which borrows it. A clone can.
#[test]
fn a_reused_number_gets_nothing_of_its_last_owners() {
    passes_in_child(|| {
        let test = || {
            let (old, mut old_peer) = UnixStream::pair().unwrap();
            let clone = old.try_clone().unwrap();
            let first = waiting(|| io::read_to_string(clone).unwrap());
            assert!(would_wait(old.read_async(&mut [0])));
            let number = old.as_raw_fd();
            drop(old);

            let (new, mut new_peer) = UnixStream::pair().unwrap();
            assert_eq!(new.as_raw_fd(), number);
            let second = waiting(|| io::read_to_string(new).unwrap());
            new_peer.write_all(b"new").and_then(|()| old_peer.write_all(b"old")).unwrap();
            drop((old_peer, new_peer));
            assert_eq!([first, second].map(|reader| reader.join().unwrap()), ["old", "new"]);
        };
        runtime(1).spawn_fiber(test).join().unwrap();
    });
}

#[test]
fn out_of_descriptors_each_call_says_so_and_nothing_is_lost() {
    passes_in_child(|| {
        let test = || {
            let (listener, (client, mut server)) = (listener(), tcp_pair());
            let address = listener.local_addr().unwrap();
            TcpStream::connect(address).unwrap().write_all(b"queued").unwrap();
            process::set_limit(libc::RLIMIT_NOFILE, 64);
            let hoard: Vec<_> = std::iter::from_fn(|| listener.try_clone().ok()).collect();

            let errors = [
                listener.accept().unwrap_err(),
                TcpStream::connect(address).unwrap_err(),
                TcpListener::bind("127.0.0.1:0").unwrap_err(),
                UdpSocket::bind("127.0.0.1:0").unwrap_err(),
                UnixStream::pair().unwrap_err(),
                fs::File::open("/dev/null").unwrap_err(),
            ];
            assert_eq!(errors.map(|error| error.raw_os_error()), [Some(libc::EMFILE); 6]);
            let reader = waiting(move || (io::read_to_string((&client).take(5)).unwrap(), client));
            server.write_all(b"still").unwrap();
            assert_eq!(reader.join().unwrap().0, "still");

            drop(hoard);
            assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "queued");
        };
        runtime(1).spawn_fiber(test).join().unwrap();
    });
}
