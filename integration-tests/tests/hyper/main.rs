//! hyper's client and server over our executor, timer and I/O, on loopback.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::time::Duration;

use fiber_bridge::hyper::{Executor, Io, Timer};
use fiber_bridge::net::{TcpListener, TcpStream};
use fiber_bridge::{fiber, task};
use futures::future::join;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::rt::Executor as _;
use hyper::service::service_fn;
use hyper::{Request, Response, client, server};
use integration_tests::{on_every_host, with_deadline};

fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

/// More than the socket's buffers, a window of HTTP/2 or one read of the adapter.
fn body() -> Bytes {
    Vec::from_iter(0..=250).repeat(20_000).into()
}

fn request() -> Request<Full<Bytes>> {
    Request::post("http://localhost/").body(Full::new(body())).unwrap()
}

async fn bytes_of(body: Incoming) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

async fn echo(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let bytes = bytes_of(request.into_body()).await;
    fiber::sleep(Duration::from_millis(1));
    Ok(Response::new(Full::new(bytes)))
}

/// The caller polls the server's connection, so that the service blocks in it.
async fn echo_over_http1((near, far): (TcpStream, TcpStream)) {
    let client = async {
        let (mut sender, connection) = client::conn::http1::handshake(Io::new(near)).await.unwrap();
        Executor.execute(connection);
        for _ in 0..2 {
            sender.ready().await.unwrap();
            let response = sender.send_request(request()).await.unwrap();
            assert!(bytes_of(response.into_body()).await == body());
        }
    };
    let mut server = server::conn::http1::Builder::new();
    let served = server.timer(Timer).serve_connection(Io::new(far), service_fn(echo));
    join(client, served).await.1.unwrap();
}

async fn echo_over_http2((near, far): (TcpStream, TcpStream)) {
    let mut server = server::conn::http2::Builder::new(Executor);
    let served = task::spawn(server.timer(Timer).serve_connection(Io::new(far), service_fn(echo)));
    let handshake = client::conn::http2::handshake(Executor, Io::new(near));
    let (mut sender, connection) = handshake.await.unwrap();
    let both = async {
        let responses = join(sender.send_request(request()), sender.send_request(request())).await;
        let bodies = [responses.0, responses.1].map(|it| bytes_of(it.unwrap().into_body()));
        assert!(futures::future::join_all(bodies).await == [body(), body()]);
        drop(sender);
    };
    join(both, connection).await.1.unwrap();
    served.cancel();
}

on_every_host! {
    fn http1_carries_large_bodies_on_one_connection() {
        fiber::block_on(echo_over_http1(connection()));
    }

    fn http2_carries_two_at_once() {
        fiber::block_on(echo_over_http2(connection()));
    }

    fn the_timer_cuts_off_headers_that_never_end() {
        let (mut near, far) = connection();
        near.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        let mut server = server::conn::http1::Builder::new();
        server.timer(Timer).header_read_timeout(Duration::from_millis(20));
        let served = fiber::block_on(server.serve_connection(Io::new(far), service_fn(echo)));
        assert!(served.unwrap_err().is_timeout());
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn bare_tasks_of_other_executors_can_poll_them() {
    with_deadline(|| {
        let both = || join(echo_over_http1(connection()), echo_over_http2(connection()));
        let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        tokio.block_on(tokio.spawn(both())).unwrap();
        smol::block_on(smol::spawn(both()));
    });
}
