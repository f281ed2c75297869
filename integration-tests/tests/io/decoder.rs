//! `SyncIo` under a real synchronous codec.

use std::io::{self, ErrorKind, Read, Write};

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::io::SyncIo;
use fiber_bridge::task;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use futures::channel::mpsc;
use futures::io::BufReader;
use futures::{SinkExt, TryStreamExt};
use integration_tests::on_every_host;

use crate::fixture::{pattern, tcp_pair, waiting};

fn gzip<W: Write>(bytes: &[u8], into: W) -> W {
    let mut encoder = GzEncoder::new(into, Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gunzip(from: impl io::BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(from).read_to_end(&mut bytes).map(|_| bytes)
}

on_every_host! {
    fn gzip_is_decoded_from_a_stream_that_trickles() {
        let (mut sender, pieces) = mpsc::channel(0);
        task::spawn(async move {
            for piece in gzip(&pattern(100_000), Vec::new()).chunks(7) {
                sender.send(Ok(piece.to_vec())).await.unwrap();
            }
        });
        assert!(gunzip(SyncIo::new(pieces.into_async_read())).unwrap() == pattern(100_000));
    }

    fn gzip_goes_through_another_runtimes_sockets() {
        let (near, far) = smol::net::unix::UnixStream::pair().unwrap();
        fiber::spawn(|| gzip(&pattern(1 << 20), SyncIo::new(far)).close().unwrap());
        assert!(gunzip(SyncIo::new(BufReader::new(near))).unwrap() == pattern(1 << 20));
    }

    fn an_early_end_and_a_cancellation_come_out_of_the_decoder() {
        let start = || {
            let (client, mut server) = tcp_pair();
            server.write_all(&gzip(&pattern(100_000), Vec::new())[..100]).unwrap();
            (waiting(|| gunzip(SyncIo::new(BufReader::new(client))).unwrap_err()), server)
        };
        let (decoder, server) = start();
        drop(server);
        assert_eq!(decoder.join().unwrap().kind(), ErrorKind::UnexpectedEof);
        let (decoder, _server) = start();
        decoder.cancel();
        assert!(Cancelled::matches(&decoder.join().unwrap()));
    }
}
