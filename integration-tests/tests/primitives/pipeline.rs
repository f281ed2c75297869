//! The `pipeline` example.

use integration_tests::{example, with_deadline};

#[test]
fn it_counts_every_word() {
    let mut command = example("pipeline");
    let output = with_deadline(move || command.output().unwrap());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    let tally = stdout.lines().filter(|line| !line.ends_with("documents")).map(str::trim);
    let expected = ["300 and", "200 fibers", "200 tasks", "200 threads", "100 too", "300 wait"];
    assert_eq!(Vec::from_iter(tally), expected);
}
