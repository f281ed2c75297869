//! Dumps, stack metrics, and pages that are given back.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fiber_bridge::runtime::{Dump, Group, JobKind, JobState, WaitReason};
use fiber_bridge::{BlockingGet, Promise, Runtime, channel, fiber};
use integration_tests::probe::{hold_back, occupy, on_kernel_threads};
use integration_tests::{DEADLINE, eventually, passes_in_child, with_deadline};

#[inline(never)]
fn in_the_lobby() {
    fiber::park();
    black_box(1);
}

#[inline(never)]
fn in_the_kitchen() {
    fiber::sleep(Duration::MAX);
    black_box(2);
}

#[inline(never)]
fn dirty_100_kib() {
    black_box(&mut [1_u8; 100 << 10]);
}

fn wait_until_parked(runtime: &Runtime, count: usize) {
    eventually("the jobs wait", || {
        let jobs = runtime.handle().jobs();
        jobs.iter().filter(|job| matches!(job.state, JobState::Waiting(_))).count() == count
    });
}

#[track_caller]
fn group_in<'a>(dump: &'a Dump, function: &str) -> &'a Group {
    let is_there = |group: &&Group| group.to_string().contains(function);
    dump.groups.iter().find(is_there).unwrap_or_else(|| panic!("no {function} in {dump}"))
}

#[test]
fn a_dump_groups_equal_stacks_and_names_each_wait() {
    let runtime = Runtime::builder().workers(2).build().unwrap();
    let line = line!() + 1;
    (0..30).for_each(|_| _ = runtime.spawn_fiber(in_the_lobby));
    fiber::Builder::new().name("cook").spawn_on(runtime.handle(), in_the_kitchen).unwrap();
    let (_promise, future) = Promise::<()>::pair();
    runtime.spawn(future);
    wait_until_parked(&runtime, 32);

    let dump = runtime.handle().dump_within(DEADLINE);
    assert_eq!((dump.jobs().count(), dump.groups.len(), dump.cut_short), (32, 3, false), "{dump}");
    let lobby = group_in(&dump, "in_the_lobby");
    assert_eq!((lobby.jobs.len(), lobby.jobs[0].spawned_at.line()), (30, line));
    assert!(!lobby.to_string().contains("scheduler"), "the worker's frames are left out: {lobby}");
    assert!(!lobby.to_string().contains("visit"), "so are those that took the trace: {lobby}");
    let cook = &group_in(&dump, "in_the_kitchen").jobs[0];
    assert_eq!(cook.name.as_deref(), Some("cook"));
    assert_eq!(cook.state, JobState::Waiting(WaitReason::Timer));
    assert!(cook.waiting_for.is_some_and(|time| time < DEADLINE));
    let task = group_in(&dump, "waiting for a promise");
    assert_eq!((task.jobs[0].kind, task.backtrace.len()), (JobKind::Task, 0));

    let hasty = runtime.handle().dump_within(Duration::ZERO);
    assert_eq!((hasty.jobs().count(), hasty.cut_short), (32, true));
}

#[test]
fn a_wait_for_a_socket_is_named_by_its_direction_with_or_without_a_limit() {
    use std::io::{Read, Write};

    use WaitReason::{Readable, Writable};
    use fiber_bridge::net::{TcpListener, UdpSocket, UnixStream};

    fn fill(mut socket: UnixStream) {
        while socket.write(&[0; 1 << 16]).is_ok() {}
    }
    let waits: [(fn(UnixStream), _); 8] = [
        (|mut socket| drop(socket.read(&mut [0])), Readable),
        (
            |mut socket| drop((socket.set_read_timeout(Some(DEADLINE)), socket.read(&mut [0]))),
            Readable,
        ),
        (|mut socket| drop(fiber::timeout(DEADLINE, || socket.read(&mut [0]))), Readable),
        (
            |socket| {
                drop(fiber::block_on(fiber_bridge::time::timeout(
                    DEADLINE,
                    futures::AsyncReadExt::read(&mut &socket, &mut [0]),
                )))
            },
            Readable,
        ),
        (|_| drop(TcpListener::bind("127.0.0.1:0").unwrap().accept()), Readable),
        (|_| drop(UdpSocket::bind("127.0.0.1:0").unwrap().recv_from(&mut [0])), Readable),
        (fill, Writable),
        (|socket| (socket.set_write_timeout(Some(DEADLINE)).unwrap(), fill(socket)).1, Writable),
    ];
    for (index, (wait, reason)) in waits.into_iter().enumerate() {
        let (runtime, (near, _far)) = (Runtime::new().unwrap(), UnixStream::pair().unwrap());
        runtime.spawn_fiber(move || wait(near));
        let is_named =
            || runtime.handle().jobs().iter().any(|job| job.state == JobState::Waiting(reason));
        eventually(&format!("wait {index} was named"), is_named);
    }
}

