//! C code that is fortified, C code that is loaded late, and hooks that are loaded late.

use std::ffi::{CString, c_char, c_int, c_long, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc;

use integration_tests::in_child;

use crate::http_server::{Server, body_of, request};
use crate::overlap::{CALLS, alone, hooked, one_worker, overlap};

#[link(name = "fixtures", kind = "static")]
unsafe extern "C" {
    /// It checks the length itself.
    safe fn fortified_byte(fd: c_int, way: c_int, length: usize) -> c_int;
}

#[test]
fn fortified_calls_overlap() {
    let archive = std::fs::read(concat!(env!("OUT_DIR"), "/libfixtures.a")).unwrap();
    for name in ["__read_chk", "__recv_chk", "__recvfrom_chk", "__poll_chk", "__ppoll_chk"] {
        assert!(String::from_utf8_lossy(&archive).contains(name), "the fixture lacks {name}");
    }
    alone(|| {
        let (peers, waiting) = mpsc::channel();
        let call = move |index| {
            let (near, far) = UnixStream::pair().unwrap();
            peers.send((index, far)).unwrap();
            fortified_byte(near.as_raw_fd(), index as c_int % 5, 1) as usize
        };
        overlap(call, || {
            for (index, mut far) in waiting.iter().take(CALLS).collect::<Vec<_>>() {
                far.write_all(&[index as u8]).unwrap();
            }
        });
    });
}

#[test]
fn a_fortified_overflow_still_aborts() {
    let output = in_child(|| {
        one_worker().spawn_fiber(|| hooked(|| fortified_byte(-1, 0, 9))).join().unwrap();
    });
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("buffer overflow detected"));
}

#[test]
fn calls_of_a_library_that_is_loaded_late_overlap() {
    type Fetch = unsafe extern "C" fn(u16, *const c_char, *mut u8, usize) -> c_long;

    let path = CString::new(concat!(env!("OUT_DIR"), "/loaded.so")).unwrap();
    // SAFETY: the library has no constructor, and its function has that type.
    let fetch = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        std::mem::transmute::<*mut c_void, Option<Fetch>>(libc::dlsym(library, c"fetch".as_ptr()))
    };
    alone(move || {
        let server = Server::plain();
        let port = server.port();
        let call = move |index| {
            let (request, mut answer) = (CString::new(request(index)).unwrap(), [0; 256]);
            // SAFETY: the request is a C string, and the length is that of the buffer.
            let length =
                unsafe { fetch.unwrap()(port, request.as_ptr(), answer.as_mut_ptr(), 256) };
            body_of(&answer[..length as usize])
        };
        overlap(call, || server.answer_together(CALLS));
    });
}

#[test]
fn hooks_that_are_loaded_late_say_once_why_they_have_no_effect() {
    let plugin = std::env::current_exe().unwrap().with_file_name("libfiber_bridge_hook_clients.so");
    let output =
        alone(|| Command::new(concat!(env!("OUT_DIR"), "/host")).arg(plugin).output().unwrap());
    let stdout = String::from_utf8_lossy(&output.stdout);
    let (check, calls) = stdout.split_once('\n').unwrap_or_else(|| panic!("{output:?}"));
    assert_eq!(calls, "thread: ran\nfiber: ran\nfiber: ran\n");
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(log.matches("are not hooked").count(), 1, "{log}");
    for report in [check, &log] {
        let parts = ["`read` resolves to", "libc.so", "hook_clients.so", "dlopen"];
        assert!(parts.iter().all(|part| report.contains(part)), "{report}");
    }
}
