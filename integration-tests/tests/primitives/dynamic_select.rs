//! `Select`, with crossbeam's as the oracle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use fiber_bridge::channel::{self, Select};
use fiber_bridge::{fiber, task};
use integration_tests::with_deadline;

use crate::callers::MOMENT;
use crate::stepped::Stepped;

/// What a library answers, as text.
macro_rules! answers {
    ($library:ident) => {{
        use $library::{Select, at, bounded, never};
        let mut log = Vec::new();
        let mut say = |answer: &dyn std::fmt::Debug| log.push(format!("{answer:?}"));
        let panics = |call: &mut dyn FnMut()| catch_unwind(AssertUnwindSafe(call)).is_err();
        let ((sender, receiver), (meet, met)) = (bounded(1), bounded::<u8>(0));
        let (silent, due) = (never::<u8>(), at(Instant::now()));

        let mut select = Select::new_biased();
        say(&(select.try_ready(), select.select_timeout(MOMENT).err()));
        say(&panics(&mut || _ = select.ready()));
        say(&[select.recv(&silent), select.recv(&met), select.send(&meet), select.recv(&receiver)]);
        say(&(select.try_select().err(), select.ready_timeout(MOMENT)));
        say(&select.select_deadline(Instant::now() + MOMENT).err());

        say(&select.send(&sender));
        say(&select.ready());
        let operation = select.select();
        say(&(operation.index(), operation.send(&sender, "one")));
        say(&(select.try_ready(), receiver.len()));
        let operation = select.try_select().unwrap();
        say(&(operation.index(), operation.recv(&receiver)));

        select.remove(4);
        say(&panics(&mut || select.remove(4)));
        say(&(select.recv(&due), select.clone().ready(), due.len()));
        say(&panics(&mut || drop(select.select())));

        let (_, disconnected) = bounded::<u8>(0);
        let mut select = Select::new();
        say(&(select.recv(&disconnected), select.ready_timeout(Duration::ZERO)));
        say(&select.select().recv(&disconnected));
        log
    }};
}

#[test]
fn it_answers_as_crossbeams_does() {
    with_deadline(|| assert_eq!(answers!(channel), answers!(crossbeam_channel)));
}

#[test]
#[should_panic = "not the end of the channel that was selected"]
fn an_operation_is_completed_only_on_its_own_channel() {
    let [(_, selected), (_, other)] = [(); 2].map(|()| channel::unbounded::<u8>());
    let mut select = Select::new();
    select.recv(&selected);
    let _ = select.select().recv(&other);
}

#[test]
fn a_task_merges_many_channels_of_every_kind() {
    with_deadline(|| {
        let receivers = Vec::from_iter((0..30).map(|id| {
            let (sender, receiver) = channel::bounded(id % 3);
            fiber::spawn(move || (0..50).try_for_each(|n| sender.send(id * 50 + n)));
            receiver
        }));
        let merged = task::spawn(async move {
            let (mut select, mut open, mut merged) = (Select::new(), receivers.len(), Vec::new());
            receivers.iter().for_each(|receiver| _ = select.recv(receiver));
            while open > 0 {
                let operation = select.select_async().await;
                let index = operation.index();
                match operation.recv(&receivers[index]) {
                    Ok(n) => merged.push(n),
                    Err(_) => {
                        select.remove(index);
                        open -= 1;
                    }
                }
            }
            merged
        });
        let mut merged = merged.join().unwrap();
        merged.sort_unstable();
        assert_eq!(merged, Vec::from_iter(0..1500));
    });
}

#[test]
fn ready_is_woken_by_the_other_side_and_takes_nothing() {
    for capacity in [0, 1] {
        with_deadline(move || {
            let (sender, receiver) = channel::bounded(capacity);
            let mut select = Select::new();
            select.recv(&receiver);
            let ready = Stepped::waiting(select.ready_async());
            let other = sender.clone();
            thread::spawn(move || other.send(7));
            assert_eq!((ready.run(), receiver.recv()), (0, Ok(7)));

            (0..capacity).for_each(|_| sender.send(0).unwrap());
            let mut select = Select::new();
            select.send(&sender);
            let ready = Stepped::waiting(select.ready_async());
            let mut receive = Stepped::new(receiver.recv_async());
            assert_eq!(receive.poll().is_some(), capacity > 0);
            assert_eq!((ready.finish(), sender.try_send(8)), (0, Ok(())));
        });
    }
}

/// The other side fills the first arm and then empties the last, while the many between are probed.
#[test]
fn it_gives_up_only_if_there_was_a_moment_with_nothing_ready() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    integration_tests::with_deadline(|| {
        let [(fill, first), (prime, last), (_open, idle)] = [(); 3].map(|()| channel::unbounded());
        let (started, (done, round_ended)) = (AtomicUsize::new(0), channel::unbounded());
        let mut select = Select::new_biased();
        select.recv(&first);
        (0..20_000).for_each(|_| _ = select.recv(&idle));
        select.recv(&last);
        let missed = std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 1..=20 {
                    while started.load(SeqCst) < round {
                        std::thread::yield_now();
                    }
                    std::thread::sleep(std::time::Duration::from_micros(100 * round as u64));
                    fill.send(()).unwrap();
                    let _maybe_taken = last.try_recv();
                    done.send(()).unwrap();
                }
            });
            let round = |round| {
                prime.send(()).unwrap();
                started.store(round, SeqCst);
                let chosen = select.try_select().map(|operation| {
                    let receiver = if operation.index() == 0 { &first } else { &last };
                    operation.recv(receiver).unwrap();
                });
                round_ended.recv().unwrap();
                first.try_iter().for_each(drop);
                usize::from(chosen.is_err())
            };
            (1..=20).map(round).sum::<usize>()
        });
        assert_eq!(missed, 0);
    });
}
