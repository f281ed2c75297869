//! Unix streams.

use std::io::{self, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use fiber_bridge::net::{UnixListener, UnixStream};
use integration_tests::on_every_host;
use socket2::SockRef;
use tempfile::tempdir;

use crate::fixture::{waiting, would_wait};

on_every_host! {
    fn paths_and_abstract_names_are_connected_to() {
        let dir = tempdir().unwrap();
        let path = dir.path().join("socket");
        let name = SocketAddr::from_abstract_name(path.to_str().unwrap()).unwrap();
        for address in [SocketAddr::from_pathname(&path).unwrap(), name] {
            let listener = UnixListener::bind_addr(&address).unwrap();
            let server = waiting(move || io::read_to_string(listener.incoming().next().unwrap()?));
            let mut client = UnixStream::connect_addr(&address).unwrap();
            assert_eq!(client.peer_addr().unwrap().as_pathname(), address.as_pathname());
            client.write_all(b"hello").unwrap();
            drop(client);
            assert_eq!(server.join().unwrap().unwrap(), "hello");
        }
    }

    fn errors_have_stds_kinds() {
        let dir = tempdir().unwrap();
        let (path, long) = (dir.path().join("socket"), dir.path().join("x".repeat(200)));
        assert_eq!(UnixStream::connect(&path).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(UnixStream::connect(&long).unwrap_err().kind(), ErrorKind::InvalidInput);
        std::fs::write(&path, "").unwrap();
        assert_eq!(UnixStream::connect(&path).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_eq!(UnixListener::bind(&path).unwrap_err().kind(), ErrorKind::AddrInUse);
    }

    fn connect_waits_while_the_backlog_is_full() {
        let dir = tempdir().unwrap();
        let path = dir.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let _first = UnixStream::connect(&path).unwrap();
        assert!(would_wait(UnixStream::connect_async(&path)));
        let second = waiting(move || UnixStream::connect(path)?.write_all(b"second"));
        listener.accept().unwrap();
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "second");
        second.join().unwrap().unwrap();
    }
}
