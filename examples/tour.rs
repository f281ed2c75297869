//! `sha256sum` by way of every kind of job: `cargo run --release --example tour [DIR]`.
//!
//! Fibers serve DIR's files over loopback TCP. Async tasks fetch them through a synchronous client.
//! A rayon pool hashes them and answers with promises, which the main thread collects.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::{env, mem, thread};

use fiber_bridge::fs::File;
use fiber_bridge::net::{SocketAddr, TcpListener, TcpStream};
use fiber_bridge::{BlockingGet, Promise, fiber, promise, task};
use sha2::{Digest, Sha256};

/// These two bound the descriptors and the memory, whatever DIR holds.
const CONNECTIONS: usize = 16;
const CHUNK: usize = 256 * 1024;

/// A file's hash in hexadecimal.
type Answer = io::Result<String>;

fn main() -> ExitCode {
    let (dir, skip) = match env::args_os().nth(1) {
        Some(dir) => (PathBuf::from(dir), &[][..]),
        None => (PathBuf::from("."), &["target", ".git"][..]),
    };
    let mut status = ExitCode::SUCCESS;
    let mut complain = |path: &Path, error: io::Error| {
        eprintln!("tour: {}: {error}", path.display());
        status = ExitCode::FAILURE;
    };
    let files = list(&dir, skip, &mut complain);
    if let Err(error) = tour(&dir, &files, &mut complain) {
        complain(&dir, error);
    }
    status
}

fn tour(
    dir: &Path,
    files: &[PathBuf],
    mut complain: impl FnMut(&Path, io::Error),
) -> io::Result<()> {
    // A file is asked for by a number that other users of this machine cannot guess.
    let first = RandomState::new().hash_one(()) / 2;
    let catalogue: Arc<BTreeMap<_, _>> =
        Arc::new((first..).zip(files.iter().map(|file| dir.join(file))).collect());

    // Fibers: one accepts, and each connection gets another.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, offered) = (listener.local_addr()?, catalogue.clone());
    fiber::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let offered = offered.clone();
            fiber::spawn(move || serve(stream, &offered));
        }
    });

    // Async tasks: each has a connection, and its share of the files.
    let mut shares: [Vec<_>; CONNECTIONS] = Default::default();
    let mut answers = Vec::new();
    for (index, &number) in catalogue.keys().enumerate() {
        let (promise, answer) = Promise::pair();
        shares[index % CONNECTIONS].push((number, promise));
        answers.push(answer);
    }
    let tasks = shares.map(|share| task::spawn(fetch_and_hash(address, share)));

    // A plain thread: it collects the answers in order.
    let (mut out, mut hashed) = (BufWriter::new(io::stdout().lock()), 0);
    for (file, answer) in files.iter().zip(answers) {
        note("collected");
        match answer.blocking_get().unwrap_or_else(|broken| Err(io::Error::other(broken))) {
            Ok(hash) => print(&mut out, &hash, file).map(|()| hashed += 1)?,
            Err(error) => complain(&dir.join(file), error),
        }
    }
    out.flush()?;
    tasks.into_iter().try_for_each(|task| task.join()?)?;
    eprintln!("{hashed} of {} files", files.len());
    for (step, threads) in &*PLACES.lock().unwrap() {
        eprintln!("  {step} on {threads:?}");
    }
    Ok(())
}

/// Answers each request with chunks, each after its length. Zero ends a file, and so does `-errno`.
fn serve(mut stream: TcpStream, catalogue: &BTreeMap<u64, PathBuf>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut request, mut frame) = ([0; 8], vec![0; 4 + CHUNK]);
    loop {
        stream.read_exact(&mut request)?;
        note("served by fibers");
        let path = catalogue.get(&u64::from_be_bytes(request)).ok_or(io::ErrorKind::NotFound)?;
        let sent = File::open(path).and_then(|mut file| {
            while let length @ 1.. = file.read(&mut frame[4..])? {
                frame[..4].copy_from_slice(&(length as i32).to_be_bytes());
                stream.write_all(&frame[..4 + length])?;
            }
            Ok(())
        });
        let end = sent
            .map_or_else(|error| error.raw_os_error().map(|code| -code).ok_or(error), |()| Ok(0))?;
        stream.write_all(&end.to_be_bytes())?;
    }
}

