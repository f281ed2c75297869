//! The `axum_bridge` example, with clients on std's sockets.

use std::io::{self, Write};
use std::net::TcpStream;

use integration_tests::probe::on_kernel_threads;
use integration_tests::process::{set_limit, threads_of};
use integration_tests::{Listening, eventually, example_with_features, with_deadline};

fn start() -> Listening {
    set_limit(libc::RLIMIT_NOFILE, 4096);
    Listening::start(example_with_features("axum_bridge").arg("127.0.0.1:0"))
}

/// A request whose body is sent piece by piece.
struct Request(TcpStream);

impl Request {
    fn new(server: &Listening, line: &str) -> Request {
        let mut stream = TcpStream::connect(server.address).unwrap();
        stream.set_read_timeout(Some(integration_tests::DEADLINE)).unwrap();
        let headers = "host: localhost\r\nconnection: close\r\ntransfer-encoding: chunked";
        stream.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        Request(stream)
    }

    fn send(mut self, piece: &str) -> Request {
        self.0.write_all(format!("{:x}\r\n{piece}\r\n", piece.len()).as_bytes()).unwrap();
        self
    }

    /// The status and the body of the answer.
    fn answer(self) -> (u16, String) {
        let response = io::read_to_string(self.0).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.trim().to_owned())
    }
}

fn wait_for_uploads(server: &Listening, count: usize) {
    eventually("the uploads were in their fibers", || {
        let mut stream = TcpStream::connect(server.address).unwrap();
        stream.write_all(b"GET /uploads HTTP/1.0\r\n\r\n").unwrap();
        Request(stream).answer() == (200, count.to_string())
    });
}

#[test]
fn two_thousand_slow_uploads_need_the_threads_of_one() {
    let server = start();
    with_deadline(move || {
        let begin = |teas| Request::new(&server, "POST /orders").send(&format!("tea,{teas}\nca"));
        let mut uploads = vec![begin(0)];
        wait_for_uploads(&server, 1);
        let threads = threads_of(server.child.id());
        for teas in 1..2000 {
            uploads.push(begin(teas));
            // Fewer than the listener's backlog at a time.
            if teas % 100 == 99 {
                wait_for_uploads(&server, teas + 1);
            }
        }
        let is_few = || threads_of(server.child.id()) <= threads + 4;
        eventually("they needed few threads", || is_few() != on_kernel_threads());

        let ended: Vec<_> =
            uploads.into_iter().map(|upload| upload.send("ke,1\n").send("")).collect();
        for (teas, upload) in ended.into_iter().enumerate() {
            assert_eq!(upload.answer(), (200, (3 * teas + 5).to_string()));
        }
        eventually("few threads were left", || threads_of(server.child.id()) <= threads + 40);
    });
}

#[test]
fn bad_orders_are_refused_and_abandoned_ones_end() {
    let server = start();
    let upload = |body| Request::new(&server, "POST /orders").send(body);
    for (body, complaint) in [
        ("coffee,1\n", "no price for \"coffee\""),
        ("tea,many\n", "invalid digit"),
        ("tea,18446744073709551615\n", "too large"),
    ] {
        // The answer comes before the body has ended.
        let (status, message) = upload(body).answer();
        assert!(status == 400 && message.contains(complaint), "{status} {message}");
    }
    let abandoned = upload("tea,1\n");
    wait_for_uploads(&server, 1);
    drop(abandoned);
    wait_for_uploads(&server, 0);
}

#[test]
fn handlers_that_block_keep_their_own_task_locals() {
    let server = start();
    with_deadline(move || {
        let ask = |n| Request::new(&server, &format!("GET /quotes/customer{n}/cake")).send("");
        for (n, quote) in (0..100).map(ask).collect::<Vec<_>>().into_iter().enumerate() {
            assert_eq!(quote.answer(), (200, format!("cake for customer{n}: 5")));
        }
    });
}
