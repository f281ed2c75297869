//! This module starts child processes and waits for them, as [`std::process`] does.
//!
//! A [`Command`] starts its program inside the call, on the caller's thread. A [`Child`] waits for
//! the exit in the reactor, and so do its pipes. One that is dropped while it runs goes to
//! `orphans`, so that it leaves no zombie. No signal handler is installed.
//!
//! ```
//! use fiber_bridge::process::Command;
//!
//! let output = Command::new("echo").arg("hello").output()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), std::io::Error>(())
//! ```

mod child;
mod command;
mod orphans;
mod pipes;

#[doc(no_inline)]
pub use std::process::{
    CommandArgs, CommandEnvs, ExitCode, ExitStatus, Output, Stdio, abort, exit, id,
};

pub use child::Child;
pub use command::Command;
pub use pipes::{ChildStderr, ChildStdin, ChildStdout};
