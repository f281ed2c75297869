//! Hooked writes that begin after a cancellation.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use fiber_bridge::JoinHandle;
use libc::ECANCELED;

use crate::fixture::*;

/// Runs `cleanup` in a hooked fiber whose wait has just been cancelled.
fn after_cancel<T: Send + 'static>(cleanup: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let (near, far) = tcp();
    let fiber = blocked_in(move || {
        assert_eq!(read_byte(&near), Err(ECANCELED));
        drop(far);
        cleanup()
    });
    fiber.cancel();
    fiber
}

#[test]
fn a_flush_that_has_to_wait_for_its_reader_is_finished() {
    const LENGTH: usize = 1 << 19;
    in_fiber(|| {
        let (socket, pipe) = (UnixStream::pair().unwrap(), io::pipe().unwrap());
        let ends: [(Box<dyn Read>, Box<dyn Write + Send>); 2] =
            [(Box::new(socket.0), Box::new(socket.1)), (Box::new(pipe.0), Box::new(pipe.1))];
        for (mut reader, mut writer) in ends {
            let flush = after_cancel(move || errno(writer.write_all(&vec![7; LENGTH])));
            let received = hooked(|| reader.read_exact(&mut vec![0; LENGTH]).is_ok());
            assert_eq!((flush.join().unwrap(), received), (Ok(()), true));
        }
    });
}

#[test]
fn a_peer_that_has_stalled_does_not_keep_the_fiber() {
    in_fiber(|| {
        let (mut near, _far) = UnixStream::pair().unwrap();
        let flush = after_cancel(move || errno(near.write_all(&vec![0; 4 << 20])));
        assert_eq!(flush.join().unwrap(), Err(ECANCELED));
    });
}

#[test]
fn a_loop_of_writes_that_never_wait_ends() {
    in_fiber(|| {
        let sink = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let send = move || errno(sink.send_to(b"x", sink.local_addr().unwrap()));
        let sends = after_cancel(|| std::iter::repeat_with(send).position(|sent| sent.is_err()));
        assert!(sends.join().unwrap() > Some(256), "a turn's end does not cut the grace short");
    });
}
