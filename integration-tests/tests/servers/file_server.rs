//! The `file_server` example. `.ci/steps/server` tries it with curl and a large file.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::{fs, iter, thread};

use integration_tests::{Listening, example};
use tempfile::TempDir;

use crate::fixture::*;

/// More than the kernel's buffers hold, so that the server has to wait for the reader.
const LARGE: usize = 8 << 20;

struct Site {
    server: Listening,
    /// It holds `secret`, beside the directory `public` that is served.
    directory: TempDir,
}

impl Site {
    fn start() -> Site {
        let directory = tempfile::tempdir().unwrap();
        let public = directory.path().join("public");
        fs::create_dir_all(public.join("inner")).unwrap();
        fs::write(directory.path().join("secret"), "secret").unwrap();
        fs::write(public.join("a b"), "small").unwrap();
        let mut command = example("file_server");
        command.args(["--listen", ANY_PORT]).arg(public).stderr(Stdio::null());
        let server = Listening::start(&mut command);
        Site { server, directory }
    }

    fn with_large_file() -> Site {
        let site = Site::start();
        fs::write(site.directory.path().join("public/large"), pattern(LARGE)).unwrap();
        site
    }

    fn client(&self) -> Client {
        Client(BufReader::new(connect(self.server.address)))
    }
}

fn status(head: &[String]) -> u16 {
    head[0]["HTTP/1.1 ".len()..][..3].parse().unwrap()
}

fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

struct Client(BufReader<TcpStream>);

