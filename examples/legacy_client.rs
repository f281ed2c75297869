//! Makes 1,000 slow calls at once through `ureq`, a blocking HTTP client, on one worker thread.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use fiber_bridge::net::{TcpListener, TcpStream};
use fiber_bridge::{Runtime, fiber};
use ureq::Agent;

const CALLS: u32 = 1000;
const DELAY: Duration = Duration::from_millis(200);

/// Ordinary blocking code, which knows nothing of fibers.
fn fetch(agent: &Agent, url: &str) -> Result<String, ureq::Error> {
    agent.get(url).call()?.body_mut().read_to_string()
}

fn main() -> Result<(), Box<dyn Error>> {
    // Both ends of every connection are in this process.
    rlimit::increase_nofile_limit(3 * u64::from(CALLS))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?);
    fiber::spawn(move || serve(&listener));

    let runtime = Runtime::builder().workers(1).build()?;
    let agent: Agent = Agent::config_builder().proxy(None).build().into();
    let start = Instant::now();
    let call = |_| {
        let (agent, url) = (agent.clone(), url.clone());
        runtime.spawn_fiber(move || fiber_bridge_hook::enable(|| fetch(&agent, &url)))
    };
    for call in (0..CALLS).map(call).collect::<Vec<_>>() {
        assert_eq!(call.join()??, "hello");
    }
    println!("{CALLS} calls of {DELAY:?} each took {:.2?} on one worker.", start.elapsed());
    println!("One by one they would have taken at least {:?}.", CALLS * DELAY);
    Ok(())
}

/// The slow server, on the default runtime.
fn serve(listener: &TcpListener) {
    loop {
        let (stream, _) = listener.accept().expect("the server cannot accept a connection");
        fiber::spawn(move || answer(&stream));
    }
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        if line?.is_empty() {
            break;
        }
    }
    fiber::sleep(DELAY);
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello")
}
