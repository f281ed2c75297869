//! A `Child` waits for its process in the reactor, and sees to it that the process is reaped.

#![forbid(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::process::{self, ExitStatus, Output};

use futures::future::try_join;
use futures::{AsyncRead, AsyncReadExt};

use super::{ChildStderr, ChildStdin, ChildStdout, orphans};
use crate::context::{block_on_io, budget};
use crate::io::{PollFd, poll_async, retry_by_clock};
use crate::sys;

/// A child process, as [`std::process::Child`] is.
///
/// Dropping it leaves the process running, unless [`kill_on_drop`](super::Command::kill_on_drop)
/// is set. Either way no zombie stays behind.
///
/// ```
/// use std::io::Write;
/// use fiber_bridge::process::{Command, Stdio};
///
/// let mut sort = Command::new("sort").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
/// sort.stdin.as_mut().unwrap().write_all(b"b\na\n")?;
/// assert_eq!(sort.wait_with_output()?.stdout, b"a\nb\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Child {
    // First, so that a child which is to be killed does not take its input for complete.
    owned: Owned,
    /// The child's standard input, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// The child's standard output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// The child's standard error, if that is piped.
    pub stderr: Option<ChildStderr>,
}

/// The duty to reap a process. It is a type of its own so that the pipes can be moved out of a child.
#[derive(Debug)]
struct Owned {
    std: Option<process::Child>,
    id: u32,
    kill_on_drop: bool,
}

impl Child {
    pub(super) fn new(mut std: process::Child, kill_on_drop: bool) -> Child {
        Child {
            stdin: std.stdin.take().map(ChildStdin::from),
            stdout: std.stdout.take().map(ChildStdout::from),
            stderr: std.stderr.take().map(ChildStderr::from),
            owned: Owned { id: std.id(), std: Some(std), kill_on_drop },
        }
    }

    /// The process id. [`kill`](Self::kill) has an example.
    pub fn id(&self) -> u32 {
        self.owned.id
    }

    /// Sends `SIGKILL`, unless the child has been waited for. It does not wait.
    ///
    /// ```
    /// let mut child = fiber_bridge::process::Command::new("sleep").arg("600").spawn()?;
    /// assert!(child.id() > 0 && child.try_wait()?.is_none());
    /// child.kill()?;
    /// assert!(!child.wait()?.success());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn kill(&mut self) -> io::Result<()> {
        self.std().kill()
    }

    /// Returns the status if the child has exited. [`kill`](Self::kill) has an example.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.std().try_wait()
    }

    /// Closes the child's standard input, and blocks until it has exited.
    /// [`kill`](Self::kill) has an example.
    ///
    /// # Cancel safety
    ///
    /// After a wait that is interrupted or dropped, the child goes on and the next wait gets its status.
    #[track_caller]
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        block_on_io(self.wait_async())
    }

    /// The future of [`wait`](Self::wait).
    pub async fn wait_async(&mut self) -> io::Result<ExitStatus> {
        budget::consume().await;
        self.stdin = None;
        if let Some(status) = self.try_wait()? {
            return Ok(status);
        }
        // The clock stands in where the kernel, a sandbox or a limit allows no such descriptor.
        if let Ok(exit) = sys::process::exit_notifier(self.id()) {
            let _ = poll_async(&[PollFd::readable(exit.as_fd())]).await;
        }
        retry_by_clock(None, || self.try_wait()?.ok_or(ErrorKind::WouldBlock.into())).await
    }

    /// Closes the child's standard input, reads its pipes to their ends, and waits for it.
    /// [`Child`] has an example.
    ///
    /// # Cancel safety
    ///
    /// If it is interrupted or dropped, so is the child, with what has been read.
    #[track_caller]
    pub fn wait_with_output(self) -> io::Result<Output> {
        block_on_io(self.wait_with_output_async())
    }

    /// The future of [`wait_with_output`](Self::wait_with_output).
    pub async fn wait_with_output_async(mut self) -> io::Result<Output> {
        self.stdin = None;
        let pipes = try_join(read_all(self.stdout.take()), read_all(self.stderr.take()));
        let (stdout, stderr) = pipes.await?;
        Ok(Output { status: self.wait_async().await?, stdout, stderr })
    }

    fn std(&mut self) -> &mut process::Child {
        self.owned.std.as_mut().expect("only the drop takes it")
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        pipe.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

impl Drop for Owned {
    fn drop(&mut self) {
        // In a forked copy of this process it is no child, and so is left alone.
        if let Some(mut child) = self.std.take_if(orphans::is_running) {
            if self.kill_on_drop {
                let _nobody_to_tell = child.kill();
            }
            orphans::adopt(child);
        }
    }
}
