//! Clients made of std's sockets, and servers that several topics use.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fiber_bridge::net::TcpListener;
use fiber_bridge_server::queue::{self, Event, Session};
use fiber_bridge_server::{Builder, Connection, Incident, Server};
use integration_tests::{DEADLINE, Listening, eventually};

pub const ANY_PORT: &str = "127.0.0.1:0";
/// For a timeout that the test waits out.
pub const BRIEF: Duration = Duration::from_millis(50);

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    stream
}

pub fn connect_udp(address: SocketAddr) -> UdpSocket {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    socket.connect(address).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

pub fn datagram(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = vec![0; 1 << 16];
    let length = socket.recv(&mut buffer).unwrap();
    buffer[..length].to_vec()
}

/// Closes with a reset, as a peer that crashes does.
pub fn reset(stream: TcpStream) {
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Bytes in which any loss or change of order shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length + 16);
    for number in 0..length.div_ceil(16) as u128 {
        bytes.extend_from_slice(&number.wrapping_mul(u128::MAX / 1_000_003).to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

pub fn rest_of(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn assert_echoes(mut stream: impl Read + Write, message: &[u8]) {
    stream.write_all(message).unwrap();
    let mut reply = vec![0; message.len()];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, message);
}

#[track_caller]
pub fn assert_fails<T>(result: io::Result<T>, kind: ErrorKind, cause: &str) {
    let Err(error) = result else { panic!("it did not fail with {kind:?}") };
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

pub fn terminate(child: &Child) {
    // SAFETY: `kill` has no preconditions, and the child has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) }, 0);
}

pub fn exit_status(mut program: Listening) -> ExitStatus {
    eventually("the program ended", || program.child.try_wait().unwrap().is_some());
    program.child.wait().unwrap()
}

pub fn echo(mut connection: Connection) -> io::Result<()> {
    let mut writer = connection.writer();
    io::copy(&mut connection, &mut writer).map(drop)
}

/// A connection server on TCP.
pub struct Served {
    pub server: Server,
    pub address: SocketAddr,
    pub incidents: Receiver<Incident>,
}

pub fn serve(
    settings: Builder,
    handler: impl Fn(Connection) -> io::Result<()> + Send + Sync + 'static,
) -> Served {
    let (report, incidents) = mpsc::channel();
    let settings = settings.on_incident(move |incident| drop(report.send(incident)));
    let server = settings.serve(TcpListener::bind(ANY_PORT).unwrap(), handler).unwrap();
    Served { address: server.local_addr().as_tcp().unwrap(), server, incidents }
}

impl Served {
    pub fn incident(&self) -> Incident {
        self.incidents.recv_timeout(DEADLINE).unwrap()
    }

    /// The next incident, which must be a handler's error.
    #[track_caller]
    pub fn error(&self) -> io::Result<()> {
        match self.incident() {
            Incident::Error(_, error) => Err(error),
            other => panic!("{other:?}"),
        }
    }
}

/// Takes a queue server's next event, which must be of the kind that the method names.
pub trait Expect {
    fn connected(&self) -> Session;
    fn data(&self) -> Session;
    fn error(&self) -> io::Result<()>;
    fn closed(&self) -> Session;
}

macro_rules! expect {
    ($($name:ident -> $output:ty: $pattern:pat => $value:expr;)*) => {$(
        #[track_caller]
        fn $name(&self) -> $output {
            match self.next_event_timeout(DEADLINE).unwrap() {
                $pattern => $value,
                other => panic!("{other:?} came in place of {}", stringify!($name)),
            }
        }
    )*};
}

impl Expect for queue::Server {
    expect! {
        connected -> Session: Event::Connected(session) => session;
        data -> Session: Event::Data(session) => session;
        error -> io::Result<()>: Event::Error(_, error) => Err(error);
        closed -> Session: Event::Closed(session) => session;
    }
}
