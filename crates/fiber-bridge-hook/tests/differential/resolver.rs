//! Look-ups that need no name server.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::ToSocketAddrs;
use std::ptr::{null, null_mut};

use libc::{AF_INET, hostent};

use crate::harness::alike;

unsafe extern "C" {
    fn gethostbyname(name: *const c_char) -> *mut hostent;
    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut hostent;
    fn gethostbyaddr(address: *const c_void, length: u32, family: c_int) -> *mut hostent;
    fn gethostbyname_r(
        name: *const c_char,
        entry: *mut hostent,
        buffer: *mut c_char,
        room: usize,
        found: *mut *mut hostent,
        error: *mut c_int,
    ) -> c_int;
    fn __h_errno_location() -> *mut c_int;
}

#[test]
fn getaddrinfo_finds_localhost_and_refuses_a_bad_number() {
    let (addresses, refusal) = alike(|| {
        let addresses: Vec<_> = ("localhost", 80).to_socket_addrs().unwrap().collect();
        // SAFETY: all zeros are valid hints, and the name is a C string.
        let refusal = unsafe {
            let hints = libc::addrinfo { ai_flags: libc::AI_NUMERICHOST, ..std::mem::zeroed() };
            libc::getaddrinfo(c"localhost".as_ptr(), null(), &hints, &mut null_mut())
        };
        (addresses, refusal)
    });
    assert!(addresses[0].ip().is_loopback());
    assert_eq!(refusal, libc::EAI_NONAME);
}

#[test]
fn the_gethostbyname_family_gives_entries_and_h_errno() {
    // SAFETY: the names are C strings, and each entry is read before the next call.
    let (entries, cramped) = alike(|| unsafe {
        let read = |entry: *mut hostent| match entry.as_ref() {
            Some(it) => {
                Ok((CStr::from_ptr(it.h_name).to_owned(), *(*it.h_addr_list).cast::<[u8; 4]>()))
            }
            None => Err(*__h_errno_location()),
        };
        let entries = [
            read(gethostbyname(c"localhost".as_ptr())),
            read(gethostbyname2(c"127.0.0.1".as_ptr(), AF_INET)),
            read(gethostbyaddr([127_u8, 0, 0, 1].as_ptr().cast(), 4, AF_INET)),
            // An address of the wrong family, which is refused without a query.
            read(gethostbyname2(c"::1".as_ptr(), AF_INET)),
        ];
        let (name, mut entry, mut error) = (c"127.0.0.1".as_ptr(), std::mem::zeroed(), 0);
        let code = gethostbyname_r(name, &mut entry, &mut 0, 1, &mut null_mut(), &mut error);
        (entries, (code, error))
    });
    assert!(entries[..3].iter().all(|entry| entry.as_ref().unwrap().1 == [127, 0, 0, 1]));
    assert_eq!((entries[3].clone(), cramped.0), (Err(1), libc::ERANGE));
}
