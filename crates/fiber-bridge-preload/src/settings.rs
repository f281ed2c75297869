//! The environment variables.

#![forbid(unsafe_code)]

use std::env;
use std::ffi::c_int;
use std::time::Duration;

/// The signals that have no other use for the kernel, or that ask for a dump by custom.
const NAMES: [(&str, c_int); 6] = [
    ("HUP", libc::SIGHUP),
    ("QUIT", libc::SIGQUIT),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("URG", libc::SIGURG),
    ("WINCH", libc::SIGWINCH),
];

pub(crate) struct Settings {
    pub(crate) workers: Option<usize>,
    pub(crate) dump_signal: Option<c_int>,
    pub(crate) stall_threshold: Duration,
    pub(crate) has_kernel_threads: bool,
}

impl Settings {
    /// The error names the variable, and says what it may be.
    pub(crate) fn from_environment() -> Result<Settings, String> {
        let count = |text: &str| text.parse().ok().filter(|count| (1..=4096).contains(count));
        let millis = |text: &str| text.parse().ok().filter(|&it| it > 0).map(Duration::from_millis);
        let switch = |text: &str| ["0", "1"].contains(&text).then_some(text == "1");
        let signals =
            "HUP, QUIT, USR1, USR2, URG or WINCH, or the number of one or of a real-time signal";
        Ok(Settings {
            workers: read("FIBER_BRIDGE_WORKERS", "1 to 4096", count)?,
            dump_signal: read("FIBER_BRIDGE_DUMP_SIGNAL", signals, signal)?,
            stall_threshold: read("FIBER_BRIDGE_STALL_MS", "a whole number above 0", millis)?
                .unwrap_or(Duration::MAX),
            has_kernel_threads: read("FIBER_BRIDGE_KERNEL_THREADS", "0 or 1", switch)?
                == Some(true),
        })
    }
}

fn read<T>(
    name: &str,
    range: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    match env::var_os(name).unwrap_or_default().to_string_lossy().trim() {
        "" => Ok(None),
        text => {
            parse(text).map(Some).ok_or_else(|| format!("{name} is {text:?}; it must be {range}"))
        }
    }
}

fn signal(text: &str) -> Option<c_int> {
    let (name, number) = (text.strip_prefix("SIG").unwrap_or(text), text.parse().ok());
    let named = NAMES.iter().find(|known| known.0 == name || Some(known.1) == number);
    let real_time = number.filter(|it| (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(it));
    named.map(|known| known.1).or(real_time)
}