/// The synchronous client. It knows nothing of tasks, and yet holds up no worker.
fn fetch(
    stream: &TcpStream,
    number: u64,
    mut on_chunk: impl FnMut(Vec<u8>),
) -> io::Result<io::Result<()>> {
    fiber::block_on(stream.write_all_async(&number.to_be_bytes()))?;
    loop {
        let mut header = [0; 4];
        fiber::block_on(stream.read_exact_async(&mut header))?;
        let mut chunk = match i32::from_be_bytes(header) {
            0 => return Ok(Ok(())),
            code @ ..0 => return Ok(Err(io::Error::from_raw_os_error(-code))),
            length => vec![0; length as usize],
        };
        fiber::block_on(stream.read_exact_async(&mut chunk))?;
        on_chunk(chunk);
    }
}

async fn fetch_and_hash(server: SocketAddr, share: Vec<(u64, Promise<Answer>)>) -> io::Result<()> {
    let stream = TcpStream::connect_async(server).await?;
    for (number, answer) in share {
        note("fetched by tasks");
        // The pool hashes one chunk while the next is fetched.
        let mut hashing = promise::ready(Sha256::new());
        let fetched = fetch(&stream, number, |chunk| {
            let (promise, next) = Promise::pair();
            let hasher = mem::replace(&mut hashing, next).blocking_get().expect("rayon answers");
            rayon::spawn(move || promise.set_value(hasher.chain_update(chunk)));
        })?;
        let hasher = hashing.await.expect("rayon answers");
        rayon::spawn(move || {
            note("hashed by rayon");
            let hex = |()| hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
            answer.set_value(fetched.map(hex));
        });
    }
    Ok(())
}

/// The regular files under `root`, relative to it and sorted. Links are not followed.
fn list(root: &Path, skip: &[&str], mut complain: impl FnMut(&Path, io::Error)) -> Vec<PathBuf> {
    let (mut files, mut dirs) = (Vec::new(), vec![(root.to_owned(), PathBuf::new())]);
    while let Some((dir, relative)) = dirs.pop() {
        let listed = dir.read_dir().and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                let (path, kind) = (relative.join(entry.file_name()), entry.file_type()?);
                if skip.iter().any(|name| path == Path::new(name)) {
                    continue;
                } else if kind.is_dir() {
                    dirs.push((entry.path(), path));
                } else if kind.is_file() {
                    files.push(path);
                }
            }
            Ok(())
        });
        listed.unwrap_or_else(|error| complain(&dir, error));
    }
    files.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
    files
}

/// Prints a line as `sha256sum` does. It starts with a backslash if the name has an escape.
fn print(out: &mut impl Write, hash: &str, file: &Path) -> io::Result<()> {
    let name = file.as_os_str().as_bytes();
    let escape = |byte: &u8| match byte {
        b'\\' | b'\n' | b'\r' => byte.escape_ascii().collect(),
        _ => vec![*byte],
    };
    let escaped: Vec<u8> = name.iter().flat_map(escape).collect();
    write!(out, "{}{hash}  ", if escaped == name { "" } else { "\\" })?;
    out.write_all(&escaped)?;
    writeln!(out)
}

/// The threads on which each step has run.
static PLACES: Mutex<BTreeMap<&str, BTreeSet<String>>> = Mutex::new(BTreeMap::new());

fn note(step: &'static str) {
    let name = match rayon::current_thread_index() {
        Some(index) => format!("rayon-{index}"),
        None => thread::current().name().unwrap_or_default().to_owned(),
    };
    PLACES.lock().unwrap().entry(step).or_default().insert(name);
}
