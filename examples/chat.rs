//! A chat room for TCP and UDP clients, in one plain loop that never touches a socket.
//!
//! Each line from a guest goes to all the others. A UDP guest joins with its first datagram, and
//! leaves after a minute of silence.
//!
//! ```sh
//! cargo run --example chat -- --listen 127.0.0.1:7000
//! nc 127.0.0.1 7000
//! nc -u 127.0.0.1 7000
//! ```

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::signal::Termination;
use fiber_bridge_server::queue::{Event, Protocol, Server, Session};

const MAX_LINE: usize = 1024;
/// Room for two of the largest datagrams.
const INBOUND_BYTES: usize = 128 * 1024;
/// With a name before each of its lines, a message grows at most this many times.
const GROWTH: usize = 16;

struct Guest {
    session: Session,
    /// The start of a line whose end has not come.
    unfinished: Vec<u8>,
    /// How many of its datagrams it knows to have been dropped.
    dropped: u64,
}

#[derive(Default)]
struct Room(HashMap<u64, Guest>);

impl Room {
    fn enter(&mut self, session: Session) {
        let id = session.id();
        tell(&session, &format!("welcome, guest {id}\n"));
        self.0.insert(id, Guest { session, unfinished: Vec::new(), dropped: 0 });
        self.tell_others(id, &format!("guest {id} has joined\n"));
    }

    fn hear(&mut self, session: &Session, message: &[u8]) {
        let id = session.id();
        let Some(guest) = self.0.get_mut(&id) else { return };
        let mut lines = Vec::new();
        for &byte in message {
            // The first byte of a character says how long that is, so a long line is cut before it.
            let width = byte.leading_ones().clamp(1, 4) as usize;
            if guest.unfinished.len() + width > MAX_LINE {
                lines.push(std::mem::take(&mut guest.unfinished));
            }
            guest.unfinished.push(byte);
            if byte == b'\n' {
                lines.push(std::mem::take(&mut guest.unfinished));
            }
        }
        if session.protocol() == Protocol::Udp {
            lines.push(std::mem::take(&mut guest.unfinished));
        }
        for line in lines.iter().map(|line| line.trim_ascii()).filter(|line| !line.is_empty()) {
            self.tell_others(id, &format!("guest {id}: {}\n", String::from_utf8_lossy(line)));
        }
    }

    /// Tells a guest who has sent faster than the room could listen.
    fn report_drops(&mut self, session: &Session) {
        let Some(guest) = self.0.get_mut(&session.id()) else { return };
        let dropped = session.dropped().queue_full;
        if dropped > guest.dropped {
            tell(session, &format!("{} of your messages were dropped\n", dropped - guest.dropped));
            guest.dropped = dropped;
        }
    }

    fn leave(&mut self, session: &Session) {
        let id = session.id();
        self.hear(session, b"\n");
        self.0.remove(&id);
        self.tell_others(id, &format!("guest {id} has left\n"));
    }

    fn tell_others(&self, speaker: u64, line: &str) {
        let others = self.0.iter().filter(|(id, _)| **id != speaker);
        others.for_each(|(_, guest)| tell(&guest.session, line));
    }
}

/// The room does not wait for a guest who has fallen a whole queue behind.
fn tell(session: &Session, line: &str) {
    let sent = session.try_send(line.as_bytes());
    if sent.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        session.abort();
    }
}

fn main() -> io::Result<()> {
    let address = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, address] if flag == "--listen" => address.clone(),
        _ => {
            eprintln!("usage: chat --listen ADDR");
            std::process::exit(1);
        }
    };
    let mut termination = Termination::new()?;
    // A guest's whole inbound queue, with a name before each line, fits in another's outbound one.
    let queues = Server::builder().inbound_bytes(INBOUND_BYTES);
    let server = Arc::new(queues.outbound_bytes(GROWTH * INBOUND_BYTES).build()?);
    println!("TCP on {}", server.listen_tcp(&address)?);
    println!("UDP on {}", server.listen_udp(&address)?);

    let stopper = server.clone();
    fiber::spawn(move || termination.wait().map(|_| stopper.stop(Duration::from_secs(2))));

    let mut room = Room::default();
    while let Some(event) = server.next_event() {
        match event {
            Event::Connected(session) => room.enter(session),
            Event::Data(session) => {
                while let Some(message) = session.try_recv() {
                    room.hear(&session, &message);
                }
                room.report_drops(&session);
            }
            Event::Error(session, error) => eprintln!("guest {}: {error}", session.id()),
            Event::Closed(session) => room.leave(&session),
            _ => {}
        }
    }
    Ok(())
}
