//! What differs between the platforms that the tests run on.

use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::process::Command;

/// Whether the self-test of identities should pass here.
pub const HAS_IDENTITIES: bool = cfg!(all(
    target_os = "linux",
    target_env = "gnu",
    not(any(target_feature = "crt-static", fiber_bridge_portable))
));

/// A command that runs a program which was built for the same target as this one.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    if !cfg!(under_qemu) {
        return Command::new(program);
    }
    let mut emulator = Command::new(format!("qemu-{ARCH}"));
    emulator.arg(program);
    emulator
}

/// A C compiler for this target.
pub fn c_compiler() -> Command {
    Command::new(if cfg!(under_qemu) { format!("{ARCH}-linux-gnu-gcc") } else { "cc".into() })
}
