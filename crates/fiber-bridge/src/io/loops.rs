//! std's looping reads and writes are written out here, so that a stall report names their caller.
//!
//! The provided methods of `Read` and `Write` do not pass their caller's location on, so a report
//! would name a line of std.

/// Defines `read_exact`, `read_to_end` and `read_to_string`, inside an implementation of `Read`.
macro_rules! read_loops {
    () => {
        #[track_caller]
        fn read_exact(&mut self, mut buf: &mut [u8]) -> std::io::Result<()> {
            use std::io::{Error, ErrorKind, Read};
            while !buf.is_empty() {
                match Read::read(self, buf) {
                    Ok(0) => {
                        return Err(Error::new(
                            ErrorKind::UnexpectedEof,
                            "failed to fill whole buffer",
                        ));
                    }
                    Ok(read) => buf = &mut buf[read..],
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        }

        #[track_caller]
        fn read_to_end(&mut self, buf: &mut Vec<u8>) -> std::io::Result<usize> {
            use std::io::{ErrorKind, Read};
            let mut tail = crate::io::Tail::of(buf);
            loop {
                match Read::read(self, tail.room()?) {
                    Ok(0) => return Ok(tail.added()),
                    Ok(read) => tail.advance(read),
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
        }

        #[track_caller]
        fn read_to_string(&mut self, text: &mut String) -> std::io::Result<usize> {
            let mut bytes = Vec::new();
            let read = std::io::Read::read_to_end(self, &mut bytes);
            // std's own rules decide what becomes of bytes that are not UTF-8.
            let appended = std::io::Read::read_to_string(&mut &bytes[..], text);
            read.and(appended)
        }
    };
}

/// Defines `write_all` and `write_fmt`, inside an implementation of `Write`.
macro_rules! write_loops {
    () => {
        #[track_caller]
        fn write_all(&mut self, mut buf: &[u8]) -> std::io::Result<()> {
            use std::io::{Error, ErrorKind, Write};
            while !buf.is_empty() {
                match Write::write(self, buf) {
                    Ok(0) => {
                        return Err(Error::new(
                            ErrorKind::WriteZero,
                            "failed to write whole buffer",
                        ));
                    }
                    Ok(written) => buf = &buf[written..],
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        }

        #[track_caller]
        fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> std::io::Result<()> {
            std::io::Write::write_all(self, std::fmt::format(text).as_bytes())
        }
    };
}

pub(crate) use {read_loops, write_loops};

/// The end of a vector that is being read into. Dropping this cuts off what has not been filled.
pub(crate) struct Tail<'a> {
    bytes: &'a mut Vec<u8>,
    start: usize,
    filled: usize,
}

impl<'a> Tail<'a> {
    pub(crate) fn of(bytes: &'a mut Vec<u8>) -> Tail<'a> {
        Tail { start: bytes.len(), filled: bytes.len(), bytes }
    }

    /// Somewhere to read to. It grows with what has come, so that a short stream costs little.
    pub(crate) fn room(&mut self) -> std::io::Result<&mut [u8]> {
        if self.filled == self.bytes.len() {
            let more = self.added().clamp(256, 256 << 10);
            self.bytes.try_reserve(more)?;
            self.bytes.resize(self.filled + more, 0);
        }
        Ok(&mut self.bytes[self.filled..])
    }

    pub(crate) fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    pub(crate) fn added(&self) -> usize {
        self.filled - self.start
    }
}

impl Drop for Tail<'_> {
    fn drop(&mut self) {
        self.bytes.truncate(self.filled);
    }
}
