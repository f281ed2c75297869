//! `select!` and its relatives.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fiber_bridge::channel::{self, RecvError, SendError, select, select_async, select_biased};
use fiber_bridge::fiber;
use integration_tests::with_deadline;

use crate::callers::{MOMENT, on_one_worker};
use crate::stepped::Stepped;

#[test]
fn two_full_channels_racing_in_a_loop_lose_no_message() {
    const EACH: usize = 2000;
    for capacity in [0, 1, 4] {
        with_deadline(move || {
            let [mut evens, mut odds] = [0, 1].map(|parity| {
                let (sender, receiver) = channel::bounded(capacity);
                fiber::spawn(move || (0..EACH).try_for_each(|n| sender.send(2 * n + parity)));
                receiver
            });
            let (mut handled, mut open) = (Vec::new(), 2);
            while open > 0 {
                select! {
                    recv(evens) -> message => match message {
                        Ok(n) => handled.push(n),
                        Err(RecvError) => (evens, open) = (channel::never(), open - 1),
                    },
                    recv(odds) -> message => match message {
                        Ok(n) => handled.push(n),
                        Err(RecvError) => (odds, open) = (channel::never(), open - 1),
                    },
                }
            }
            handled.sort_unstable();
            assert_eq!(handled, Vec::from_iter(0..2 * EACH));
        });
    }
}

#[test]
fn sending_to_whichever_of_two_full_channels_frees_up_loses_no_message() {
    for capacity in [0, 1] {
        with_deadline(move || {
            let [(left, lefts), (right, rights)] = [(); 2].map(|()| channel::bounded(capacity));
            let consumers = [lefts, rights].map(|it| fiber::spawn(move || Vec::from_iter(it)));
            for message in (0..2000).map(Box::new) {
                select! {
                    send(left, message) -> sent => sent.unwrap(),
                    send(right, message) -> sent => sent.unwrap(),
                }
            }
            drop((left, right));
            let mut handled = consumers.map(|it| it.join().unwrap()).concat();
            handled.sort_unstable();
            assert!(handled.into_iter().map(|it| *it).eq(0..2000));
        });
    }
}

#[test]
fn every_ready_arm_gets_its_turn_unless_biased() {
    let [(_, first), (_, second)] = [(); 2].map(|()| channel::unbounded::<()>());
    let never = channel::never::<()>();
    let firsts = (0..1000).filter(|_| {
        select! {
            recv(first) -> _ => true,
            recv(second) -> _ => false,
            recv(never) -> _ => unreachable!(),
            recv(never) -> _ => unreachable!(),
        }
    });
    assert!((350..650).contains(&firsts.count()));
    assert!((0..100).all(|_| select_biased!(recv(first) -> _ => true, recv(second) -> _ => false)));
}

#[test]
fn default_arms_run_only_if_nothing_else_can() {
    let (sender, receiver) = channel::bounded(1);
    assert!(select!(recv(receiver) -> _ => false, default => true));
    let start = Instant::now();
    assert!(select!(recv(receiver) -> _ => false, default(MOMENT) => true));
    assert!(start.elapsed() >= MOMENT);
    assert!(select!(send(sender, 1) -> _ => true, default(Duration::MAX) => false));
    assert!(select!(default(Duration::ZERO) => false, recv(receiver) -> _ => true));
}

#[test]
fn a_message_that_was_not_sent_is_still_the_callers() {
    let (sender, receiver) = channel::bounded(0);
    let message = Rc::new("neither Send nor Copy");
    let kept = select! {
        send(sender, message) -> _ => unreachable!(),
        default(MOMENT) => message,
    };
    drop(receiver);
    let SendError(returned) = select!(send(sender, kept) -> sent => sent.unwrap_err());
    assert_eq!(Rc::strong_count(&returned), 1);
}

#[test]
fn room_is_given_back_if_making_the_message_fails() {
    for capacity in [0, 1] {
        let (sender, receiver) = channel::bounded(capacity);
        let mut receive = Stepped::waiting(async { select_async!(recv(receiver) -> n => n) });
        let attempt = |message: Option<u8>| select!(send(sender, message?) -> sent => sent.ok());
        assert_eq!(attempt(None), None);
        assert_eq!(receive.poll(), None);
        assert_eq!(attempt(Some(7)), Some(()));
        assert_eq!(receive.finish(), Ok(7));
    }
}

#[test]
fn a_wake_up_for_an_arm_that_lost_is_passed_on() {
    let [(left, lefts), (right, rights)] = [(); 2].map(|()| channel::unbounded());
    let select = Stepped::waiting(async {
        channel::select_biased_async!(recv(lefts) -> n => n, recv(rights) -> n => n)
    });
    let behind = Stepped::waiting(rights.recv_async());
    right.send(2).unwrap();
    left.send(1).unwrap();
    assert_eq!(select.finish(), Ok(1));
    assert_eq!(behind.finish(), Ok(2));
}

#[test]
fn a_polling_select_lets_the_sender_run() {
    on_one_worker(|| {
        let (sender, receiver) = channel::unbounded();
        fiber::spawn(move || sender.send(()));
        while select!(recv(receiver) -> _ => false, default => true) {}
    });
}

#[test]
fn arms_are_written_as_for_crossbeam() {
    let (mut sender, receiver) = channel::unbounded();
    let others: [channel::Receiver<u8>; 0] = [];
    let mut seen = Vec::new();
    loop {
        select_biased! {
            recv(others.first().unwrap_or(&channel::never()),) -> _ => {}
            recv(&receiver) -> mut message => {
                let Ok(number) = &mut message else { break };
                *number += 1;
                seen.push(*number);
                continue;
            },
            send(sender, 1,) -> _ => { sender = channel::unbounded().0 }
            default() => unreachable!()
        }
    }
    assert_eq!(seen, [2]);
}
