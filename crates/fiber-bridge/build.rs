//! Refuses the targets that are not supported, and names what the others have.
//!
//! - `portable`: only POSIX and mio are used, and nothing that Linux adds.
//! - `identities`: a fiber can have a thread's identity without a kernel thread.

use std::env;

fn main() {
    let cfg = |name| env::var(format!("CARGO_CFG_{name}"));
    let [os, arch, libc, width, features] = ["OS", "ARCH", "ENV", "POINTER_WIDTH", "FEATURE"]
        .map(|name| cfg(format!("TARGET_{name}")).unwrap_or_default());
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(identities, portable)");

    // A `compile_error!` would come with hundreds of other errors.
    let is_known_os = matches!(&*os, "linux" | "macos" | "freebsd");
    if !is_known_os || !matches!(&*arch, "x86_64" | "aarch64") || width != "64" {
        let target = env::var("TARGET").unwrap_or_default();
        let name = if os == "windows" { "Windows" } else { &target };
        println!(
            "cargo::error={name} is not supported: fiber-bridge needs Linux, macOS or FreeBSD, on x86-64 or aarch64"
        );
    }

    if os != "linux" || cfg("FIBER_BRIDGE_PORTABLE".into()).is_ok() {
        println!("cargo::rustc-cfg=portable");
    } else if libc == "gnu" && !features.contains("crt-static") {
        println!("cargo::rustc-cfg=identities");
    }
}
