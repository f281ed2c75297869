//! HTTP/1 and HTTP/2 on one port, with no tokio runtime:
//! `cargo run --example hyper_server --features hyper [ADDR]`.
//!
//! `/echo` sends the request's body back, and any other path names the protocol after a blocking call.

use std::time::Duration;
use std::{env, io};

use fiber_bridge::hyper::{Executor, Io, Timer};
use fiber_bridge::net::{TcpListener, TcpStream};
use fiber_bridge::{fiber, task};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::server::conn::auto;

const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

async fn answer(request: Request<Incoming>) -> io::Result<Response<Either<Incoming, Full<Bytes>>>> {
    if request.uri().path() == "/echo" {
        return Ok(Response::new(Either::Left(request.into_body())));
    }
    // It suspends this task, and holds no thread.
    fiber::sleep(Duration::from_millis(10));
    Ok(Response::new(Either::Right(format!("hello over {:?}\n", request.version()).into())))
}

async fn serve(stream: TcpStream) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let mut server = auto::Builder::new(Executor);
    server.http1().timer(Timer).header_read_timeout(HEADER_TIMEOUT);
    server.http2().timer(Timer);
    server.serve_connection(Io::new(stream), service_fn(answer)).await
}

#[fiber_bridge::main]
fn main() -> io::Result<()> {
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept() {
            Ok((stream, peer)) => {
                task::spawn(async move {
                    if let Err(error) = serve(stream).await {
                        eprintln!("{peer}: {error}");
                    }
                });
            }
            // Out of descriptors, most likely. Some connection will end.
            Err(error) => {
                eprintln!("cannot accept: {error}");
                fiber::sleep(Duration::from_millis(100));
            }
        }
    }
}
