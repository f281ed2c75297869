//! Sets `cfg(hooks)` where a program can define libc's functions in its place.

use std::env;

fn main() {
    let cfg = |name| env::var(format!("CARGO_CFG_{name}"));
    let target = |name| cfg(format!("TARGET_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(hooks)");

    let has_glibc = target("OS") == "linux" && target("ENV") == "gnu";
    let is_portable = cfg("FIBER_BRIDGE_PORTABLE".into()).is_ok();
    if has_glibc && !target("FEATURE").contains("crt-static") && !is_portable {
        println!("cargo::rustc-cfg=hooks");
    }
}
