//! A `Transport` is a connection's socket, with the server's timeouts applied to each call.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::io::{WriteTarget, block_on_write};
use fiber_bridge::sync::Latch;
use futures_lite::FutureExt;
use futures_lite::future::yield_now;

use super::socket::{Socket, with_stream};
use crate::activity::{Activity, time_limit};
use crate::{Address, scratch, sys};

/// The longest that a closing connection waits for a peer which takes nothing.
const LINGER: Duration = Duration::from_secs(30);
/// How often it looks whether everything has arrived, for which the kernel has no event.
const LINGER_STEP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    pub(super) idle: Duration,
    pub(super) io: Duration,
}

/// What a connection shares with its writers.
#[derive(Debug)]
pub(super) struct Transport {
    pub(super) socket: Socket,
    pub(super) target: WriteTarget,
    pub(super) peer: Address,
    pub(super) timeouts: Timeouts,
    /// It opens when the server begins to stop.
    pub(super) stop: Arc<Latch>,
    pub(super) activity: Activity,
    /// Since the stop began, it has given up on bytes that were to be sent.
    pub(super) is_truncated: Arc<AtomicBool>,
}

impl Transport {
    pub(super) async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        with_stream!(&self.socket, |stream| stream.read_async(buffer).await)
    }

    /// Adds what has arrived to `buffer`, up to `limit` bytes.
    pub(super) async fn append(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
        let keep = |bytes: &[u8]| buffer.extend_from_slice(bytes);
        with_stream!(&self.socket, |stream| scratch::read(stream, limit, keep).await)
    }

    /// Waits for a read, within both timeouts.
    #[track_caller]
    pub(super) fn receive(
        &self,
        read: impl Future<Output = io::Result<usize>>,
    ) -> io::Result<usize> {
        let expired = self.expiry(time_limit(self.timeouts.io));
        fiber::try_block_on(read.or(async { Err(expired.await) }))?.inspect(|&read| self.note(read))
    }

    /// Waits for a write, within both timeouts. Neither runs out while the peer is taking bytes.
    #[track_caller]
    pub(super) fn send(&self, write: impl Future<Output = io::Result<usize>>) -> io::Result<usize> {
        let give_up = async {
            let error = self.expiry(self.peer_takes_nothing_for(self.timeouts.io)).await;
            self.note_truncation();
            Err(error)
        };
        block_on_write(Some(&self.target), write.or(give_up)).inspect(|&written| self.note(written))
    }

    async fn peer_takes_nothing_for(&self, limit: Duration) {
        Activity::default().stalled_for(limit, || self.socket.backlog()).await;
    }

    async fn idle(&self) {
        self.activity.stalled_for(self.timeouts.idle, || self.socket.backlog()).await;
    }

    /// The error of whichever timeout passes first. `too_slow` ends with the I/O timeout.
    async fn expiry(&self, too_slow: impl Future<Output = ()>) -> io::Error {
        let Timeouts { idle, io } = self.timeouts;
        let idle = async {
            self.idle().await;
            format!("no byte has moved for {idle:?}, the server's idle_timeout")
        };
        let slow = async {
            too_slow.await;
            format!("a read or write has waited for {io:?}, the server's io_timeout")
        };
        io::Error::new(ErrorKind::TimedOut, idle.or(slow).await)
    }

    /// Waits for a read with no request under way. Idleness and a stop look like the end.
    #[track_caller]
    pub(super) fn between_requests(
        &self,
        read: impl Future<Output = io::Result<usize>>,
    ) -> io::Result<usize> {
        let give_up = async {
            self.idle().or(self.stop.wait_async()).await;
            Ok(0)
        };
        fiber::try_block_on(read.or(give_up))?.inspect(|&read| self.note(read))
    }

    /// To close a TCP socket with input unread resets it. That destroys what has yet to arrive,
    /// and the peer reads an error in place of the end. In that case this ends the output, and
    /// discards input until the peer has acknowledged everything or stops taking it.
    pub(super) fn linger(&self) {
        let Socket::Tcp(stream) = &self.socket else { return };
        if sys::stream::unread(stream) == 0 {
            return;
        }
        let owed = || sys::stream::unacknowledged(stream);
        let is_owing = owed() > 0;
        // The end counts as a byte. It fails if the peer has reset the connection already.
        let end = u64::from(stream.shutdown(Shutdown::Write).is_ok());
        // After the end of the input, a close lets the kernel go on sending.
        let discard = async {
            for reads in 1_u64.. {
                if scratch::read(stream, usize::MAX, |_| {}).await? == 0 {
                    break;
                }
                // A peer that keeps sending would leave the timers no budget.
                if reads % 64 == 0 {
                    yield_now().await;
                }
            }
            Ok(())
        };
        let arrived = async {
            while owed() > 0 {
                time_limit(LINGER_STEP).await;
            }
            io::Result::Ok(())
        };
        let give_up = async {
            let limit = LINGER.min(self.timeouts.idle).min(self.timeouts.io);
            Activity::default().stalled_for(limit, owed).await;
            Err(ErrorKind::TimedOut.into())
        };
        let outcome = block_on_write(Some(&self.target), discard.or(arrived).or(give_up));
        // The peer may have acknowledged the rest, and then reset the connection.
        let has_arrived = sys::stream::COUNTS_AFTER_RESET && owed() <= end;
        // A handler that is cancelled is counted as that.
        if is_owing && !has_arrived && outcome.is_err_and(|why| !Cancelled::matches(&why)) {
            self.note_truncation();
        }
    }

    fn note(&self, moved: usize) {
        if moved > 0 {
            self.activity.note();
        }
    }

    /// Notes that the server has given up on something that was to be sent.
    fn note_truncation(&self) {
        if self.stop.try_wait() {
            self.is_truncated.store(true, Relaxed);
        }
    }
}
