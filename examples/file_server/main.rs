//! Serves a directory over HTTP/1.1, with a fiber and a plain send loop for each connection.
//!
//! SIGTERM or Ctrl-C lets the downloads that are under way finish, for up to ten seconds.
//!
//! ```sh
//! cargo run --example file_server -- --listen 127.0.0.1:8080 DIR
//! curl -O http://127.0.0.1:8080/FILE
//! ```

mod request;
mod root;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::process::ExitCode;
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::net::TcpListener;
use fiber_bridge::signal::Termination;
use fiber_bridge_server::{Connection, Server};

use request::Request;
use root::Root;

/// A status code and its reason.
type Status = &'static str;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [flag, address, directory] if flag == "--listen" => run(address, directory),
        _ => Err(io::Error::other("usage: file_server --listen ADDR DIR")),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(address: &str, directory: &str) -> io::Result<()> {
    let about = |subject, error| io::Error::other(format!("{subject}: {error}"));
    let root = Root::open(directory).map_err(|error| about(directory, error))?;
    let listener = TcpListener::bind(address).map_err(|error| about(address, error))?;
    let mut termination = Termination::new()?;

    let server = Server::builder()
        .idle_timeout(Duration::from_secs(60))
        .serve(listener, move |connection| serve(connection, &root))?;
    println!("serving {directory} on {}", server.local_addr());

    let signal = termination.wait()?;
    let report = server.stop(Duration::from_secs(10));
    eprintln!("stopped on {signal}, with {} downloads cut short", report.cancelled);
    Ok(())
}

fn serve(mut connection: Connection, root: &Root) -> io::Result<()> {
    while connection.wait_for_request()? {
        let request = match Request::read(&mut connection)? {
            Ok(request) => request,
            Err(status) => {
                send_head(&mut connection, status, 0, false)?;
                break;
            }
        };
        let keep_alive = request.keep_alive && !connection.is_stopping();
        // Opening may wait for the disk, so it is done on the blocking pool.
        match fiber::unblock(|| root.file(&request.path)) {
            Ok((file, length)) => {
                send_head(&mut connection, "200 OK", length, keep_alive)?;
                if request.wants_body {
                    send_body(&mut connection, &file, length)?;
                }
            }
            Err(status) => send_head(&mut connection, status, 0, keep_alive)?,
        }
        if !keep_alive {
            break;
        }
    }
    hang_up(connection);
    Ok(())
}

fn send_head(
    connection: &mut Connection,
    status: Status,
    length: u64,
    keep_alive: bool,
) -> io::Result<()> {
    let persistence = if keep_alive { "keep-alive" } else { "close" };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: {persistence}\r\n\
         Allow: GET, HEAD\r\n\r\n"
    );
    connection.write_all(head.as_bytes())
}

fn send_body(connection: &mut Connection, file: &File, length: u64) -> io::Result<()> {
    let mut offset = 0;
    while offset < length {
        let left = usize::try_from(length - offset).unwrap_or(usize::MAX);
        match connection.send_file(file, offset, left)? {
            0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file has shrunk")),
            sent => offset += sent as u64,
        }
    }
    Ok(())
}

/// To close with bytes unread would reset the connection, which can destroy the last response.
fn hang_up(mut connection: Connection) {
    let _gone_already = connection.shutdown(Shutdown::Write);
    let discard = || io::copy(&mut connection, &mut io::sink());
    let _still_sending = fiber::timeout(Duration::from_secs(1), discard);
}
