//! Calls that wait for one another, or for threads of the library's own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};

use crate::overlap::{Arrivals, CALLS, alone, overlap};

fn echo(mut stream: impl Read + Write, index: usize) -> usize {
    let mut byte = [index as u8];
    stream.write_all(&byte).and_then(|()| stream.read_exact(&mut byte)).unwrap();
    byte[0].into()
}

fn serve_echoes(mut stream: impl Read + Write, count: usize) {
    for mut byte in vec![[0]; count] {
        stream.read_exact(&mut byte).and_then(|()| stream.write_all(&byte)).unwrap();
    }
}

#[test]
fn callers_queue_for_a_connection_in_a_mutex() {
    alone(|| {
        let ((near, far), arrivals) = (UnixStream::pair().unwrap(), Arrivals::default());
        let (connection, all) = (Arc::new(Mutex::new(near)), arrivals.clone());
        let call = move |index| {
            arrivals.note();
            echo(&*connection.lock().unwrap(), index)
        };
        overlap(call, || {
            all.until_all();
            serve_echoes(far, CALLS);
        });
    });
}

#[test]
fn callers_wait_for_a_once_lock_that_connects() {
    alone(|| {
        let (listener, arrivals) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arrivals::default());
        let (address, greeting, all) =
            (listener.local_addr().unwrap(), Arc::new(OnceLock::new()), arrivals.clone());
        let call = move |index| {
            arrivals.note();
            index + *greeting.get_or_init(|| echo(TcpStream::connect(address).unwrap(), 7)) - 7
        };
        overlap(call, || {
            all.until_all();
            serve_echoes(listener.accept().unwrap().0, 1);
        });
    });
}

#[test]
fn callers_wait_for_answers_over_mpsc() {
    alone(|| {
        let (ask, asked) = mpsc::sync_channel(0);
        let call = move |index| {
            let (answer, answered) = mpsc::channel();
            ask.send((index, answer)).unwrap();
            answered.recv().unwrap()
        };
        overlap(call, || {
            let questions: Vec<_> = asked.iter().take(CALLS).collect();
            questions.into_iter().for_each(|(index, answer)| answer.send(index).unwrap());
        });
    });
}

#[test]
fn callers_wait_for_rayon() {
    alone(|| {
        let (threads, arrivals) = (rayon::current_num_threads(), Arrivals::default());
        let (gate, all) = (Arc::new(Barrier::new(threads + 1)), arrivals.clone());
        let inside = gate.clone();
        rayon::spawn_broadcast(move |_| [(); 2].into_iter().for_each(|()| _ = inside.wait()));
        gate.wait();
        let call = move |index: usize| {
            arrivals.note();
            let (half, rest) = rayon::join(|| index / 2, || index.div_ceil(2));
            half + rest
        };
        overlap(call, || {
            all.until_all();
            gate.wait();
        });
    });
}
