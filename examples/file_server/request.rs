//! Reading a request, within limits of size and time.

use std::ffi::OsString;
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use fiber_bridge::fiber;
use percent_encoding::percent_decode_str;

use crate::Status;
use crate::range::ByteRange;

const MAX_HEAD: u64 = 8 * 1024;
const MAX_HEADERS: usize = 64;
/// For the whole head, so that sending a byte now and then does not keep a connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(3);

const MALFORMED: Status = "400 Bad Request";
const TOO_LARGE: Status = "431 Request Header Fields Too Large";

pub struct Request {
    /// Decoded, and not checked in any way.
    pub path: PathBuf,
    pub wants_body: bool,
    pub keep_alive: bool,
    pub range: Option<ByteRange>,
}

impl Request {
    /// Gives a request, or the status with which to refuse it.
    pub fn read(connection: impl BufRead) -> io::Result<Result<Request, Status>> {
        let mut input = connection.take(MAX_HEAD);
        let mut head = Vec::new();
        let lines = || {
            while input.read_until(b'\n', &mut head)? > 0 {
                if head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n") {
                    return Ok(true);
                }
            }
            io::Result::Ok(false)
        };
        Ok(match fiber::timeout(HEAD_TIMEOUT, lines).ok().transpose()? {
            None => Err("408 Request Timeout"),
            Some(false) if input.limit() == 0 => Err(TOO_LARGE),
            Some(_) => Request::parse(&head),
        })
    }

    fn parse(head: &[u8]) -> Result<Request, Status> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(head) {
            Ok(status) if status.is_complete() => {}
            Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
            _ => return Err(MALFORMED),
        }
        let values = |name: &'static str| {
            let named = request.headers.iter().filter(|h| h.name.eq_ignore_ascii_case(name));
            named
                .flat_map(|header| header.value.split(|&byte| byte == b','))
                .map(<[u8]>::trim_ascii)
        };

        if !matches!(request.method, Some("GET" | "HEAD")) {
            return Err("405 Method Not Allowed");
        }
        // A body that was left unread would be taken for the next request.
        if values("Content-Length").any(|length| length != b"0")
            || values("Transfer-Encoding").count() > 0
        {
            return Err(MALFORMED);
        }
        let path = request.path.and_then(path_of).ok_or(MALFORMED)?;
        let wants_body = request.method == Some("GET");
        // A server may answer with the whole file, and this one does if it is asked for several
        // ranges. It must if there is an `If-Range`, since it gives no validator that could match.
        let range = match values("Range").collect::<Vec<_>>()[..] {
            [range] if wants_body && values("If-Range").count() == 0 => ByteRange::parse(range),
            _ => None,
        };
        let closes = values("Connection").any(|option| option.eq_ignore_ascii_case(b"close"));
        Ok(Request {
            path: OsString::from_vec(percent_decode_str(path).collect()).into(),
            wants_body,
            range,
            keep_alive: request.version == Some(1) && !closes,
        })
    }
}

/// The path of a target such as `/path?query` or `http://host/path?query`, without its first slash.
fn path_of(target: &str) -> Option<&str> {
    let (target, _query) = target.split_once('?').unwrap_or((target, ""));
    target.strip_prefix('/').or_else(|| {
        let (scheme, rest) = target.split_once("://")?;
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_http = ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        (is_http && !host.is_empty()).then_some(path)
    })
}
