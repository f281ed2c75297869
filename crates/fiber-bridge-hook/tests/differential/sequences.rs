//! Random sequences of calls on a pair of Unix sockets, where the kernel's answers never vary.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::time::Duration;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, c_int};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use socket2::{Domain, Socket, Type};

use crate::harness::alike;
use crate::sys::*;

#[derive(Clone, Debug)]
enum Call {
    Read(Form, usize, c_int),
    Write(Form, usize, c_int),
    Poll(i16),
    SetNonblocking(bool),
    /// Goes on with a duplicate, and closes the original.
    Duplicate,
    Shutdown(Shutdown),
    /// Closes the socket, and leaves one that is not connected in its place.
    Close,
}

fn any_call() -> impl Strategy<Value = Call> {
    let length = || prop_oneof![1 => Just(0), 4 => 1..64_usize, 2 => 1..30_000_usize];
    let read_flags = [0, 0, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, MSG_TRUNC, MSG_PEEK | MSG_WAITALL];
    let reads = (select(&FORMS), length(), select(read_flags.to_vec()));
    let writes = (select(&FORMS), length(), select(&[0, 0, MSG_DONTWAIT, libc::MSG_NOSIGNAL]));
    prop_oneof![
        16 => reads.prop_map(|(form, length, flags)| Call::Read(form, length, flags)),
        16 => writes.prop_map(|(form, length, flags)| Call::Write(form, length, flags)),
        4 => select(&[libc::POLLIN, libc::POLLOUT, libc::POLLRDHUP]).prop_map(Call::Poll),
        3 => any::<bool>().prop_map(Call::SetNonblocking),
        2 => Just(Call::Duplicate),
        1 => select(&[Shutdown::Read, Shutdown::Write]).prop_map(Call::Shutdown),
        1 => Just(Call::Close),
    ]
}

/// What a call returned, a digest of what else it gave, and the socket's flags afterwards.
fn make(call: &Call, socket: &mut Socket, kind: Type) -> (Outcome, u64, Outcome) {
    let mut detail = 0;
    let mut outcome = Ok(0);
    match *call {
        Call::Read(form, length, flags) => {
            let bytes = form.read(socket, length, flags);
            detail = BuildHasherDefault::<DefaultHasher>::new().hash_one(&bytes);
            outcome = bytes.map(|bytes| bytes.len());
        }
        Call::Write(form, length, flags) => outcome = form.write(socket, &pattern(length), flags),
        Call::Poll(events) => {
            let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 };
            outcome = call!(poll(&mut entry, 1, 1));
            detail = entry.revents as u64;
        }
        Call::SetNonblocking(on) => socket.set_nonblocking(on).unwrap(),
        Call::Duplicate => *socket = socket.try_clone().unwrap(),
        Call::Shutdown(how) => detail = socket.shutdown(how).is_ok().into(),
        Call::Close => *socket = impatient(Socket::new(Domain::UNIX, kind, None).unwrap()),
    }
    (outcome, detail, flags_of(socket))
}

/// Makes every wait on a socket short, and its buffer easy to fill.
fn impatient(socket: Socket) -> Socket {
    socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    socket.set_write_timeout(Some(Duration::from_millis(1))).unwrap();
    socket.set_send_buffer_size(8192).unwrap();
    socket
}

proptest! {
    // The seed is fixed unless PROPTEST_RNG_SEED gives another.
    #![proptest_config({
        let config = Config { failure_persistence: None, ..Config::default() };
        match config.rng_seed {
            RngSeed::Random => Config { rng_seed: RngSeed::Fixed(3), ..config },
            RngSeed::Fixed(_) => config,
        }
    })]

    #[test]
    fn every_call_of_a_sequence_agrees(
        kind in select(&[Type::STREAM, Type::DGRAM, Type::SEQPACKET]),
        calls in prop::collection::vec((0..2_usize, any_call()), 1..30),
    ) {
        alike(move || {
            let (near, far) = Socket::pair(Domain::UNIX, kind, None).unwrap();
            let mut ends = [near, far].map(impatient);
            calls.iter().map(|(end, call)| make(call, &mut ends[*end], kind)).collect::<Vec<_>>()
        });
    }
}
