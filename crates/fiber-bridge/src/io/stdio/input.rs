//! All handles read standard input through one buffer.
//!
//! Bytes gather in one buffer of the process until there are enough for a call, which then takes
//! them all in one poll. So a call that is given up has taken nothing, and no lock is held across a wait.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use futures::io::AsyncRead;

use super::wait::{Wait, descriptor_traits, stream_of};
use crate::context::block_on_io;
use crate::io::tokio_read;
use crate::sys::descriptor::Standard;
use crate::sys::lock::Mutex;

/// How much is read in search of a line's end, as in std.
const READ_AHEAD: usize = 8 << 10;
const LARGEST_READ: usize = 64 << 10;

static INPUT: Mutex<Input> =
    Mutex::new(Input { bytes: VecDeque::new(), searched: 0, waiters: BTreeMap::new() });

struct Input {
    bytes: VecDeque<u8>,
    /// How many of them are known to hold no newline.
    searched: usize,
    /// The descriptor tells these readers nothing of bytes that another has put in the buffer.
    waiters: BTreeMap<u64, Waker>,
}

/// What a call waits for. The end of the input also ends it.
#[derive(Clone, Copy)]
enum Want {
    AtMost(usize),
    Exactly(usize),
    Line,
    All,
}

impl Input {
    /// Takes what is wanted, with one read at most. `Interrupted` means that it needs another.
    fn try_take(&mut self, want: Want, woken: &mut Vec<Waker>) -> io::Result<Vec<u8>> {
        let mut count = self.enough_for(want);
        if count.is_none() {
            let size = match want {
                Want::AtMost(size) | Want::Exactly(size) => size - self.bytes.len(),
                Want::Line => READ_AHEAD,
                Want::All => LARGEST_READ,
            };
            count = match self.fill(size.min(LARGEST_READ))? {
                0 => Some(self.bytes.len()),
                _ => self.enough_for(want),
            };
            if count != Some(self.bytes.len()) {
                woken.extend(mem::take(&mut self.waiters).into_values());
            }
        }
        let count = count.ok_or(ErrorKind::Interrupted)?;
        self.searched = self.searched.saturating_sub(count);
        Ok(match count == self.bytes.len() {
            true => mem::take(&mut self.bytes).into(),
            false => self.bytes.drain(..count).collect(),
        })
    }

    fn enough_for(&mut self, want: Want) -> Option<usize> {
        let len = self.bytes.len();
        match want {
            Want::AtMost(size) => (len > 0 || size == 0).then_some(size.min(len)),
            Want::Exactly(size) => (len >= size).then_some(size),
            Want::Line => {
                let newline = self.bytes.range(self.searched..).position(|&byte| byte == b'\n');
                self.searched = newline.map_or(len, |offset| self.searched + offset);
                newline.map(|_| self.searched + 1)
            }
            Want::All => None,
        }
    }

    fn fill(&mut self, size: usize) -> io::Result<usize> {
        self.bytes.try_reserve(size)?;
        let (file, mut buf) = (Standard::Input.file(), vec![0; size]);
        let count = match stream_of(&file) {
            Some(stream) => stream.try_read(&file, &mut [IoSliceMut::new(&mut buf)])?,
            None => (&*file).read(&mut buf)?,
        };
        self.bytes.extend(&buf[..count]);
        Ok(count)
    }
}

/// Returns a handle to the process's standard input.
///
/// ```
/// # use std::{io::Write, os::fd::AsRawFd};
/// # let (reader, mut writer) = std::io::pipe()?;
/// # writer.write_all(b"yes\nand more\n")?;
/// # unsafe { libc::dup2(reader.as_raw_fd(), 0) };
/// use fiber_bridge::io::{self, Lines, Stdin};
///
/// let (input, mut answer): (Stdin, _) = (io::stdin(), String::new());
/// input.read_line(&mut answer)?;
/// assert_eq!((answer.as_str(), input.is_terminal()), ("yes\n", false));
/// let mut rest: Lines = input.lines();
/// assert_eq!(rest.next().unwrap()?, "and more");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn stdin() -> Stdin {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    Stdin { id: NEXT.fetch_add(1, Relaxed), wait: Wait::default() }
}

