//! The `tour` example, against the real `sha256sum`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};

use integration_tests::{example, with_deadline};
use tempfile::{TempDir, tempdir};

use crate::fixture::pattern;

/// A directory of files that each hold their own name.
fn tree(names: &[impl AsRef<Path>]) -> TempDir {
    let dir = tempdir().unwrap();
    for name in names.iter().map(AsRef::as_ref) {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name.as_os_str().as_bytes()).unwrap();
    }
    dir
}

fn run(mut command: Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = with_deadline(move || command.output().unwrap());
    (status.code(), stdout.escape_ascii().to_string(), String::from_utf8(stderr).unwrap())
}

fn tour(dir: impl AsRef<OsStr>) -> (Option<i32>, String, String) {
    let mut command = example("tour");
    command.arg(dir);
    run(command)
}

fn sha256sum(dir: &TempDir, names: &[impl AsRef<OsStr>]) -> String {
    let mut names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    names.sort();
    let mut command = Command::new("sha256sum");
    command.arg("--").args(names).current_dir(dir);
    let (status, stdout, stderr) = run(command);
    assert_eq!(status, Some(0), "{stderr}");
    stdout
}

#[test]
fn files_of_every_size_are_hashed_and_nothing_else() {
    let mut names = vec!["a/b/deep".to_owned(), "a.txt".into(), "target/kept".into()];
    names.extend((0..100).map(|number| format!("many/{number}")));
    let dir = tree(&names);
    for size in [0, 1, (256 << 10) - 1, 256 << 10, (256 << 10) + 1, 3 << 20] {
        fs::write(dir.path().join(size.to_string()), pattern(size)).unwrap();
        names.push(size.to_string());
    }
    for (link, to) in [("file", "a.txt"), ("loop", "."), ("dangling", "nowhere")] {
        symlink(to, dir.path().join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(dir.path().join("fifo")).status().unwrap().success());

    let (status, stdout, stderr) = tour(dir.path());
    assert_eq!((status, stdout), (Some(0), sha256sum(&dir, &names)));
    assert!(stderr.starts_with("109 of 109 files\n"), "{stderr}");
    for step in ["served by fibers", "fetched by tasks", "hashed by rayon", "collected"] {
        assert!(stderr.contains(&format!("{step} on")), "{stderr}");
    }
}

#[test]
fn odd_names_are_printed_as_sha256sum_prints_them() {
    let names: [&[u8]; 8] = [
        b"back\\slash",
        b"new\nline",
        b"carriage\rreturn",
        b"\xff\xfe",
        b" two  spaces",
        b"-n",
        b"tab\t'\"",
        b"dir\n/\\",
    ];
    let names = names.map(OsStr::from_bytes);
    let dir = tree(&names);
    let (status, stdout, _) = tour(dir.path());
    assert_eq!((status, stdout), (Some(0), sha256sum(&dir, &names)));
}

#[test]
fn the_default_is_the_current_folder_less_target_and_git() {
    let dir = tree(&["kept", "src/target", "target/built", ".git/HEAD"]);
    let mut command = example("tour");
    command.current_dir(&dir);
    let (status, stdout, _) = run(command);
    assert_eq!((status, stdout), (Some(0), sha256sum(&dir, &["kept", "src/target"])));
}

#[test]
fn an_empty_dir_is_fine_and_a_missing_one_is_not() {
    let dir = tempdir().unwrap();
    let (status, stdout, _) = tour(dir.path());
    assert_eq!((status, &*stdout), (Some(0), ""));

    fs::write(dir.path().join("file"), "").unwrap();
    for (name, cause) in [("missing", "No such file"), ("file", "Not a directory")] {
        let (status, stdout, stderr) = tour(dir.path().join(name));
        assert_eq!((status, &*stdout), (Some(1), ""));
        assert!(stderr.contains(&format!("/{name}: {cause}")), "{stderr}");
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_hashed() {
    let (dir, home) = (tree(&["a", "secret", "vault/inside", "z"]), tempdir().unwrap());
    let chmod =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    // Root reads anything, so there the tour runs as nobody, from where nobody can reach it.
    let program = home.path().join("tour");
    let copied = Command::new("cp").arg(example("tour").get_program()).arg(&program).status();
    assert!(copied.unwrap().success());
    [home.path(), &program, dir.path()].into_iter().for_each(|path| chmod(path, 0o755));
    for (name, mode) in [("a", 0o644), ("z", 0o644), ("secret", 0), ("vault", 0)] {
        chmod(&dir.path().join(name), mode);
    }
    let mut command = Command::new(program);
    command.arg(dir.path());
    if fs::read(dir.path().join("secret")).is_ok() {
        command.uid(65534).gid(65534);
    }

    let (status, stdout, stderr) = run(command);
    chmod(&dir.path().join("vault"), 0o755);
    assert_eq!((status, stdout), (Some(1), sha256sum(&dir, &["a", "z"])));
    for name in ["secret", "vault"] {
        assert!(stderr.contains(&format!("/{name}: Permission denied")), "{stderr}");
    }
}
