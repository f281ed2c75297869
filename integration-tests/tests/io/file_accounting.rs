//! Random cancels, timeouts and drops on files, after which every byte and every change must have
//! happened exactly as often as it was reported.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use fiber_bridge::fiber;
use fiber_bridge::fs::{self, File};
use futures::FutureExt;
use futures::future::BoxFuture;
use tempfile::tempdir;

use crate::fixture::{evict, fifo, file_on_disk, pattern};
use crate::saboteur::{Call, Saboteur, call, for_each_seed};

fn first(mut buf: Vec<u8>, count: usize) -> Vec<u8> {
    buf.truncate(count);
    buf
}

call!(Put(file: Arc<File>, bytes: Vec<u8>) -> usize,
    (&*file).write(&bytes),
    file.write_async(&bytes).await);
call!(Take(file: Arc<File>, buf: Vec<u8>) -> Vec<u8>,
    (&*file).read(&mut buf).map(|count| first(buf, count)),
    futures::AsyncReadExt::read(&mut &*file, &mut buf).await.map(|count| first(buf, count)));
call!(TakeAt(file: Arc<File>, buf: Vec<u8>, offset: u64) -> Vec<u8>,
    file.read_at(&mut buf, offset).map(|count| first(buf, count)),
    file.read_at_async(&mut buf, offset).await.map(|count| first(buf, count)));
call!(Create(path: PathBuf) -> File, File::create_new(path), File::create_new_async(path).await);
call!(Fill(path: PathBuf) -> (), fs::write(path, "text"), fs::write_async(path, "text").await);
call!(Duplicate(from: PathBuf, to: PathBuf) -> u64, fs::copy(from, to), fs::copy_async(from, to).await);
call!(Rename(from: PathBuf, to: PathBuf) -> (), fs::rename(from, to), fs::rename_async(from, to).await);
call!(Remove(path: PathBuf) -> (), fs::remove_file(path), fs::remove_file_async(path).await);
call!(MakeDir(path: PathBuf) -> (), fs::create_dir(path), fs::create_dir_async(path).await);
call!(RemoveTree(path: PathBuf) -> (), fs::remove_dir_all(path), fs::remove_dir_all_async(path).await);

fn send(saboteur: &mut Saboteur, file: File, mut bytes: &[u8]) {
    let file = Arc::new(file);
    while !bytes.is_empty() {
        let count = saboteur.insist(|rng| {
            Put(file.clone(), bytes[..rng.usize(1..100_000).min(bytes.len())].into())
        });
        bytes = &bytes[count..];
    }
}

/// Reads to the end, and calls `between` ahead of each try.
fn receive(saboteur: &mut Saboteur, file: &Arc<File>, between: impl Fn()) -> Vec<Vec<u8>> {
    let mut take = || {
        saboteur.insist(|rng| {
            rng.bool().then(&between);
            Take(file.clone(), vec![0; 4 * rng.usize(1..10_000)])
        })
    };
    std::iter::repeat_with(&mut take).take_while(|piece| !piece.is_empty()).collect()
}

#[test]
fn a_regular_file_gets_and_gives_each_byte_once() {
    for_each_seed(|mut saboteur| {
        let (stored, bytes) = (file_on_disk(b""), pattern(600_000));
        send(&mut saboteur, stored.reopen().unwrap().into(), &bytes);
        stored.as_file().sync_all().unwrap();
        let file = Arc::new(File::from(stored.reopen().unwrap()));
        assert!(receive(&mut saboteur, &file, || evict(&stored)).concat() == bytes);

        let offset = saboteur.rng.usize(..bytes.len());
        evict(&stored);
        let tail = saboteur.insist(|_| TakeAt(file.clone(), vec![0; bytes.len()], offset as u64));
        assert!(tail == bytes[offset..]);
    });
}

#[test]
fn readers_that_share_a_position_get_each_record_once() {
    for_each_seed(|mut saboteur| {
        let stored = file_on_disk(&(0..200_000_u32).flat_map(u32::to_be_bytes).collect::<Vec<_>>());
        let file = File::from(stored.reopen().unwrap());
        let mut pieces = fiber::scope(|scope| {
            let readers = [(); 3].map(|()| {
                let (mut saboteur, clone) = (saboteur.fork(), Arc::new(file.try_clone().unwrap()));
                scope.spawn(move || receive(&mut saboteur, &clone, || evict(&*clone)))
            });
            readers.map(|reader| reader.join().unwrap()).concat()
        });
        pieces.sort();
        assert!(pieces.concat() == std::fs::read(&stored).unwrap());
    });
}

fn pass_through(mut saboteur: Saboteur, reader: File, writer: File) {
    let mut other = saboteur.fork();
    let sender = fiber::spawn(move || send(&mut other, writer, &pattern(600_000)));
    assert!(receive(&mut saboteur, &Arc::new(reader), || ()).concat() == pattern(600_000));
    sender.join().unwrap();
}

#[test]
fn a_pipe_passes_each_byte_once() {
    for_each_seed(|saboteur| {
        let (reader, writer) = io::pipe().unwrap();
        pass_through(saboteur, OwnedFd::from(reader).into(), OwnedFd::from(writer).into());
    });
}

#[test]
fn a_fifo_passes_each_byte_once() {
    for_each_seed(|saboteur| {
        let dir = tempdir().unwrap();
        let path = fifo(&dir);
        let ends = futures::future::try_join(File::open_async(&path), File::create_async(&path));
        let (reader, writer) = fiber::block_on(ends).unwrap();
        pass_through(saboteur, reader, writer);
    });
}

/// A second try fails if one that was interrupted took effect, and the saboteur takes no such error.
#[test]
fn a_change_to_a_path_happens_only_if_it_is_reported() {
    for_each_seed(|mut saboteur| {
        let dir = tempdir().unwrap();
        let path = |name| dir.path().join(name);
        for _ in 0..5 {
            saboteur.insist(|_| MakeDir(path("tree")));
            saboteur.insist(|_| Create(path("tree/a")));
            saboteur.insist(|_| {
                assert_eq!(path("tree/a").metadata().unwrap().len(), 0);
                Fill(path("tree/a"))
            });
            saboteur.insist(|_| {
                assert!(!path("tree/b").exists());
                Duplicate(path("tree/a"), path("tree/b"))
            });
            saboteur.insist(|_| Rename(path("tree/b"), path("tree/c")));
            saboteur.insist(|_| Remove(path("tree/c")));
            saboteur.insist(|_| RemoveTree(path("tree")));
        }
    });
}
