//! An echo server with a fiber for each connection: `cargo run --example echo_server [ADDR]`.
//!
//! Apart from the `use` lines and the word `fiber`, it is the one that you would write with threads.

use std::time::Duration;
use std::{env, io};

use fiber_bridge::fiber;
use fiber_bridge::net::TcpListener;

fn main() -> io::Result<()> {
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7000"))?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept() {
            Ok((stream, peer)) => {
                fiber::spawn(move || {
                    if let Err(error) = io::copy(&mut &stream, &mut &stream) {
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
