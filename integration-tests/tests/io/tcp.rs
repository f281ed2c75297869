//! TCP behaves as std's does.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use fiber_bridge::task;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt};
use integration_tests::on_every_host;
use socket2::{Domain, SockRef, Socket, Type};

use crate::fixture::{fill, listener, pattern, tcp_pair, waiting, would_wait};

const BRIEF: Duration = Duration::from_millis(10);

/// A port that is ours, and where nothing listens yet.
fn bound() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

on_every_host! {
    fn more_than_the_buffers_hold_is_echoed_whole() {
        let (client, server) = tcp_pair();
        let echo = fiber::spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        let (sent, mut writer) = (pattern(8 << 20), client.try_clone().unwrap());
        let copy = sent.clone();
        fiber::spawn(move || {
            Write::write_all(&mut writer, &copy).unwrap();
            writer.shutdown(Shutdown::Write).unwrap();
        });
        let mut received = Vec::new();
        Read::read_to_end(&mut &client, &mut received).unwrap();
        assert!(received == sent);
        assert_eq!(echo.join().unwrap(), 8 << 20);
    }

    fn the_async_twins_and_traits_carry_a_conversation() {
        fiber::block_on(async {
            let listener = TcpListener::bind_async("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let server = task::spawn(async move {
                let stream = listener.incoming_async().next().await.unwrap().unwrap();
                futures::io::copy(&stream, &mut &stream).await.unwrap()
            });
            let mut client = TcpStream::connect_async(address).await.unwrap();
            client.write_all_async(b"one two").await.unwrap();
            let mut word = [0; 4];
            client.read_exact_async(&mut word).await.unwrap();
            assert_eq!(&word, b"one ");
            client.close().await.unwrap();
            let mut rest = String::new();
            AsyncReadExt::read_to_string(&mut client, &mut rest).await.unwrap();
            assert_eq!((&*rest, server.await.unwrap()), ("two", 7));
            let ended = client.read_exact_async(&mut word).await.unwrap_err();
            assert_eq!(ended.kind(), ErrorKind::UnexpectedEof);
        });
    }

    fn errors_have_stds_kinds() {
        let (_held, closed) = bound();
        assert_eq!(TcpStream::connect(closed).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let taken = listener();
        let again = TcpListener::bind(taken.local_addr().unwrap());
        assert_eq!(again.unwrap_err().kind(), ErrorKind::AddrInUse);
        let nowhere: &[SocketAddr] = &[];
        assert_eq!(TcpStream::connect(nowhere).unwrap_err().kind(), ErrorKind::InvalidInput);

        let (client, server) = tcp_pair();
        let reader = waiting(move || {
            let reset = Read::read(&mut &client, &mut [0]).unwrap_err().kind();
            (reset, Write::write(&mut &client, b"x").unwrap_err().kind())
        });
        SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        drop(server);
        assert_eq!(reader.join().unwrap(), (ErrorKind::ConnectionReset, ErrorKind::BrokenPipe));
    }

    fn connect_goes_on_to_the_next_address() {
        let ((_held, closed), open) = (bound(), listener());
        let addresses = [closed, open.local_addr().unwrap()];
        let client = TcpStream::connect(&addresses[..]).unwrap();
        assert_eq!(client.peer_addr().unwrap(), addresses[1]);
        assert_eq!(open.accept().unwrap().1, client.local_addr().unwrap());
    }

    fn connect_times_out_on_a_full_backlog() {
        let (full, address) = bound();
        full.listen(0).unwrap();
        let mut queued = vec![TcpStream::connect(address).unwrap()];
        let error = loop {
            match TcpStream::connect_timeout(&address, BRIEF) {
                Ok(stream) if queued.len() < 16 => queued.push(stream),
                result => break result.unwrap_err(),
            }
        };
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        let zero = TcpStream::connect_timeout(&address, Duration::ZERO);
        assert_eq!(zero.unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    fn timeouts_give_would_block_and_leave_the_stream_usable() {
        let (client, server) = tcp_pair();
        let zero = client.set_read_timeout(Some(Duration::ZERO));
        assert_eq!(zero.unwrap_err().kind(), ErrorKind::InvalidInput);
        client.try_clone().unwrap().set_read_timeout(Some(BRIEF)).unwrap();
        assert_eq!(client.read_timeout().unwrap(), Some(BRIEF));

        let start = Instant::now();
        assert_eq!(Read::read(&mut &client, &mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(start.elapsed() >= BRIEF);
        client.set_write_timeout(Some(BRIEF)).unwrap();
        assert!(fill(&client) > 0);

        client.set_read_timeout(Some(Duration::MAX)).unwrap();
        let reader = waiting(move || client.peek(&mut [0; 8]).unwrap());
        Write::write_all(&mut &server, b"late").unwrap();
        assert_eq!(reader.join().unwrap(), 4);
    }

    fn nonblocking_mode_never_waits() {
        let (listener, (client, _server)) = (listener(), tcp_pair());
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        client.set_nonblocking(true).unwrap();
        assert_eq!(client.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        client.set_nonblocking(false).unwrap();
        assert!(would_wait(client.peek_async(&mut [0])));
    }

    fn a_short_peek_leaves_the_data_to_be_read() {
        let (client, server) = tcp_pair();
        Write::write_all(&mut &server, b"abc").unwrap();
        assert_eq!(client.peek(&mut [0; 8]).unwrap(), 3);
        let (mut one, mut rest) = ([0; 1], [0; 8]);
        let mut parts = [IoSliceMut::new(&mut one), IoSliceMut::new(&mut rest)];
        assert_eq!(Read::read_vectored(&mut &client, &mut parts).unwrap(), 3);
        assert_eq!((&one, &rest[..2]), (b"a", &b"bc"[..]));
    }

    /// The kernel takes 1,024 buffers a call. That is no sign of a full socket.
    fn a_write_of_very_many_buffers_goes_on() {
        let (client, server) = tcp_pair();
        let mut parts = &mut [IoSlice::new(b"x"); 5000][..];
        while !parts.is_empty() {
            let written = Write::write_vectored(&mut &client, parts).unwrap();
            IoSlice::advance_slices(&mut parts, written);
        }
        drop(client);
        assert_eq!(io::read_to_string(server).unwrap().len(), 5000);
    }

    fn a_deadline_ends_every_kind_of_wait() {
        let (listener, (client, _server)) = (listener(), tcp_pair());
        let waits: [&dyn Fn() -> io::Error; 3] = [
            &|| listener.accept().unwrap_err(),
            &|| Read::read(&mut &client, &mut [0]).unwrap_err(),
            &|| io::copy(&mut io::repeat(0), &mut &client).unwrap_err(),
        ];
        for wait in waits {
            assert!(fiber::timeout(BRIEF, || assert!(Cancelled::matches(&wait()))).is_err());
        }
    }

    fn conversions_keep_the_descriptor_and_its_timeouts() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let plain = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = TcpListener::from(OwnedFd::from(listener)).accept().unwrap();
        let (fd, minute) = (plain.as_raw_fd(), Some(Duration::from_secs(60)));
        plain.set_write_timeout(minute).unwrap();

        let client = TcpStream::from_std(plain).unwrap();
        assert_eq!(client.write_timeout().unwrap(), minute);
        assert!(would_wait(client.read_async(&mut [0])));
        client.set_read_timeout(minute).unwrap();
        let plain = client.into_std().unwrap();
        assert_eq!((plain.as_raw_fd(), plain.read_timeout().unwrap()), (fd, minute));

        // It has left its reactor, or it could not enter one again.
        let reader = waiting(|| io::read_to_string(TcpStream::from(plain)).unwrap());
        Write::write_all(&mut &server, b"back").unwrap();
        drop(server);
        assert_eq!(reader.join().unwrap(), "back");
    }
}
