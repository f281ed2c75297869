//! A connection's socket, under the server's timeouts.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::sync::Latch;
use fiber_bridge::{fiber, time};
use futures_lite::FutureExt;

use super::socket::{Address, Socket, with_stream};
use crate::activity::Activity;
use crate::scratch;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    pub(super) idle: Duration,
    pub(super) io: Duration,
}

/// What a connection shares with its writers.
#[derive(Debug)]
pub(super) struct Link {
    pub(super) socket: Socket,
    pub(super) peer: Address,
    pub(super) timeouts: Timeouts,
    pub(super) stopping: Arc<Latch>,
    pub(super) activity: Activity,
}

impl Link {
    pub(super) async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        with_stream!(&self.socket, |stream| stream.read_async(buffer).await)
    }

    /// Adds what has arrived to `buffer`, up to `limit` bytes.
    pub(super) async fn append(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
        let keep = |bytes: &[u8]| buffer.extend_from_slice(bytes);
        with_stream!(&self.socket, |stream| scratch::read(stream, limit, keep).await)
    }

    /// Waits for a read or write, within both timeouts.
    pub(super) fn transfer(
        &self,
        call: impl Future<Output = io::Result<usize>>,
    ) -> io::Result<usize> {
        let Timeouts { idle, io } = self.timeouts;
        let idle = async {
            self.activity.quiet_for(idle).await;
            timed_out(format!("no byte has moved for {idle:?}, the server's idle_timeout"))
        };
        let slow = async {
            time::sleep(io).await;
            timed_out(format!("a read or write has waited for {io:?}, the server's io_timeout"))
        };
        self.finish(call.or(idle).or(slow))
    }

    /// Waits for a read with no request under way. Idleness and a stop look like the end.
    pub(super) fn between_requests(
        &self,
        read: impl Future<Output = io::Result<usize>>,
    ) -> io::Result<usize> {
        let give_up = async {
            self.activity.quiet_for(self.timeouts.idle).or(self.stopping.wait_async()).await;
            Ok(0)
        };
        self.finish(read.or(give_up))
    }

    fn finish(&self, call: impl Future<Output = io::Result<usize>>) -> io::Result<usize> {
        let moved = fiber::try_block_on(call)??;
        if moved > 0 {
            self.activity.note();
        }
        Ok(moved)
    }
}

fn timed_out(cause: String) -> io::Result<usize> {
    Err(io::Error::new(ErrorKind::TimedOut, cause))
}
