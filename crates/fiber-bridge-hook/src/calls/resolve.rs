//! Name look-ups. glibc's resolver makes its system calls directly, so each look-up hands its
//! worker over and keeps its thread.

use std::cell::RefCell;
use std::ffi::CStr;
use std::net::IpAddr;
use std::{mem, ptr};

use fiber_bridge::fiber_local;
use libc::{addrinfo, c_char, c_int, c_void, hostent, size_t, sockaddr, socklen_t};

use crate::hook::{Answer, errno, hooks, on_this_thread};

unsafe extern "C" {
    safe fn __h_errno_location() -> *mut c_int;
}

hooks! {
    fn getaddrinfo(
        host: *const c_char, service: *const c_char, hints: *const addrinfo,
        list: *mut *mut addrinfo,
    ) -> c_int {
        let look_up = || libc::getaddrinfo(host, service, hints, list);
        let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
        if host.is_null() || CStr::from_ptr(host).to_str().is_ok_and(is_address) {
            return Answer(look_up(), Some(errno()));
        }
        on_this_thread(look_up)
    }

    fn getnameinfo(
        address: *const sockaddr, length: socklen_t, host: *mut c_char, host_room: socklen_t,
        service: *mut c_char, service_room: socklen_t, flags: c_int,
    ) -> c_int {
        on_this_thread(|| libc::getnameinfo(address, length, host, host_room, service, service_room, flags))
    }

    fn gethostbyname_r(
        name: *const c_char, entry: *mut hostent, buffer: *mut c_char, room: size_t,
        found: *mut *mut hostent, error: *mut c_int,
    ) -> c_int {
        on_this_thread(|| gethostbyname_r(name, entry, buffer, room, found, error))
    }

    fn gethostbyname2_r(
        name: *const c_char, family: c_int, entry: *mut hostent, buffer: *mut c_char, room: size_t,
        found: *mut *mut hostent, error: *mut c_int,
    ) -> c_int {
        on_this_thread(|| gethostbyname2_r(name, family, entry, buffer, room, found, error))
    }

    fn gethostbyaddr_r(
        address: *const c_void, length: socklen_t, family: c_int, entry: *mut hostent,
        buffer: *mut c_char, room: size_t, found: *mut *mut hostent, error: *mut c_int,
    ) -> c_int {
        on_this_thread(|| gethostbyaddr_r(address, length, family, entry, buffer, room, found, error))
    }

    fn gethostbyname(name: *const c_char) -> *mut hostent {
        into_own_entry(|entry, buffer, room, found, error| {
            gethostbyname_r(name, entry, buffer, room, found, error)
        })
    }

    fn gethostbyname2(name: *const c_char, family: c_int) -> *mut hostent {
        into_own_entry(|entry, buffer, room, found, error| {
            gethostbyname2_r(name, family, entry, buffer, room, found, error)
        })
    }

    fn gethostbyaddr(address: *const c_void, length: socklen_t, family: c_int) -> *mut hostent {
        into_own_entry(|entry, buffer, room, found, error| {
            gethostbyaddr_r(address, length, family, entry, buffer, room, found, error)
        })
    }
}

/// Answers a call that returns a static entry with one that belongs to the fiber, since the next
/// fiber would overwrite glibc's.
fn into_own_entry(
    look_up: impl Fn(*mut hostent, *mut c_char, size_t, *mut *mut hostent, *mut c_int) -> c_int,
) -> Answer<*mut hostent> {
    fiber_local! {
        static LAST: RefCell<Option<(Box<hostent>, Vec<c_char>)>> = RefCell::new(None);
    }

    // SAFETY: all zeros are a valid `hostent`.
    let mut entry: Box<hostent> = Box::new(unsafe { mem::zeroed() });
    let (mut buffer, mut found) = (vec![0; 1024], ptr::null_mut::<hostent>());
    let grow_until_it_fits = || {
        let error = __h_errno_location();
        while look_up(&mut *entry, buffer.as_mut_ptr(), buffer.len(), &mut found, error)
            == libc::ERANGE
        {
            buffer.resize(buffer.len() * 2, 0);
        }
    };
    let Answer((), error) = on_this_thread(grow_until_it_fits);
    // The last entry is kept until now, because the name may have pointed into it.
    let keep = |last: &mut Option<_>| -> *mut hostent {
        let (entry, _): &mut (Box<hostent>, _) = last.insert((entry, buffer));
        &raw mut **entry
    };
    Answer(if found.is_null() { found } else { LAST.with_borrow_mut(keep) }, error)
}