#[test]
fn a_dump_sees_the_fibers_of_a_stuck_worker() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).stall_threshold(Duration::MAX).build().unwrap();
        let (sender, fibers) = mpsc::channel();
        let victim = runtime.spawn_fiber(move || {
            sender.send(fiber::current()).unwrap();
            in_the_lobby();
        });
        wait_until_parked(&runtime, 1);
        let release = (occupy(&runtime, 0), hold_back(&runtime));
        fibers.recv().unwrap().unpark();
        let dump = runtime.handle().dump_within(DEADLINE);
        assert_eq!(group_in(&dump, "in_the_lobby").jobs[0].state, JobState::Ready);
        assert_eq!(group_in(&dump, "running").jobs[0].worker, Some(0));
        drop(release);
        victim.join().unwrap();
    });
}

#[test]
fn dumps_do_not_disturb_fibers_that_keep_switching() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(2).build().unwrap();
        let (stop, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), channel::bounded(1));
        let producer = |stop: Arc<AtomicBool>, sender: channel::Sender<u64>| {
            let going = (0..).take_while(|_| !stop.load(SeqCst));
            going.inspect(|&n| sender.send(n).unwrap()).sum::<u64>()
        };
        let spawn = |_| {
            let (stop, sender) = (stop.clone(), sender.clone());
            runtime.spawn_fiber(move || producer(stop, sender))
        };
        let producers: Vec<_> = (0..4).map(spawn).collect();
        drop(sender);
        let consumer = runtime.spawn_fiber(move || receiver.iter().sum::<u64>());
        let dump_often = || {
            let mut traced = 0;
            while traced < 300 {
                let dump = runtime.handle().dump();
                traced += dump.groups.iter().filter(|group| !group.backtrace.is_empty()).count();
            }
        };
        std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(dump_often)));
        stop.store(true, SeqCst);
        let sent: u64 = producers.into_iter().map(|producer| producer.join().unwrap()).sum();
        assert_eq!(consumer.join().unwrap(), sent);
    });
}

#[test]
fn a_stack_with_no_room_for_a_trace_is_listed_without_one() {
    #[inline(never)]
    fn nearly_full() {
        let padding = black_box([0_u8; 512]);
        let usage = fiber::stack_use().unwrap();
        if usage.size - usage.current > 8 << 10 {
            nearly_full()
        } else {
            fiber::park()
        }
        black_box(&padding);
    }
    passes_in_child(|| {
        let runtime = Runtime::builder().stack_size(64 << 10).build().unwrap();
        runtime.spawn_fiber(nearly_full);
        wait_until_parked(&runtime, 1);
        // A thread has more stack than it asks for.
        assert_eq!(runtime.handle().dump().groups[0].backtrace.is_empty(), !on_kernel_threads());
        std::mem::forget(runtime);
    });
}

#[test]
fn long_parked_fibers_give_back_pages_and_keep_their_frames_and_peak() {
    passes_in_child(|| {
        const FIBERS: usize = 100;
        let runtime = Runtime::builder().workers(2).build().unwrap();
        let gate = Promise::<()>::pair();
        let (open, opened) = (gate.0, gate.1.shared());
        let spawn = |index: usize| {
            let opened = opened.clone();
            runtime.spawn_fiber(move || {
                let kept = black_box([index; 1000]);
                dirty_100_kib();
                opened.blocking_get().unwrap();
                assert_eq!(*black_box(&kept), [index; 1000]);
                fiber::stack_use().unwrap().peak
            })
        };
        let fibers: Vec<_> = (0..FIBERS).map(spawn).collect();
        wait_until_parked(&runtime, FIBERS);
        let metrics = || runtime.handle().metrics();
        assert!(metrics().stack_reserved_bytes >= FIBERS << 20);
        eventually("the pages are given back", || {
            (FIBERS * 8_000..FIBERS * 60_000).contains(&metrics().stack_resident_bytes)
        });
        open.set_value(());
        fibers.into_iter().for_each(|fiber| assert!(fiber.join().unwrap() > 100 << 10));
    });
}

#[test]
fn a_reset_peak_leaves_out_earlier_use() {
    assert!(fiber::stack_use().is_none());
    fiber_bridge::test::run(|| {
        dirty_100_kib();
        let before = fiber::stack_use().unwrap();
        fiber::reset_stack_peak();
        let after = fiber::stack_use().unwrap();
        assert!(before.peak > 100 << 10 && before.size == 2 << 20, "{before:?}");
        assert!(after.current <= after.peak && after.peak < 50 << 10, "{after:?}");
    });
}
