//! The `axum_threads` example, with this test as its clients and as its price service.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use integration_tests::probe::{crowd, on_kernel_threads};
use integration_tests::process::{set_limit, threads_of};
use integration_tests::{Listening, example_with_features, with_deadline};

#[test]
fn five_thousand_requests_block_at_once_on_few_kernel_threads() {
    let mut example = example_with_features("axum_threads");
    // Its descriptors would count against the other tests' limits.
    integration_tests::passes_in_child(move || {
        set_limit(libc::RLIMIT_NOFILE, 10_100);
        let prices = TcpListener::bind("127.0.0.1:0").unwrap();
        example.args(["127.0.0.1:0", &prices.local_addr().unwrap().to_string()]);
        let server = Listening::start(&mut example);
        let (address, process) = (server.address, server.child.id());
        with_deadline(move || {
            let mut most_threads = 0;
            // No price is told until every handler has asked for one.
            let ask = |item: usize| {
                let mut client = TcpStream::connect(address).unwrap();
                client
                    .write_all(format!("GET /quotes/{item} HTTP/1.0\r\n\r\n").as_bytes())
                    .unwrap();
                let (query, _) = prices.accept().unwrap();
                let lines = BufReader::new(&query).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(head[0], format!("GET /prices?item={item} HTTP/1.1"));
                most_threads = most_threads.max(threads_of(process));
                (client, query)
            };
            let waiting: Vec<_> = (0..crowd(5000)).map(ask).collect();
            for (item, (client, mut query)) in waiting.into_iter().enumerate().rev() {
                query.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{}", 3 * item).as_bytes()).unwrap();
                drop(query);
                let response = io::read_to_string(client).unwrap();
                assert!(
                    response.ends_with(&format!("\r\n\r\n{item}: {}\n", 3 * item)),
                    "{response}"
                );
            }
            // That is 20 on two cores. The runtime has a worker for each.
            let limit = 18 + thread::available_parallelism().unwrap().get();
            assert!(on_kernel_threads() || most_threads < limit, "{most_threads} threads");
        });
    });
}
