//! Moving bytes on sockets.

use std::io::{IoSlice, IoSliceMut, Seek, Write};
use std::net::{Shutdown, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use libc::{EAGAIN, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use socket2::Socket;

use crate::harness::{BRIEF, alike, blocked_in, timing_out, when_blocked};
use crate::sys::*;

const LARGE: usize = 10 << 20;

fn on_streams(case: impl Fn(fn() -> (Socket, Socket), Form)) {
    STREAMS.into_iter().for_each(|pair| FORMS.into_iter().for_each(|form| case(pair, form)));
}

#[test]
fn a_read_waits_for_data_and_then_for_the_end() {
    on_streams(|pair, form| {
        let seen = alike(move || {
            let (near, far) = pair();
            let before = flags_of(&near);
            let sender = when_blocked(move || (write(&far, b"hello"), far));
            let data = form.read(&near, 64, 0);
            let far = sender.join();
            when_blocked(move || drop(far));
            (data, form.read(&near, 64, 0), flags_of(&near) == before)
        });
        assert_eq!(seen, (Ok(b"hello".to_vec()), Ok(Vec::new()), true));
    });
}

#[test]
fn a_large_write_is_whole() {
    on_streams(|pair, form| {
        let seen = alike(move || {
            let (near, far) = pair();
            let reader = when_blocked(move || read_to_end(far) == pattern(LARGE));
            let written = form.write(&near, &pattern(LARGE), 0);
            drop(near);
            (written, reader.join())
        });
        assert_eq!(seen, (Ok(LARGE), true));
    });
}

#[test]
fn timeouts_give_what_was_moved_or_eagain() {
    on_streams(|pair, form| {
        let seen = alike(move || {
            let (near, _far) = pair();
            near.set_read_timeout(Some(BRIEF)).unwrap();
            near.set_write_timeout(Some(BRIEF)).unwrap();
            near.set_send_buffer_size(1 << 16).unwrap();
            let bytes = pattern(LARGE);
            let read = timing_out(|| form.read(&near, 8, 0));
            let partial = timing_out(|| form.write(&near, &bytes, 0));
            let full = std::iter::repeat_with(|| form.write(&near, &bytes, 0)).find(Result::is_err);
            (read, partial.map(|count| (1..LARGE).contains(&count)), full)
        });
        assert_eq!(seen, (Err(EAGAIN), Ok(true), Some(Err(EAGAIN))));
    });
}

#[test]
fn the_callers_own_nonblocking_is_kept_through_any_descriptor() {
    on_streams(|pair, form| {
        let seen = alike(move || {
            let (near, far) = pair();
            let clone = near.try_clone().unwrap();
            clone.set_nonblocking(true).unwrap();
            let empty = form.read(&near, 8, 0);
            let short = form.write(&near, &pattern(4 * LARGE), 0).map(|count| count < 4 * LARGE);
            clone.set_nonblocking(false).unwrap();
            let asked = Form::Flags.read(&near, 8, MSG_DONTWAIT);
            let sender = when_blocked(move || (write(&far, b"x"), far));
            let waited = form.read(&near, 8, 0);
            drop(sender.join());
            (empty, short, asked, waited)
        });
        assert_eq!(seen, (Err(EAGAIN), Ok(true), Err(EAGAIN), Ok(b"x".to_vec())));
    });
}

#[test]
fn waitall_waits_until_full_or_the_end_or_the_timeout() {
    for (pair, form) in STREAMS.into_iter().flat_map(|it| FORMS[2..].iter().map(move |&f| (it, f)))
    {
        let seen = alike(move || {
            let (near, far) = pair();
            let sender = when_blocked(move || (write(&far, &pattern(LARGE + 3)), far));
            let whole = form.read(&near, LARGE, MSG_WAITALL) == Ok(pattern(LARGE));
            let (_, far) = sender.join();
            Form::Flags.read(&near, 1, MSG_PEEK).unwrap();
            near.set_read_timeout(Some(BRIEF)).unwrap();
            let timed_out = timing_out(|| form.read(&near, 9, MSG_WAITALL)).map(|it| it.len() <= 3);
            near.set_read_timeout(None).unwrap();
            when_blocked(move || write(&far, b"end"));
            (whole, timed_out, form.read(&near, 9, MSG_WAITALL).map(|it| it.ends_with(b"end")))
        });
        assert_eq!(seen, (true, Ok(true), Ok(true)));
    }
}

#[test]
fn a_peek_with_waitall_waits_on_tcp_only() {
    let seen = STREAMS.map(|pair| {
        alike(move || {
            let (near, far) = pair();
            write(&far, b"ab").unwrap();
            let sender = when_blocked(move || write(&far, b"cd"));
            let peeked = Form::Flags.read(&near, 4, MSG_PEEK | MSG_WAITALL);
            sender.join().unwrap();
            (peeked, Form::Flags.read(&near, 9, MSG_PEEK | MSG_WAITALL))
        })
    });
    let all = Ok(b"abcd".to_vec());
    assert_eq!(seen, [(all.clone(), all.clone()), (Ok(b"ab".to_vec()), all)]);
}

#[test]
fn a_read_waits_for_the_low_water_mark() {
    for pair in STREAMS {
        let seen = alike(move || {
            let (near, far) = pair();
            let (fd, mark) = (near.as_raw_fd(), ptr::from_ref(&4).cast());
            call!(setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark, 4)).unwrap();
            write(&far, b"ab").unwrap();
            let sender = when_blocked(move || (write(&far, b"cdef"), far));
            (read(&near, 64), sender.join().0)
        });
        assert_eq!(seen, (Ok(b"abcdef".to_vec()), Ok(4)));
    }
}

#[test]
fn a_reset_after_part_of_a_transfer_is_left_for_the_next_call() {
    let reset = |far: Socket| {
        far.set_linger(Some(Duration::ZERO)).unwrap();
        when_blocked(move || drop(far));
    };
    let seen = alike(move || {
        let ((writer, far), bytes) = (tcp(), pattern(4 * LARGE));
        reset(far);
        let written = write(&writer, &bytes).map(|count| count < bytes.len());
        let (reader, far) = tcp();
        write(&far, b"ab").unwrap();
        reset(far);
        let partial = Form::Flags.read(&reader, 9, MSG_WAITALL);
        (written, write(&writer, b"x"), write(&writer, b"x"), partial, read(&reader, 9))
    });
    let (reset, ab) = (libc::ECONNRESET, b"ab".to_vec());
    assert_eq!(seen, (Ok(true), Err(reset), Err(libc::EPIPE), Ok(ab), Err(reset)));
}

#[test]
fn several_parties_share_a_descriptor() {
    for pair in STREAMS {
        let seen = alike(move || {
            let (near, far) = pair();
            let near = Arc::new(near);
            let reader = |near: Arc<Socket>| blocked_in(move || read(&*near, 1).unwrap()[0]);
            let readers = [(); 8].map(|()| reader(near.clone()));
            let writer = blocked_in(move || write(&*near, &vec![0; 4 * LARGE]));
            write(&far, &pattern(8)).unwrap();
            let mut bytes = readers.map(|reader| reader.join());
            bytes.sort();
            (bytes.to_vec(), read_to_end(far).len(), writer.join())
        });
        assert_eq!(seen, (pattern(8), 4 * LARGE, Ok(4 * LARGE)));
    }
}

#[test]
fn a_shutdown_ends_a_blocked_read() {
    let udp = || {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (near, far) = (bind(), bind());
        near.connect(far.local_addr().unwrap()).unwrap();
        (near.into(), far.into())
    };
    for pair in [tcp, unix, udp] {
        let seen = alike(move || {
            let (near, _far) = pair();
            let clone = near.try_clone().unwrap();
            when_blocked(move || clone.shutdown(Shutdown::Read));
            read(&near, 8)
        });
        assert_eq!(seen, Ok(Vec::new()));
    }
}

#[test]
fn datagrams_keep_their_bounds_and_their_sender() {
    let seen = alike(|| {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (near, far) = (bind(), bind());
        let (to, from) = (near.local_addr().unwrap(), far.local_addr().unwrap());
        when_blocked(move || {
            ["first", "", "truncated", "ab"].map(|it| far.send_to(it.as_ref(), to))
        });
        let first = near.recv_from(&mut [0; 64]).unwrap() == (5, from);
        let length = |length, flags| Form::Message.read(&near, length, flags).map(|it| it.len());
        (first, length(8, 0), length(2, libc::MSG_TRUNC), length(8, MSG_WAITALL))
    });
    assert_eq!(seen, (true, Ok(0), Ok(9), Ok(2)));
}

#[test]
fn descriptors_are_sent_once_and_end_a_waitall() {
    /// A `cmsghdr` with room for two descriptors.
    #[repr(C)]
    #[derive(Default)]
    struct Control(usize, i32, i32, [i32; 2]);

    let seen = alike(|| {
        let (near, far) = unix();
        let sender = when_blocked(move || {
            let mut control = Control(20, libc::SOL_SOCKET, libc::SCM_RIGHTS, [2, 0]);
            let bytes = pattern(LARGE);
            let mut parts = [IoSlice::new(&bytes)];
            let mut header = message(&mut parts);
            (header.msg_control, header.msg_controllen) = ((&raw mut control).cast(), 24);
            call!(sendmsg(far.as_raw_fd(), &header, 0))
        });
        let mut bytes = vec![0; LARGE];
        let mut receive = || {
            let (mut control, mut parts) = (Control::default(), [IoSliceMut::new(&mut bytes)]);
            let mut header = message(&mut parts);
            (header.msg_control, header.msg_controllen) = ((&raw mut control).cast(), 24);
            let count = call!(recvmsg(near.as_raw_fd(), &mut header, MSG_WAITALL)).unwrap();
            // SAFETY: the kernel has just made the descriptor.
            let fd =
                (header.msg_controllen > 0).then(|| unsafe { OwnedFd::from_raw_fd(control.3[0]) });
            (count, fd.is_some())
        };
        let (first, rest) = (receive(), receive());
        (first.1, rest.1, first.0 + rest.0, sender.join())
    });
    assert_eq!(seen, (true, false, LARGE, Ok(LARGE)));
}

#[test]
fn sendfile_is_whole_and_moves_the_right_offset() {
    for pair in STREAMS {
        let seen = alike(move || {
            let ((near, far), mut file) = (pair(), tempfile::tempfile().unwrap());
            file.write_all(&pattern(LARGE)).unwrap();
            file.rewind().unwrap();
            let reader = when_blocked(move || read_to_end(far));
            let (to, from, mut offset) = (near.as_raw_fd(), file.as_raw_fd(), 100);
            let counts = [
                call!(sendfile(to, from, ptr::null_mut(), 100)),
                call!(sendfile64(to, from, &mut offset, usize::MAX / 4)),
                call!(sendfile(to, from, &mut offset, 1)),
                call!(sendfile(to, from, &mut -1, 1)),
                call!(sendfile(to, -1, ptr::null_mut(), 1)),
            ];
            drop(near);
            (counts, offset, file.stream_position().unwrap(), reader.join() == pattern(LARGE))
        });
        let counts = [Ok(100), Ok(LARGE - 100), Ok(0), Err(libc::EINVAL), Err(libc::EBADF)];
        assert_eq!(seen, (counts, LARGE as i64, 100, true));
    }
}

#[test]
fn bad_arguments_get_the_kernels_errors() {
    let seen = alike(|| {
        let ((near, far), file) = (unix(), tempfile::tempfile().unwrap());
        let unconnected = Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let (fd, null) = (near.as_raw_fd(), ptr::null_mut::<libc::c_void>());
        write(&far, b"x").unwrap();
        let mut errors = vec![
            call!(read(fd, null, 1)),
            call!(write(fd, null, 1)),
            call!(readv(fd, null.cast(), 1)),
            call!(writev(fd, null.cast(), -1)),
            call!(readv(fd, null.cast(), 5000)),
            call!(recvmsg(fd, null.cast(), 0)),
            call!(sendmsg(fd, null.cast(), 0)),
            Form::Flags.write(&file, b"x", 0),
        ];
        for form in FORMS {
            errors.extend([form.write(&-1, b"x", 0), form.write(&unconnected, b"x", 0)]);
            errors.extend([-1, unconnected.as_raw_fd()].map(|fd| form.read(&fd, 1, 0).map(|_| 0)));
        }
        errors
    });
    assert!(seen.iter().all(Result::is_err), "{seen:?}");
}
