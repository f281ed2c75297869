//! The `virtual_threads` attribute beside `main` and `test`, in either order.

use std::thread;
use std::time::Duration;

use fiber_bridge::fiber;
use integration_tests::probe::on_kernel_threads;

fn starts_virtual_threads() -> bool {
    thread::spawn(fiber::is_fiber).join().unwrap()
}

fn expected() -> bool {
    fiber_bridge_hook::check().is_ok() && !on_kernel_threads()
}

#[fiber_bridge_hook::virtual_threads]
#[fiber_bridge::main(workers = 1, name = "before")]
fn before() -> Result<bool, u8> {
    Ok(starts_virtual_threads())
}

#[fiber_bridge::main]
#[fiber_bridge_hook::virtual_threads]
async fn after() -> bool {
    // The runtime's end does not wait for it.
    thread::spawn(|| thread::sleep(Duration::MAX));
    starts_virtual_threads()
}

#[test]
fn it_reaches_the_fiber_of_main() {
    assert_eq!((before(), after()), (Ok(expected()), expected()));
    assert!(!starts_virtual_threads());
}

#[fiber_bridge_hook::virtual_threads]
#[fiber_bridge::test]
async fn it_reaches_the_fiber_of_a_test() -> Result<(), String> {
    assert_eq!(starts_virtual_threads(), expected());
    Ok(())
}
