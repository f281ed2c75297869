//! Reads go through a shared buffer, so that a connection which waits needs none of its own.
//!
//! A buffer is held only for one poll. There is one for each processor, so that it is seldom
//! wanted by two threads at once and stays in that processor's cache.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;

use futures::AsyncRead;
use parking_lot::Mutex;

use crate::sys;

const SIZE: usize = 16 * 1024;

/// A buffer that is allocated at its first use, with a cache line to its lock alone.
#[repr(align(128))]
struct Slot(Mutex<Vec<u8>>);

static SLOTS: [Slot; 64] = [const { Slot(Mutex::new(Vec::new())) }; _];

/// Reads up to `limit` bytes and shows them to `keep`, unless the stream has ended. Returns how
/// many there were.
pub(crate) async fn read(
    mut stream: impl AsyncRead + Unpin,
    limit: usize,
    mut keep: impl FnMut(&[u8]),
) -> io::Result<usize> {
    poll_fn(|cx| {
        let (mut shared, mut spare) =
            (SLOTS[sys::current_cpu() % SLOTS.len()].0.try_lock(), Vec::new());
        let scratch = shared.as_deref_mut().unwrap_or(&mut spare);
        scratch.resize(SIZE, 0);
        let read = Pin::new(&mut stream).poll_read(cx, &mut scratch[..limit.min(SIZE)]);
        if let Poll::Ready(Ok(length @ 1..)) = read {
            keep(&scratch[..length]);
        }
        read
    })
    .await
}
