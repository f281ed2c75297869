//! A C++ library with `std::mutex`, function statics and exceptions.

use std::ffi::{CString, c_int, c_long, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::overlap::{Arrivals, CALLS, alone, overlap};

#[test]
fn calls_overlap_and_each_rethrows_its_own_exception() {
    type Ask = extern "C" fn(c_int, c_long, c_long) -> c_long;

    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/c/library.cc");
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/library.so");
    assert!(
        Command::new("c++")
            .args(["-shared", "-fPIC", source, "-o", path])
            .status()
            .unwrap()
            .success()
    );
    // SAFETY: the library has no constructor, and its function has that type.
    let ask = unsafe {
        let library = libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW);
        std::mem::transmute::<*mut c_void, Option<Ask>>(libc::dlsym(library, c"ask".as_ptr()))
    };
    alone(move || {
        let ((near, mut far), arrivals) = (UnixStream::pair().unwrap(), Arrivals::default());
        let (fd, all) = (near.as_raw_fd(), arrivals.clone());
        let call = move |index| {
            arrivals.note();
            ask.unwrap()(fd, index as c_long, CALLS as c_long) as usize
        };
        overlap(call, || {
            all.until_all();
            // One at a time, so that the others queue behind each reader.
            for _ in 0..CALLS + 3 {
                std::thread::sleep(std::time::Duration::from_millis(2));
                far.write_all(&[1]).unwrap();
            }
        });
    });
}
