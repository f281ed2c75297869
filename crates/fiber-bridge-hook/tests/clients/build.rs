//! Compiles the C fixtures.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=c");
    let mut build = cc::Build::new();
    build.opt_level(2).flags(["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2"]);

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    for (product, arguments) in
        [("loaded.so", ["c/loaded.c", "-shared"]), ("host", ["c/host.c", "-ldl"])]
    {
        let mut compiler = build.get_compiler().to_command();
        assert!(
            compiler.args(arguments).arg("-o").arg(out.join(product)).status().unwrap().success()
        );
    }
    // The test binary names this archive itself.
    build.files(["c/fortified.c", "c/threaded.c"]).cargo_metadata(false).compile("fixtures");
    println!("cargo::rustc-link-search=native={}", out.display());
}