/// The process's standard input. [`stdin`] returns it.
///
/// All handles share one buffer, which is not that of [`std::io::stdin`]. There is no `lock`,
/// because each call takes all its bytes at once. It never sets `O_NONBLOCK`.
/// [`stdin()`] has an example.
///
/// # Cancel safety
///
/// A call that is interrupted or dropped leaves its bytes to the next. That holds for `read_line`,
/// `read_exact` and `read_to_end` too, but not for the loops of `AsyncReadExt`.
pub struct Stdin {
    id: u64,
    wait: Wait,
}

impl Stdin {
    /// Appends the next line to `line`, with its newline, and returns its length. Zero is the end.
    /// [`stdin()`] has an example.
    ///
    /// # Errors
    ///
    /// `InvalidData` if the line is not UTF-8. It is used up, as in std.
    #[track_caller]
    pub fn read_line(&self, line: &mut String) -> io::Result<usize> {
        block_on_io(self.read_line_async(line))
    }

    /// The future of [`read_line`](Self::read_line).
    pub async fn read_line_async(&self, line: &mut String) -> io::Result<usize> {
        take(Want::Line).await?.as_slice().read_to_string(line)
    }

    /// Returns an iterator over the lines, without their endings. [`stdin()`] has an example.
    pub fn lines(self) -> Lines {
        Lines(self)
    }

    /// The future of [`Read::read`].
    pub async fn read_async(&self, buf: &mut [u8]) -> io::Result<usize> {
        take(Want::AtMost(buf.len())).await?.as_slice().read(buf)
    }

    /// The future of [`Read::read_exact`].
    pub async fn read_exact_async(&self, buf: &mut [u8]) -> io::Result<()> {
        take(Want::Exactly(buf.len())).await?.as_slice().read_exact(buf)
    }

    /// The future of [`Read::read_to_end`].
    pub async fn read_to_end_async(&self, buf: &mut Vec<u8>) -> io::Result<usize> {
        take(Want::All).await?.as_slice().read_to_end(buf)
    }

    /// The future of [`Read::read_to_string`].
    pub async fn read_to_string_async(&self, text: &mut String) -> io::Result<usize> {
        take(Want::All).await?.as_slice().read_to_string(text)
    }

    fn poll_take(&mut self, want: Want, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let (id, waker) = (self.id, cx.waker());
        self.wait.poll_call(Standard::Input, cx, || {
            let (waker, mut woken) = (waker.clone(), Vec::new());
            let mut input = INPUT.lock();
            let _stale = input.waiters.remove(&id);
            let taken = input.try_take(want, &mut woken);
            if taken.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                input.waiters.insert(id, waker);
            }
            drop(input);
            woken.into_iter().for_each(Waker::wake);
            taken
        })
    }
}

async fn take(want: Want) -> io::Result<Vec<u8>> {
    let mut reader = stdin();
    poll_fn(|cx| reader.poll_take(want, cx)).await
}

impl Drop for Stdin {
    fn drop(&mut self) {
        let _waker = INPUT.lock().waiters.remove(&self.id);
    }
}

macro_rules! read_trait {
    ($($handle:ty),*) => {$(
        impl Read for $handle {
            #[track_caller]
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                block_on_io(self.read_async(buf))
            }

            #[track_caller]
            fn read_exact(&mut self, buf: &mut [u8]) -> io::Result<()> {
                block_on_io(self.read_exact_async(buf))
            }

            #[track_caller]
            fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
                block_on_io(self.read_to_end_async(buf))
            }

            #[track_caller]
            fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
                block_on_io(self.read_to_string_async(text))
            }
        }
    )*};
}

read_trait!(Stdin, &Stdin);
tokio_read!(Stdin);
descriptor_traits!(Stdin, Standard::Input);

impl AsyncRead for Stdin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_take(Want::AtMost(buf.len()), cx).map(|bytes| bytes?.as_slice().read(buf))
    }
}

/// The lines of standard input. [`Stdin::lines`] returns it. [`stdin()`] has an example.
#[derive(Debug)]
pub struct Lines(Stdin);

impl Iterator for Lines {
    type Item = io::Result<String>;

    #[track_caller]
    fn next(&mut self) -> Option<io::Result<String>> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(_) => line.lines().next().map(|line| Ok(line.into())),
            Err(error) => Some(Err(error)),
        }
    }
}
