//! `reqwest::blocking` and `tiny_http`, each of which waits for threads of its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use crate::http_server::{Server, body_of};
use crate::overlap::{Arrivals, CALLS, alone, overlap};

#[test]
fn reqwest_calls_overlap() {
    alone(|| {
        let client =
            reqwest::blocking::Client::builder().no_proxy().timeout(integration_tests::DEADLINE);
        let (client, server) = (client.build().unwrap(), Server::plain());
        let port = server.port();
        let call = move |index| {
            let answer = client.get(format!("http://127.0.0.1:{port}/{index}")).send().unwrap();
            answer.text().unwrap().parse().unwrap()
        };
        overlap(call, || server.answer_together(CALLS));
    });
}

#[test]
fn tiny_http_is_served_by_a_crowd_of_fibers() {
    alone(|| {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let (address, arrivals) = (server.server_addr().to_ip().unwrap(), Arrivals::default());
        let (all, _kept_open) = (arrivals.clone(), server.clone());
        let serve = move |index| {
            arrivals.note();
            let request = server.recv().unwrap();
            let answer = tiny_http::Response::from_string(&request.url()[1..]);
            request.respond(answer).map(|()| index).unwrap()
        };
        overlap(serve, || {
            all.until_all();
            for index in 0..CALLS {
                let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), vec![]);
                write!(stream, "GET /{index} HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
                stream.read_to_end(&mut answer).unwrap();
                assert_eq!(body_of(&answer), index);
            }
        });
    });
}
