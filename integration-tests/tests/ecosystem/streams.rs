//! tokio's I/O traits, in both directions.

use std::io::{BufRead, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::io::SyncIo;
use fiber_bridge::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use integration_tests::with_deadline;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};

use crate::single_threaded_tokio;

async fn echo_through<S: AsyncRead + AsyncWrite + Send + 'static>(client: S, server: S) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};

    let sent: Vec<u8> = (0..4 << 20).map(|index| (index % 251) as u8).collect();
    tokio::spawn(async move {
        let (mut reader, mut writer) = split(server);
        copy(&mut reader, &mut writer).await.unwrap();
    });
    let ((mut reader, mut writer), mut received) = (split(client), Vec::new());
    let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
    assert!(received == sent);
}

#[test]
fn our_streams_work_with_tokios_helpers() {
    with_deadline(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        single_threaded_tokio().block_on(echo_through(client, listener.accept().unwrap().0));
        let (client, server) = UnixStream::pair().unwrap();
        single_threaded_tokio().block_on(echo_through(client, server));
    });
}

#[test]
fn a_fiber_reads_and_writes_tokios_sockets() {
    with_deadline(|| {
        single_threaded_tokio().block_on(async {
            let (near, far) = tokio::net::UnixStream::pair().unwrap();
            let writer = fiber::spawn(|| {
                let mut far = SyncIo::from_tokio(far);
                (0..50_000)
                    .for_each(|number| far.write_all(format!("{number}\n").as_bytes()).unwrap());
                far.close().map(|()| far)
            });
            let lines = SyncIo::from_tokio(BufReader::new(near)).lines();
            let reader = fiber::spawn(|| {
                lines.map(|line| line.unwrap().parse::<u32>().unwrap()).eq(0..50_000)
            });
            assert!(reader.await.unwrap());
            writer.await.unwrap().unwrap();
        });
    });
}

#[test]
fn a_seek_follows_a_write_that_is_under_way() {
    with_deadline(|| {
        single_threaded_tokio().block_on(fiber::run(|| {
            let mut file =
                SyncIo::from_tokio(tokio::fs::File::from_std(tempfile::tempfile().unwrap()));
            file.write_all(b"abcdef").unwrap();
            assert_eq!(file.seek(SeekFrom::Current(-2)).unwrap(), 4);
            assert_eq!(file.seek(SeekFrom::Current(-2)).unwrap(), 2);
            let mut rest = String::new();
            file.read_to_string(&mut rest).unwrap();
            assert_eq!(rest, "cdef");
        }));
    });
}

#[test]
fn shutting_down_a_stream_that_was_reset_succeeds_as_with_tokios() {
    use tokio::io::AsyncWriteExt;

    fn after_a_reset() -> std::net::TcpStream {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        socket2::SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        drop(server);
        client.peek(&mut [0]).unwrap_err();
        client.set_nonblocking(true).map(|()| client).unwrap()
    }

    with_deadline(|| {
        single_threaded_tokio().block_on(async {
            tokio::net::TcpStream::from_std(after_a_reset()).unwrap().shutdown().await.unwrap();
            AsyncWriteExt::shutdown(&mut TcpStream::from(after_a_reset())).await.unwrap();
        });
    });
}

#[test]
fn a_socket_that_is_always_ready_lets_tokios_timeout_fire() {
    with_deadline(|| {
        let (socket, sink) = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap()).into();
        let address = sink.local_addr().unwrap();
        single_threaded_tokio().block_on(async {
            let busy = async { while socket.send_to_async(b"x", address).await.is_ok() {} };
            tokio::time::timeout(Duration::from_millis(10), busy).await.unwrap_err();
        });
    });
}