impl Client {
    fn send(&mut self, text: &str) -> &mut Client {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    fn ask(&mut self, path: &str) -> &mut Client {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    fn head_lines(&mut self) -> Vec<String> {
        (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
    }

    /// The status and the length of the body.
    fn head(&mut self) -> (u16, u64) {
        let lines = self.head_lines();
        (status(&lines), header(&lines, "Content-Length").unwrap().parse().unwrap())
    }

    fn response(&mut self) -> (u16, Vec<u8>) {
        let (status, length) = self.head();
        (status, rest_of((&mut self.0).take(length)))
    }

    /// The status of a response after which the server closes the connection.
    fn last_status(&mut self) -> u16 {
        let (status, _) = self.response();
        assert_eq!(rest_of(&mut self.0), b"");
        status
    }
}

#[test]
fn serves_many_requests_on_one_connection() {
    let site = Site::with_large_file();
    let mut client = site.client();
    assert!(client.ask("/large").response() == (200, pattern(LARGE)));
    assert_eq!(client.send("HEAD /large HTTP/1.1\r\n\r\n").head(), (200, LARGE as u64));
    client.ask("/absent").ask("/a%20b?query");
    assert_eq!([client.response(), client.response()], [(404, vec![]), (200, b"small".to_vec())]);
    assert_eq!(client.send("GET /a%20b HTTP/1.1\r\nConnection: Close\r\n\r\n").last_status(), 200);
    assert_eq!(site.client().send("GET /a%20b HTTP/1.0\r\n\r\n").last_status(), 200);
}

#[test]
fn takes_absolute_targets_and_blank_lines_before_a_request() {
    let site = Site::start();
    let mut client = site.client();
    for (blank, target) in [
        ("\r\n", "/a%20b"),
        ("", "http://test/a%20b"),
        ("\r\n\r\n\n", "HTTP://test:80/a%20b?to=/x"),
    ] {
        assert_eq!(client.send(blank).ask(target).response(), (200, b"small".to_vec()), "{target}");
    }
    assert_eq!(client.ask("http://test/../secret").response().0, 404);
    assert_eq!(client.ask("ftp://test/a%20b").last_status(), 400);
}

#[test]
fn serves_ranges() {
    let site = Site::with_large_file();
    let mut client = site.client();
    for (range, expected) in [
        ("bytes=1-3", (206, Some("bytes 1-3/5"), "mal")),
        ("bytes=3-", (206, Some("bytes 3-4/5"), "ll")),
        ("bytes=-3", (206, Some("bytes 2-4/5"), "all")),
        ("bytes=-9", (206, Some("bytes 0-4/5"), "small")),
        ("bytes=4-99999999999999999999999", (206, Some("bytes 4-4/5"), "l")),
        ("bytes=5-", (416, Some("bytes */5"), "")),
        ("bytes=-0", (416, Some("bytes */5"), "")),
        ("bytes=3-1", (200, None, "small")),
        ("bytes=0-0,2-2", (200, None, "small")),
        ("lines=1-3", (200, None, "small")),
        ("bytes=1-3\r\nIf-Range: \"old\"", (200, None, "small")),
    ] {
        let head =
            client.send(&format!("GET /a%20b HTTP/1.1\r\nRange: {range}\r\n\r\n")).head_lines();
        let length = header(&head, "Content-Length").unwrap().parse().unwrap();
        let body = String::from_utf8(rest_of((&mut client.0).take(length))).unwrap();
        assert_eq!((status(&head), header(&head, "Content-Range"), &*body), expected, "{range}");
    }
    client.send("GET /large HTTP/1.1\r\nRange: bytes=1000-\r\n\r\n");
    assert!(client.response() == (206, pattern(LARGE).split_off(1000)));
}

#[test]
fn slow_readers_hold_up_nobody() {
    let site = Site::with_large_file();
    let mut slow: Vec<_> = iter::repeat_with(|| site.client()).take(20).collect();
    slow.iter_mut().for_each(|client| assert_eq!(client.ask("/large").head().0, 200));
    assert!(site.client().ask("/large").response() == (200, pattern(LARGE)));
}

#[test]
fn nothing_outside_the_directory_is_served() {
    let site = Site::start();
    let (outside, public) = (site.directory.path(), site.directory.path().join("public"));
    symlink("../secret", public.join("relative")).unwrap();
    symlink(outside.join("secret"), public.join("absolute")).unwrap();
    symlink("..", public.join("parent")).unwrap();
    symlink("../a b", public.join("inner/inside")).unwrap();
    assert!(Command::new("mkfifo").arg(public.join("fifo")).status().unwrap().success());

    let mut client = site.client();
    let absolute = format!("/{}/secret", outside.display());
    let dots = [
        "/../secret",
        "/inner/../../secret",
        "/%2e%2e/secret",
        "/..%2Fsecret",
        "/%252e%252e/secret",
    ];
    let others = [
        "/relative",
        "/absolute",
        "/parent/secret",
        &absolute,
        "/a%20b%00",
        "/",
        "/inner",
        "/fifo",
    ];
    for path in dots.into_iter().chain(others) {
        assert_eq!(client.ask(path).response(), (404, vec![]), "{path}");
    }
    for path in ["/inner/inside", "/inner/../a%20b"] {
        assert_eq!(client.ask(path).response(), (200, b"small".to_vec()), "{path}");
    }
}

#[test]
fn bad_requests_are_refused_and_their_connections_closed() {
    let site = Site::start();
    for (request, status) in [
        (format!("GET / HTTP/1.1\r\nLong: {}", "x".repeat(20_000)), 431),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "Many: x\r\n".repeat(100)), 431),
        ("nonsense\r\n\r\n".into(), 400),
        ("GET a%20b HTTP/1.1\r\n\r\n".into(), 400),
        ("GET /a%20b HTTP/1.1\r\nContent-Length: 3\r\n\r\nGET".into(), 400),
        ("GET /a%20b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".into(), 400),
        ("DELETE /a%20b HTTP/1.1\r\n\r\n".into(), 405),
    ] {
        assert_eq!(site.client().send(&request).last_status(), status, "{request:.60}");
    }
}

#[test]
fn a_trickled_head_is_refused() {
    let site = Site::start();
    let mut client = site.client();
    let mut writer = client.send("GET /a%20b HTTP/1.1\r\nSlow: ").0.get_ref().try_clone().unwrap();
    thread::spawn(move || {
        while writer.write_all(b"x").is_ok() {
            thread::sleep(BRIEF);
        }
    });
    assert_eq!(client.head().0, 408);
}

#[test]
fn sigterm_lets_a_download_finish_and_exits_with_zero() {
    let site = Site::with_large_file();
    let (mut idle, mut busy, expected) = (site.client(), site.client(), pattern(LARGE));
    assert_eq!(idle.ask("/a%20b").response().0, 200);
    assert_eq!(busy.ask("/large").head().0, 200);

    terminate(&site.server.child);
    assert_eq!(rest_of(idle.0), b"");
    assert!(rest_of(busy.0) == expected);
    assert_eq!(exit_status(site.server).code(), Some(0));
}

#[test]
fn a_wrong_command_line_is_explained() {
    for (arguments, cause) in [
        (&["."][..], "usage"),
        (&["--listen", ANY_PORT, "absent"], "absent: No such file"),
        (&["--listen", "no-port", "."], "no-port: invalid socket address"),
    ] {
        let output = example("file_server").args(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(cause), "{stderr}");
    }
}
