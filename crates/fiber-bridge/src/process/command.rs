//! A `Command` wraps std's, and remembers the settings that std does not tell.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};
use std::{fmt, io};

use super::Child;
use crate::context::{block_on_io, budget, interpose};

/// Starts child processes, as [`std::process::Command`] does.
///
/// ```
/// use fiber_bridge::process::Command;
///
/// let status = Command::new("sh").args(["-c", "exit $CODE"]).env("CODE", "3").status()?;
/// assert_eq!(status.code(), Some(3));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// A job that is cancelled already starts nothing, and gets `ECANCELED`. If `status` or `output` is
/// interrupted or dropped later, it kills the child, to which nobody else has a handle.
pub struct Command {
    std: process::Command,
    kill_on_drop: Option<bool>,
    /// Whether standard input, output and error have been chosen.
    is_chosen: [bool; 3],
}

/// Defines methods that pass a setting on to std's command.
macro_rules! settings {
    ($($(#[$doc:meta])* fn $name:ident[$($generics:tt)*]($($argument:ident: $kind:ty),*);)*) => {$(
        $(#[$doc])*
        pub fn $name<$($generics)*>(&mut self $(, $argument: $kind)*) -> &mut Command {
            self.std.$name($($argument),*);
            self
        }
    )*};
}

impl Command {
    /// Returns the settings for `program`, which inherits the environment and the directory.
    /// [`Command`] has an example.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Command {
        process::Command::new(program).into()
    }

    settings! {
        /// Adds an argument. [`kill_on_drop`](Self::kill_on_drop) has an example.
        fn arg[S: AsRef<OsStr>](arg: S);
        /// Adds arguments. [`Command`] has an example.
        fn args[I: IntoIterator<Item = S>, S: AsRef<OsStr>](args: I);
        /// Sets the name that the program is told it has.
        /// [`process_group`](Self::process_group) has an example.
        fn arg0[S: AsRef<OsStr>](name: S);
        /// Sets an environment variable. [`Command`] has an example.
        fn env[K: AsRef<OsStr>, V: AsRef<OsStr>](key: K, value: V);
        /// Sets environment variables. [`env_clear`](Self::env_clear) has an example.
        fn envs[I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>](variables: I);
        /// Leaves out an environment variable. [`env_clear`](Self::env_clear) has an example.
        fn env_remove[K: AsRef<OsStr>](key: K);
        /// Leaves out every environment variable so far.
        ///
        /// ```
        /// let mut command = fiber_bridge::process::Command::new("/usr/bin/env");
        /// command.env_clear().envs([("A", "1"), ("B", "2")]).env_remove("B");
        /// assert_eq!(command.output()?.stdout, b"A=1\n");
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn env_clear[]();
        /// Sets the directory that the child starts in.
        /// [`get_program`](Self::get_program) has an example.
        fn current_dir[P: AsRef<Path>](dir: P);
        /// Sets the child's user. [`process_group`](Self::process_group) has an example.
        fn uid[](id: u32);
        /// Sets the child's group. [`process_group`](Self::process_group) has an example.
        fn gid[](id: u32);
        /// Puts the child in a process group. Zero makes a new one.
        ///
        /// ```
        /// use fiber_bridge::process::{Command, Stdio};
        /// # let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
        ///
        /// let mut job = Command::new("sh");
        /// job.arg0("job").args(["-c", "echo $0"]).uid(user).gid(group).process_group(0);
        /// assert_eq!(job.stdin(Stdio::null()).stderr(Stdio::null()).output()?.stdout, b"job\n");
        /// # Ok::<(), std::io::Error>(())
        /// ```
        fn process_group[](group: i32);
    }

    /// Sets the child's standard input. [`process_group`](Self::process_group) has an example.
    pub fn stdin<T: Into<Stdio>>(&mut self, stream: T) -> &mut Command {
        self.set_stream(0, stream.into());
        self.is_chosen[0] = true;
        self
    }

    /// Sets the child's standard output. [`kill_on_drop`](Self::kill_on_drop) has an example.
    pub fn stdout<T: Into<Stdio>>(&mut self, stream: T) -> &mut Command {
        self.set_stream(1, stream.into());
        self.is_chosen[1] = true;
        self
    }

    /// Sets the child's standard error. [`process_group`](Self::process_group) has an example.
    pub fn stderr<T: Into<Stdio>>(&mut self, stream: T) -> &mut Command {
        self.set_stream(2, stream.into());
        self.is_chosen[2] = true;
        self
    }

    /// Sets whether a child that still runs is killed when its [`Child`] is dropped. By default one
    /// from `spawn` is not, and one of `status` or `output` is.
    ///
    /// ```
    /// use std::io::Read;
    /// use fiber_bridge::process::{Command, Stdio};
    ///
    /// let mut child = Command::new("sleep").arg("600").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    /// let mut output = child.stdout.take().unwrap();
    /// drop(child);
    /// assert_eq!(output.read(&mut [0])?, 0);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn kill_on_drop(&mut self, kill: bool) -> &mut Command {
        self.kill_on_drop = Some(kill);
        self
    }

    /// Has the child call `hook` before it runs the program.
    ///
    /// ```
    /// let mut command = fiber_bridge::process::Command::new("true");
    /// // SAFETY: the hook neither allocates nor locks.
    /// unsafe { command.pre_exec(|| Err(std::io::Error::from_raw_os_error(libc::EPERM))) };
    /// assert_eq!(command.status().unwrap_err().raw_os_error(), Some(libc::EPERM));
    /// ```
    ///
    /// # Safety
    ///
    /// As for [`CommandExt::pre_exec`].
    pub unsafe fn pre_exec<F>(&mut self, hook: F) -> &mut Command
    where
        F: FnMut() -> io::Result<()> + Send + Sync + 'static,
    {
        // SAFETY: passed on to the caller.
        unsafe { self.std.pre_exec(hook) };
        self
    }

    /// The program.
    ///
    /// ```
    /// let mut command = fiber_bridge::process::Command::new("ls");
    /// command.current_dir("/").as_std_mut().arg("-l");
    /// assert_eq!(command.get_program(), command.as_std().get_program());
    /// assert_eq!((command.get_args().len(), command.get_envs().len()), (1, 0));
    /// assert_eq!(command.get_current_dir(), Some("/".as_ref()));
    /// ```
    pub fn get_program(&self) -> &OsStr {
        self.std.get_program()
    }

    /// The arguments. [`get_program`](Self::get_program) has an example.
    pub fn get_args(&self) -> CommandArgs<'_> {
        self.std.get_args()
    }

    /// The changes to the environment. [`get_program`](Self::get_program) has an example.
    pub fn get_envs(&self) -> CommandEnvs<'_> {
        self.std.get_envs()
    }

    /// The directory, if one is set. [`get_program`](Self::get_program) has an example.
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.std.get_current_dir()
    }

    /// std's command. [`get_program`](Self::get_program) has an example.
    pub fn as_std(&self) -> &process::Command {
        &self.std
    }

    /// std's command, for code that takes one. [`output`](Self::output) replaces streams that are
    /// set on it, or were set before `Command::from`, because std does not tell of them.
    /// [`get_program`](Self::get_program) has an example.
    pub fn as_std_mut(&mut self) -> &mut process::Command {
        &mut self.std
    }

    /// Starts the program. Streams that have not been set are inherited.
    /// [`kill_on_drop`](Self::kill_on_drop) has an example.
    #[track_caller]
    pub fn spawn(&mut self) -> io::Result<Child> {
        block_on_io(self.spawn_async())
    }

    /// The future of [`spawn`](Self::spawn). The poll that starts the program returns its child.
    pub async fn spawn_async(&mut self) -> io::Result<Child> {
        budget::consume().await;
        self.start(false)
    }

    /// Runs the program to its end. Streams that have not been set are inherited.
    /// [`Command`] has an example.
    #[track_caller]
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        block_on_io(self.status_async())
    }

    /// The future of [`status`](Self::status).
    pub async fn status_async(&mut self) -> io::Result<ExitStatus> {
        budget::consume().await;
        self.start(true)?.wait_async().await
    }

    /// Runs the program to its end. Unless they have been set, its input is empty, and its output
    /// and error are collected. [`process_group`](Self::process_group) has an example.
    #[track_caller]
    pub fn output(&mut self) -> io::Result<Output> {
        block_on_io(self.output_async())
    }

    /// The future of [`output`](Self::output).
    pub async fn output_async(&mut self) -> io::Result<Output> {
        budget::consume().await;
        self.set_defaults([Stdio::null(), Stdio::piped(), Stdio::piped()]);
        let child = self.start(true);
        self.set_defaults([Stdio::inherit(), Stdio::inherit(), Stdio::inherit()]);
        child?.wait_with_output_async().await
    }

    fn start(&mut self, kills_by_default: bool) -> io::Result<Child> {
        // A hooked wait for the `exec` could be interrupted, and the child would have no owner.
        let child = interpose::disable(|| self.std.spawn())?;
        Ok(Child::new(child, self.kill_on_drop.unwrap_or(kills_by_default)))
    }

    fn set_defaults(&mut self, streams: [Stdio; 3]) {
        for (number, stream) in streams.into_iter().enumerate() {
            if !self.is_chosen[number] {
                self.set_stream(number, stream);
            }
        }
    }

    fn set_stream(&mut self, number: usize, stream: Stdio) {
        match number {
            0 => self.std.stdin(stream),
            1 => self.std.stdout(stream),
            _ => self.std.stderr(stream),
        };
    }
}

impl From<process::Command> for Command {
    fn from(std: process::Command) -> Command {
        Command { std, kill_on_drop: None, is_chosen: [false; 3] }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.std.fmt(f)
    }
}
