//! An HTTP server on loopback that answers with the path, but not until it is told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use socket2::{Domain, Socket, Type};

pub trait Connection: Read + Write + Send {}

impl<T: Read + Write + Send> Connection for T {}

pub struct Server {
    listener: TcpListener,
    wrap: Box<dyn Fn(TcpStream) -> Box<dyn Connection> + Send>,
}

pub struct Request {
    connection: Box<dyn Connection>,
    path: String,
}

impl Server {
    pub fn plain() -> Server {
        Server::over(|stream| Box::new(stream))
    }

    pub fn over(wrap: impl Fn(TcpStream) -> Box<dyn Connection> + Send + 'static) -> Server {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.listen(1024).unwrap();
        Server { listener: socket.into(), wrap: Box::new(wrap) }
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn take_request(&self) -> Request {
        let mut connection = (self.wrap)(self.listener.accept().unwrap().0);
        let lines = BufReader::new(&mut connection).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        Request { path: head[0].split(['/', ' ']).nth(2).unwrap().to_owned(), connection }
    }

    /// Answers `count` requests once they have all arrived.
    pub fn answer_together(&self, count: usize) {
        let requests: Vec<_> = (0..count).map(|_| self.take_request()).collect();
        requests.into_iter().for_each(Request::answer);
    }
}

impl Request {
    pub fn answer(mut self) {
        let (path, length) = (&self.path, self.path.len());
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}");
        self.connection.write_all(format!("{head}\r\n\r\n{path}").as_bytes()).unwrap();
        self.connection.flush().unwrap();
    }
}

pub fn request(index: usize) -> String {
    format!("GET /{index} HTTP/1.1\r\n\r\n")
}

pub fn body_of(answer: &[u8]) -> usize {
    str::from_utf8(answer).unwrap().lines().last().unwrap().parse().unwrap()
}
