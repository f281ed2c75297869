//! The hooks in a library that is loaded with `dlopen`, where they cannot be in effect.

use fiber_bridge::fiber;

/// Prints what `check` says, and then what becomes of `enable` outside a fiber and in two.
#[unsafe(no_mangle)]
extern "C" fn plugin_main() {
    let enable = || fiber_bridge_hook::enable(|| "ran");
    println!("check: {:?}", fiber_bridge_hook::check().map_err(|error| error.to_string()));
    println!("thread: {}", enable());
    for _ in 0..2 {
        println!("fiber: {}", fiber::spawn(enable).join().unwrap());
    }
}
