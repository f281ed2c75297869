//! `recvmmsg` and `sendmmsg`.

use std::io::IoSliceMut;
use std::net::{Shutdown, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::ptr::null_mut;

use libc::{EAGAIN, MSG_DONTWAIT, MSG_WAITFORONE, c_int, mmsghdr};

use crate::harness::{BRIEF, alike, timing_out, when_blocked};
use crate::sys::*;

/// Calls `call` with a message for each of `bytes`, and returns those that it has moved.
fn batch(
    mut bytes: Vec<u8>,
    call: impl FnOnce(*mut mmsghdr, u32) -> Outcome,
) -> Result<Vec<u8>, c_int> {
    let mut parts: Vec<_> = bytes.chunks_mut(1).map(|byte| [IoSliceMut::new(byte)]).collect();
    let header = |part: &mut [_; 1]| mmsghdr { msg_hdr: message(part), msg_len: 0 };
    let mut list: Vec<_> = parts.iter_mut().map(header).collect();
    let count = call(list.as_mut_ptr(), list.len() as u32)?;
    bytes.truncate(list[..count].iter().map(|message| message.msg_len as usize).sum());
    Ok(bytes)
}

fn receive(from: &impl AsRawFd, count: usize, flags: c_int) -> Result<Vec<u8>, c_int> {
    let fd = from.as_raw_fd();
    batch(vec![0; count], |list, count| call!(recvmmsg(fd, list, count, flags, null_mut())))
}

fn send(to: &impl AsRawFd, bytes: Vec<u8>) -> Outcome {
    let sent = batch(bytes, |list, count| call!(sendmmsg(to.as_raw_fd(), list, count, 0)));
    sent.map(|bytes| bytes.len())
}

#[test]
fn batches_larger_than_the_queue_are_whole_up_to_the_kernels_limit() {
    let seen = alike(|| {
        let (near, far) = UnixDatagram::pair().unwrap();
        let sender = when_blocked(move || [send(&far, pattern(1500)), send(&far, vec![7])]);
        (receive(&near, 1025, 0), sender.join())
    });
    assert_eq!(seen, (Ok([pattern(1024), vec![7]].concat()), [Ok(1024), Ok(1)]));
}

#[test]
fn a_receive_may_end_with_one_at_a_timeout_or_at_a_shutdown() {
    let seen = alike(|| {
        let (near, far) = UnixDatagram::pair().unwrap();
        let at_once = receive(&near, 4, MSG_DONTWAIT);
        let sender = when_blocked(move || (far.send(b"a"), far));
        let one = receive(&near, 4, MSG_WAITFORONE);
        let (_far, clone) = (sender.join(), near.try_clone().unwrap());
        near.set_read_timeout(Some(BRIEF)).unwrap();
        let timed_out = timing_out(|| receive(&near, 4, MSG_WAITFORONE));
        near.set_read_timeout(None).unwrap();
        when_blocked(move || clone.shutdown(Shutdown::Read));
        [at_once, one, timed_out, receive(&near, 4, 0)]
    });
    assert_eq!(seen, [Err(EAGAIN), Ok(b"a".to_vec()), Err(EAGAIN), Ok(vec![])]);
}

#[test]
fn an_error_in_mid_batch_is_left_for_the_next_call() {
    let seen = alike(|| {
        let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        near.connect(far.local_addr().unwrap()).unwrap();
        far.send_to(b"a", near.local_addr().unwrap()).unwrap();
        near.peek(&mut [0]).unwrap();
        let clone = near.try_clone().unwrap();
        // Now that it has a peer of its own, it refuses what others send.
        far.connect(far.local_addr().unwrap()).unwrap();
        let _sender = when_blocked(move || (clone.send(b"refused"), far));
        [receive(&near, 4, 0), receive(&near, 4, 0)]
    });
    assert_eq!(seen, [Ok(b"a".to_vec()), Err(libc::ECONNREFUSED)]);
}
