//! Builds and runs the programs in `examples/`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use crate::with_deadline;

/// A command that runs an example, which is built first. Call it outside any deadline.
pub fn example(name: &str) -> Command {
    built(name, &[])
}

/// [`example`] for one that needs a feature.
pub fn example_with_features(name: &str) -> Command {
    built(name, &["--all-features", "--exclude=fiber-bridge-hook-clients"])
}

fn built(name: &str, features: &[&str]) -> Command {
    static BUILT: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    Command::new(built.entry(name.to_owned()).or_insert_with(|| build(name, features)))
}

/// It chooses packages as a run of the workspace's tests does, and so finds what that has built.
fn build(name: &str, features: &[&str]) -> String {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--workspace", "--example", name])
        .args(features)
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = String::from_utf8(output.stdout).unwrap();
    let (_, path) = messages.rsplit_once(r#""executable":""#).expect("cargo names the program");
    path.split('"').next().unwrap().to_owned()
}

/// A program whose first line of output ends with the address that it listens on. Dropping this
/// kills it.
#[derive(Debug)]
pub struct Listening {
    pub child: Child,
    pub address: SocketAddr,
    /// What it prints after that line.
    pub stdout: BufReader<ChildStdout>,
}

impl Listening {
    pub fn start(command: &mut Command) -> Listening {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let (line, stdout) = with_deadline(|| {
            let mut line = String::new();
            stdout.read_line(&mut line).unwrap();
            (line, stdout)
        });
        let Some(address) = line.split_whitespace().last().and_then(|word| word.parse().ok())
        else {
            child.kill().unwrap();
            panic!("no address in {line:?}; the program ended with {:?}", child.wait());
        };
        Listening { child, address, stdout }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ended_already = self.child.kill();
        let _status = self.child.wait();
    }
}
