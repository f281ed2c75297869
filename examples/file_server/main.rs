//! Serves a directory over HTTP/1.1, with a fiber and a plain send loop for each connection.
//!
//! SIGTERM or Ctrl-C lets the downloads that are under way finish, for up to ten seconds.
//!
//! ```sh
//! cargo run --example file_server -- --listen 127.0.0.1:8080 DIR
//! curl -O http://127.0.0.1:8080/FILE
//! ```

mod range;
mod request;
mod root;

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Write};
use std::net::Shutdown;
use std::ops::Range;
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

/// How many bytes of blank lines may come before a request.
const MAX_BLANK: usize = 64;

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
    eprintln!(
        "stopped on {signal}, with {} downloads cut short",
        report.cancelled + report.truncated
    );
    Ok(())
}

fn serve(mut connection: Connection, root: &Root) -> io::Result<()> {
    while wait_for_request(&mut connection)? {
        let request = match Request::read(&mut connection)? {
            Ok(request) => request,
            Err(status) => {
                send_head(&mut connection, status, 0, "", false)?;
                break;
            }
        };
        let keep_alive = request.keep_alive && !connection.is_stopping();
        // Opening may wait for the disk, so it is done on the blocking pool.
        match fiber::unblock(|| root.file(&request.path)) {
            Ok((file, length)) => respond(&mut connection, &request, &file, length, keep_alive)?,
            Err(status) => send_head(&mut connection, status, 0, "", keep_alive)?,
        }
        if !keep_alive {
            break;
        }
    }
    hang_up(connection);
    Ok(())
}

/// Waits for a request past any blank lines, which some clients send after the one before.
fn wait_for_request(connection: &mut Connection) -> io::Result<bool> {
    for _ in 0..MAX_BLANK {
        if !connection.wait_for_request()? {
            return Ok(false);
        }
        if !matches!(connection.fill_buf()?, [b'\r' | b'\n', ..]) {
            break;
        }
        connection.consume(1);
    }
    Ok(true)
}

fn respond(
    connection: &mut Connection,
    request: &Request,
    file: &File,
    length: u64,
    keep_alive: bool,
) -> io::Result<()> {
    let (status, header, part) = match request.range.map(|range| range.within(length)) {
        None => ("200 OK", "Accept-Ranges: bytes\r\n".into(), 0..length),
        Some(part) if part.is_empty() => {
            ("416 Range Not Satisfiable", format!("Content-Range: bytes */{length}\r\n"), 0..0)
        }
        Some(part) => {
            let (first, last) = (part.start, part.end - 1);
            (
                "206 Partial Content",
                format!("Content-Range: bytes {first}-{last}/{length}\r\n"),
                part,
            )
        }
    };
    send_head(connection, status, part.end - part.start, &header, keep_alive)?;
    if request.wants_body { send_body(connection, file, part) } else { Ok(()) }
}

fn send_head(
    connection: &mut Connection,
    status: Status,
    length: u64,
    more_headers: &str,
    keep_alive: bool,
) -> io::Result<()> {
    let persistence = if keep_alive { "keep-alive" } else { "close" };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: {persistence}\r\n\
         Allow: GET, HEAD\r\n{more_headers}\r\n"
    );
    connection.write_all(head.as_bytes())
}

fn send_body(connection: &mut Connection, file: &File, part: Range<u64>) -> io::Result<()> {
    let mut offset = part.start;
    while offset < part.end {
        let left = usize::try_from(part.end - offset).unwrap_or(usize::MAX);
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
