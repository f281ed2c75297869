//! Reading through a buffer of the thread, so that a connection which waits needs none of its own.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;

use futures::AsyncRead;

const SIZE: usize = 16 * 1024;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reads up to `limit` bytes and shows them to `keep`, unless the stream has ended. Returns how
/// many there were.
pub(crate) async fn read(
    mut stream: impl AsyncRead + Unpin,
    limit: usize,
    mut keep: impl FnMut(&[u8]),
) -> io::Result<usize> {
    poll_fn(|cx| {
        let mut scratch = SCRATCH.take();
        scratch.resize(SIZE, 0);
        let read = Pin::new(&mut stream).poll_read(cx, &mut scratch[..limit.min(SIZE)]);
        if let Poll::Ready(Ok(length @ 1..)) = read {
            keep(&scratch[..length]);
        }
        SCRATCH.set(scratch);
        read
    })
    .await
}
