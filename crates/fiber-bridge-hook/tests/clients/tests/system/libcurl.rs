//! libcurl's easy interface, with OpenSSL.

use std::ffi::{CString, c_int, c_long, c_void};
use std::sync::Once;

use fiber_bridge::fiber;

use super::https;
use crate::http_server::{Server, body_of};
use crate::overlap::{CALLS, alone, cancelled, overlap};

const GLOBAL_ALL: c_long = 3;
const WRITEDATA: c_int = 10_001;
const URL: c_int = 10_002;
const PROXY: c_int = 10_004;
const CAINFO: c_int = 10_065;
const WRITEFUNCTION: c_int = 20_011;
const NOSIGNAL: c_int = 99;

#[link(name = "curl")]
unsafe extern "C" {
    fn curl_global_init(flags: c_long) -> c_int;
    fn curl_easy_init() -> *mut c_void;
    fn curl_easy_setopt(easy: *mut c_void, option: c_int, ...) -> c_int;
    fn curl_easy_perform(easy: *mut c_void) -> c_int;
    fn curl_easy_cleanup(easy: *mut c_void);
}

struct Easy(*mut c_void);

impl Easy {
    fn new(trusted: Option<&CString>) -> Easy {
        static INIT: Once = Once::new();
        // SAFETY: each option gets the type that it takes, and libcurl copies strings.
        unsafe {
            INIT.call_once(|| assert_eq!(curl_global_init(GLOBAL_ALL), 0));
            let easy = curl_easy_init();
            curl_easy_setopt(easy, NOSIGNAL, 1 as c_long);
            curl_easy_setopt(easy, PROXY, c"".as_ptr());
            curl_easy_setopt(easy, WRITEFUNCTION, append as *const c_void);
            trusted.map(|file| curl_easy_setopt(easy, CAINFO, file.as_ptr()));
            Easy(easy)
        }
    }

    fn get(&self, url: String) -> Result<usize, c_int> {
        let (url, mut body) = (CString::new(url).unwrap(), Vec::<u8>::new());
        // SAFETY: the handle is live, and so is `body` while `append` is called.
        let code = unsafe {
            curl_easy_setopt(self.0, URL, url.as_ptr());
            curl_easy_setopt(self.0, WRITEDATA, &raw mut body);
            curl_easy_perform(self.0)
        };
        if code == 0 { Ok(body_of(&body)) } else { Err(code) }
    }
}

impl Drop for Easy {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { curl_easy_cleanup(self.0) };
    }
}

unsafe extern "C" fn append(bytes: *const u8, _: usize, count: usize, body: *mut Vec<u8>) -> usize {
    // SAFETY: libcurl passes that many bytes, and the pointer from `get`.
    unsafe { (*body).extend_from_slice(std::slice::from_raw_parts(bytes, count)) };
    count
}

#[test]
fn calls_overlap() {
    alone(|| {
        let server = Server::plain();
        let port = server.port();
        let call =
            move |index| Easy::new(None).get(format!("http://127.0.0.1:{port}/{index}")).unwrap();
        overlap(call, || server.answer_together(CALLS));
    });
}

#[test]
fn calls_overlap_with_tls() {
    alone(|| {
        let (server, certificate) = https::server();
        let (port, file) =
            (server.port(), CString::new(certificate.path().to_str().unwrap()).unwrap());
        let call = move |index| {
            Easy::new(Some(&file)).get(format!("https://127.0.0.1:{port}/{index}")).unwrap()
        };
        overlap(call, || server.answer_together(CALLS));
    });
}

#[test]
fn a_cancelled_call_fails_and_the_handle_gets_the_right_answer_next() {
    alone(|| {
        let server = Server::plain();
        let port = server.port();
        let calls = move || {
            let easy = Easy::new(None);
            let get = |index| easy.get(format!("http://127.0.0.1:{port}/{index}"));
            (get(1).is_err(), fiber::shield(|| get(2)))
        };
        let is_blocked = move || {
            let held = server.take_request();
            std::thread::spawn(move || {
                server.answer_together(1);
                drop(held);
            });
        };
        assert_eq!(cancelled(calls, is_blocked), (true, Ok(2)));
    });
}
