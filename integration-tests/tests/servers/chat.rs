//! The `chat` example.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use integration_tests::{Listening, example};

use crate::fixture::*;

fn line(reader: &mut BufReader<TcpStream>) -> String {
    reader.lines().next().unwrap().unwrap()
}

#[test]
fn guests_on_tcp_and_udp_hear_each_other() {
    let mut chat = Listening::start(example("chat").args(["--listen", ANY_PORT]));
    let second_line = (&mut chat.stdout).lines().next().unwrap().unwrap();
    let udp = connect_udp(second_line.strip_prefix("UDP on ").unwrap().parse().unwrap());

    let mut first = BufReader::new(connect(chat.address));
    assert_eq!(line(&mut first), "welcome, guest 1");
    udp.send(b"hello").unwrap();
    assert_eq!(datagram(&udp), b"welcome, guest 2\n");
    assert_eq!([line(&mut first), line(&mut first)], ["guest 2 has joined", "guest 2: hello"]);

    let mut third = BufReader::new(connect(chat.address));
    assert_eq!(line(&mut third), "welcome, guest 3");
    for piece in ["one line in ", "pieces\r\nand an unfinished one"] {
        third.get_mut().write_all(piece.as_bytes()).unwrap();
    }
    drop(third);
    for expected in [
        "guest 3 has joined",
        "guest 3: one line in pieces",
        "guest 3: and an unfinished one",
        "guest 3 has left",
    ] {
        assert_eq!(line(&mut first), expected);
        assert_eq!(datagram(&udp), format!("{expected}\n").as_bytes());
    }

    terminate(&chat.child);
    rest_of(first);
    assert!(exit_status(chat).success());
}
