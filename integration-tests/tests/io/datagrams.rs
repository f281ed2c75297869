//! UDP, and Unix datagrams.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::net::{Shutdown, UdpSocket, UnixDatagram};
use integration_tests::on_every_host;
use tempfile::tempdir;

use crate::fixture::waiting;

const BRIEF: Option<Duration> = Some(Duration::from_millis(5));

fn udp() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").unwrap()
}

on_every_host! {
    fn udp_keeps_boundaries_and_senders() {
        let (near, far) = (udp(), udp());
        let (to, from) = (near.local_addr().unwrap(), far.local_addr().unwrap());
        let receiver = waiting(move || {
            assert_eq!(near.peek_from(&mut [0; 8]).unwrap(), (3, from));
            [(); 4].map(|()| near.recv_from(&mut [0; 8]).unwrap())
        });
        for datagram in ["one", "", "more than fits", "x"] {
            assert_eq!(far.send_to(datagram.as_bytes(), to).unwrap(), datagram.len());
        }
        assert_eq!(receiver.join().unwrap(), [3, 0, 8, 1].map(|length| (length, from)));
    }

    fn udp_errors_have_stds_kinds() {
        let (socket, deaf) = (Arc::new(udp()), udp());
        socket.set_read_timeout(BRIEF).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        socket.set_read_timeout(None).unwrap();

        // It keeps its port, and takes datagrams only from itself.
        deaf.connect(deaf.local_addr().unwrap()).unwrap();
        socket.connect(deaf.local_addr().unwrap()).unwrap();
        assert_eq!(socket.send(&[0; 70_000]).unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        let shared = socket.clone();
        let receiver = waiting(move || shared.recv(&mut [0]).unwrap_err().kind());
        socket.send(b"anybody?").unwrap();
        assert_eq!(receiver.join().unwrap(), ErrorKind::ConnectionRefused);
    }

    fn a_unix_sender_waits_for_room_and_loses_nothing() {
        let (near, far) = UnixDatagram::pair().unwrap();
        let sender = waiting(move || (0..5000u32).for_each(|n| assert_eq!(far.send(&n.to_le_bytes()).unwrap(), 4)));
        for number in 0..5000 {
            let mut bytes = [0; 4];
            near.recv(&mut bytes).unwrap();
            assert_eq!(u32::from_le_bytes(bytes), number);
        }
        sender.join().unwrap();
    }

    /// The kernel tells the late sender nothing when there is room again.
    fn send_to_waits_for_a_queue_that_others_have_filled() {
        let dir = tempdir().unwrap();
        let path = dir.path().join("socket");
        let (receiver, mut early) = (UnixDatagram::bind(&path).unwrap(), Vec::new());
        let late = loop {
            let sender = UnixDatagram::unbound().unwrap();
            sender.set_write_timeout(BRIEF).unwrap();
            if std::iter::from_fn(|| sender.send_to(b"early", &path).ok()).count() == 0 {
                break sender;
            }
            early.push(sender);
        };
        assert_eq!(late.send_to(b"late", &path).unwrap_err().kind(), ErrorKind::WouldBlock);
        late.set_write_timeout(None).unwrap();
        let sender = waiting(move || late.send_to(b"late", &path).unwrap());
        while receiver.recv(&mut [0; 8]).unwrap() != 4 {}
        assert_eq!(sender.join().unwrap(), 4);
    }

    fn a_shutdown_wakes_a_unix_sender() {
        let (_near, far) = UnixDatagram::pair().unwrap();
        let shared = far.try_clone().unwrap();
        shared.set_nonblocking(true).unwrap();
        while shared.send(b"x").is_ok() {}
        shared.set_nonblocking(false).unwrap();
        let sender = waiting(move || shared.send(b"x").unwrap_err().kind());
        far.shutdown(Shutdown::Both).unwrap();
        assert_eq!(sender.join().unwrap(), ErrorKind::BrokenPipe);
    }
}
