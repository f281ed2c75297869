//! `io::Async`.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::fiber::{self, Cancelled};
use fiber_bridge::io::{Async, SyncIo, wait_any, wait_any_timeout, wait_any_timeout_async};
use integration_tests::on_every_host;

use crate::fixture::{fill, pattern, waiting};

const BRIEF: Duration = Duration::from_millis(5);

fn pipe() -> (Arc<Async<PipeReader>>, Arc<Async<PipeWriter>>) {
    let (reader, writer) = io::pipe().unwrap();
    (Arc::new(Async::new(reader).unwrap()), Arc::new(Async::new(writer).unwrap()))
}

on_every_host! {
    fn a_child_process_is_fed_and_read() {
        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = Async::new(cat.stdin.take().unwrap()).unwrap();
        fiber::spawn(move || input.write_all(&pattern(1 << 20)).unwrap());
        let mut output = Vec::new();
        SyncIo::new(Async::new(cat.stdout.take().unwrap()).unwrap()).read_to_end(&mut output).unwrap();
        assert!(output == pattern(1 << 20));
        assert!(cat.wait().unwrap().success());
    }

    fn readiness_lasts_as_long_as_there_is_data() {
        let (reader, writer) = pipe();
        for _ in 0..3 {
            assert_eq!(reader.readable_timeout(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
            (&*writer).write_all(b"ab").unwrap();
            reader.readable_timeout(Duration::ZERO).unwrap();
            for _ in 0..2 {
                reader.readable().unwrap();
                reader.get_ref().read_exact(&mut [0]).unwrap();
            }
        }
    }

    fn a_full_pipe_is_writable_once_it_is_read() {
        let (reader, writer) = pipe();
        let held = fill(writer.get_ref());
        assert_eq!(writer.writable_timeout(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        let called = writer.on_writable(|outcome| outcome.is_ok());
        (&*reader).read_exact(&mut vec![0; held]).unwrap();
        assert!(called.join().unwrap());
    }

    fn the_futures_of_timed_waits_end_at_the_limit_or_when_ready() {
        let (reader, writer) = pipe();
        let waits = async move {
            let watches = [writer.watch_readable(), reader.watch_readable()];
            for limit in [Duration::ZERO, BRIEF] {
                assert_eq!(reader.readable_timeout_async(limit).await.unwrap_err().kind(), ErrorKind::TimedOut);
                assert_eq!(wait_any_timeout_async(&watches, limit).await.unwrap_err().kind(), ErrorKind::TimedOut);
                writer.writable_timeout_async(limit).await.unwrap();
            }

            let (readable, any, held) = futures::join!(
                reader.readable_timeout_async(Duration::MAX),
                wait_any_timeout_async(&watches, Duration::MAX),
                async { fill(writer.get_ref()) },
            );
            assert_eq!((readable.unwrap(), any.unwrap()), ((), vec![1]));

            assert_eq!(writer.writable_timeout_async(BRIEF).await.unwrap_err().kind(), ErrorKind::TimedOut);
            let drain = async { reader.get_ref().read_exact(&mut vec![0; held]) };
            futures::try_join!(writer.writable_timeout_async(Duration::MAX), drain).unwrap();
        };
        fn is_send(_: &impl Send) {}
        is_send(&waits);
        fiber::block_on(waits);
    }

    fn a_regular_file_is_always_ready() {
        Async::new(tempfile::tempfile().unwrap()).unwrap().readable().unwrap();
    }

    /// The wrong end of a pipe is never ready for any other reason.
    fn a_call_on_a_descriptor_that_epoll_refuses_is_retried() {
        let (file, mut calls) = (Async::new(tempfile::tempfile().unwrap()).unwrap(), 0);
        let third_time = |_: &_| {
            calls += 1;
            if calls < 3 { Err(ErrorKind::WouldBlock.into()) } else { Ok(calls) }
        };
        assert_eq!(file.read_with(third_time).unwrap(), 3);
    }

    fn a_hang_up_and_an_error_wake_both_directions() {
        let (reader, writer) = pipe();
        let waits = [reader.on_readable(Result::unwrap), waiting(move || reader.writable().unwrap())];
        drop(writer);
        waits.into_iter().for_each(|wait| wait.join().unwrap());

        let (reader, writer) = pipe();
        fill(writer.get_ref());
        let wrong_end = writer.clone();
        let wrong = waiting(move || wrong_end.readable().unwrap());
        let blocked = waiting(move || (&*writer).write(b"x").unwrap_err().kind());
        drop(reader);
        wrong.join().unwrap();
        assert_eq!(blocked.join().unwrap(), ErrorKind::BrokenPipe);
    }

    fn a_wait_on_many_names_all_that_are_ready() {
        let pipes: Arc<[_]> = (0..20).map(|_| pipe()).collect();
        let wait = |pipes: &[(Arc<Async<PipeReader>>, _)], timeout| {
            let watches: Vec<_> = pipes.iter().map(|(reader, _)| reader.watch_readable()).collect();
            wait_any_timeout(&watches, timeout)
        };
        assert_eq!(wait(&pipes, BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        let shared = pipes.clone();
        let waiter = waiting(move || wait(&shared, Duration::MAX).unwrap());
        (&*pipes[17].1).write_all(b"x").unwrap();
        assert_eq!(waiter.join().unwrap(), [17]);
        (&*pipes[3].1).write_all(b"x").unwrap();
        assert_eq!(wait(&pipes, Duration::ZERO).unwrap(), [3, 17]);
        assert_eq!(wait_any(&[pipes[0].0.watch_readable(), pipes[0].1.watch_writable()]).unwrap(), [1]);
        assert_eq!(wait_any(&[]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    fn cancel_ends_the_waits_under_way_and_no_later_one() {
        let (reader, writer) = pipe();
        let [one, two, three] = [(); 3].map(|()| reader.clone());
        let waits = [
            waiting(move || one.readable()),
            waiting(move || (&*two).read(&mut [0]).map(drop)),
            waiting(move || wait_any(&[three.watch_readable()]).map(drop)),
            reader.on_readable(|outcome| outcome),
        ];
        reader.cancel();
        let later = waiting(move || reader.readable());
        for wait in waits {
            assert!(Cancelled::matches(&wait.join().unwrap().unwrap_err()));
        }
        (&*writer).write_all(b"x").unwrap();
        later.join().unwrap().unwrap();
    }

    fn a_callback_may_wait_and_may_be_withdrawn() {
        let (reader, writer) = pipe();
        let withdrawn = reader.on_readable(|_| unreachable!());
        withdrawn.cancel();
        assert!(withdrawn.join().unwrap_err().is_cancelled());

        let source = reader.clone();
        let called = reader.on_readable(move |_| io::read_to_string(&*source).unwrap());
        for part in [b"one", b"two"] {
            (&*writer).write_all(part).unwrap();
            fiber::sleep(BRIEF);
        }
        drop(writer);
        assert_eq!(called.join().unwrap(), "onetwo");
    }
}
