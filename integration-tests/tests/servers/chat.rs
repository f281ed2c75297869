//! The `chat` example.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use integration_tests::{Listening, example};

use crate::fixture::*;

fn line(reader: &mut BufReader<TcpStream>) -> String {
    reader.lines().next().unwrap().unwrap()
}

#[test]
fn guests_on_tcp_and_udp_hear_each_other() {
    let (chat, mut first, udp) = room();
    let udp = connect_udp(udp);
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

/// A room, a TCP guest who listens, and the room's UDP address.
fn room() -> (Listening, BufReader<TcpStream>, SocketAddr) {
    let mut chat = Listening::start(example("chat").args(["--listen", ANY_PORT]));
    let second_line = (&mut chat.stdout).lines().next().unwrap().unwrap();
    let mut listener = BufReader::new(connect(chat.address));
    assert_eq!(line(&mut listener), "welcome, guest 1");
    (chat, listener, second_line.strip_prefix("UDP on ").unwrap().parse().unwrap())
}

/// Joins the lines of the second guest, which must come to `text`.
#[track_caller]
fn assert_hears(listener: &mut BufReader<TcpStream>, text: &str) {
    assert_eq!(line(listener), "guest 2 has joined");
    let mut heard = String::new();
    while heard.len() < text.len() {
        heard += line(listener).strip_prefix("guest 2: ").unwrap();
    }
    assert!(heard == text);
}

#[test]
fn a_long_line_is_cut_between_characters() {
    let ((chat, mut listener, _), text) = (room(), "aé€🦀".repeat(2_000));
    let mut speaker = connect(chat.address);
    speaker.write_all(format!("{text}\n").as_bytes()).unwrap();
    assert_hears(&mut listener, &text);
}

#[test]
fn the_largest_datagram_is_heard_whole() {
    let ((_chat, mut listener, udp), text) = (room(), "€".repeat(65_507 / 3) + "!!");
    assert_eq!(connect_udp(udp).send(text.as_bytes()).unwrap(), 65_507);
    assert_hears(&mut listener, &text);
}
