//! What is particular to channels of capacity zero.

use std::time::Duration;

use fiber_bridge::channel::{self, TryRecvError, TrySendError, select, select_async};
use fiber_bridge::{fiber, time};
use integration_tests::with_deadline;

use crate::callers::{MOMENT, let_others_run, on_one_worker};
use crate::stepped::{Stepped, before_anything_lapses};

#[test]
fn a_send_takes_effect_only_in_the_poll_that_ends_it() {
    let (sender, receiver) = channel::bounded(0);
    let dropped = Stepped::waiting(sender.send_async(1));
    let mut receive = Stepped::waiting(receiver.recv_async());
    assert!(dropped.is_woken());
    drop(dropped);
    assert_eq!(receive.poll(), None);
    assert_eq!(Stepped::new(sender.send_async(2)).poll(), Some(Ok(())));
    assert_eq!(receive.finish(), Ok(2));
}

#[test]
fn a_send_does_not_end_for_a_receiver_that_has_left() {
    let (sender, receiver) = channel::bounded(0);
    let mut send = Stepped::waiting(sender.send_async(7));
    drop(Stepped::waiting(receiver.recv_async()));
    assert_eq!(send.poll(), None);
}

#[test]
fn a_send_that_timed_out_can_be_repeated() {
    let ways: [fn(&channel::Sender<u32>, u32) -> bool; 2] = [
        |sender, n| fiber::timeout(Duration::ZERO, || sender.send(n)).is_ok(),
        |sender, n| fiber::block_on(time::timeout(Duration::ZERO, sender.send_async(n))).is_ok(),
    ];
    for send in ways {
        with_deadline(move || {
            let (sender, receiver) = channel::bounded(0);
            fiber::spawn(move || (0..500).for_each(|n| while !send(&sender, n) {}));
            assert_eq!(Vec::from_iter(receiver), Vec::from_iter(0..500));
        });
    }
}

#[test]
fn a_sender_does_not_get_its_own_message_back() {
    let (sender, receiver) = channel::bounded(0);
    let waiter = Stepped::waiting(receiver.recv_async());
    sender.try_send(1).unwrap();
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    assert_eq!(waiter.finish(), Ok(1));

    with_deadline(move || {
        let (answer, questions) = (sender.clone(), receiver.clone());
        let peer = fiber::spawn(move || {
            (0..200).try_for_each(|_| answer.send(-questions.recv().unwrap()))
        });
        for question in 1..=200 {
            select!(send(sender, question) -> sent => sent.unwrap());
            assert_eq!(receiver.recv(), Ok(-question));
        }
        peer.join().unwrap().unwrap();
    });
}

#[test]
fn senders_are_served_in_order() {
    before_anything_lapses(|| {
        let (sender, receiver) = channel::bounded(0);
        for (n, send) in [0, 1, 2].map(|n| (n, Stepped::waiting(sender.send_async(n)))) {
            let receive = Stepped::waiting(receiver.recv_async());
            assert_eq!(sender.try_send(9), Err(TrySendError::Full(9)));
            assert_eq!((send.finish(), receive.finish()), (Ok(()), Ok(n)));
        }
    });
}

#[test]
fn a_message_is_not_lost_behind_a_disconnection() {
    let (sender, receiver) = channel::bounded(0);
    let [chosen, second, third] = [(); 3].map(|()| Stepped::waiting(receiver.recv_async()));
    sender.try_send(7).unwrap();
    drop(sender);
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    drop(chosen);
    assert_eq!((second.finish(), third.finish()), (Ok(7), Err(channel::RecvError)));
}

#[test]
fn a_send_meets_a_loop_of_try_recv_in_its_own_task() {
    with_deadline(|| {
        let (sender, receiver) = channel::bounded(0);
        let polling = async {
            while receiver.try_recv() != Ok(7) {
                fiber_bridge::task::yield_now().await;
            }
        };
        assert_eq!(fiber::block_on(futures::future::join(sender.send_async(7), polling)).0, Ok(()));
    });
}

#[test]
fn a_biased_select_prefers_a_waiting_sender_to_a_later_arm() {
    on_one_worker(|| {
        let ((sender, first), (_, always_ready)) =
            (channel::bounded(0), channel::unbounded::<()>());
        fiber::spawn(move || sender.send(7));
        let_others_run();
        let chosen =
            channel::select_biased!(recv(first) -> n => n.ok(), recv(always_ready) -> _ => None);
        assert_eq!(chosen, Some(7));
    });
}

#[test]
fn try_send_needs_a_receiver_of_its_own() {
    let (sender, receiver) = channel::bounded(0);
    assert_eq!(sender.try_send(1), Err(TrySendError::Full(1)));
    let receive = Stepped::waiting(receiver.recv_async());
    assert_eq!(sender.try_send(2), Ok(()));
    assert_eq!(sender.try_send(3), Err(TrySendError::Full(3)));
    assert_eq!(receive.finish(), Ok(2));
}

#[test]
fn a_message_for_a_receiver_that_is_dropped_goes_to_the_next() {
    let (sender, receiver) = channel::bounded(0);
    let [first, second] = [(); 2].map(|()| Stepped::waiting(receiver.recv_async()));
    sender.try_send(7).unwrap();
    drop(first);
    assert_eq!(second.finish(), Ok(7));
}

#[test]
fn a_select_is_claimed_by_one_sender_only() {
    let [(left, lefts), (right, rights)] = [(); 2].map(|()| channel::bounded(0));
    let select = Stepped::waiting(async {
        select_async! {
            recv(lefts) -> message => message,
            recv(rights) -> message => message,
        }
    });
    assert_eq!(right.try_send(1), Ok(()));
    assert_eq!(left.try_send(2), Err(TrySendError::Full(2)));
    assert_eq!(select.finish(), Ok(1));
}

#[test]
fn a_select_does_not_meet_itself_but_meets_its_twin() {
    let (sender, receiver) = channel::bounded(0);
    let either = async |message| {
        select_async! {
            send(sender, message) -> _ => None,
            recv(receiver) -> message => message.ok(),
        }
    };
    let first = Stepped::waiting(either(1));
    assert!(!first.is_woken());
    assert_eq!(Stepped::new(either(2)).poll(), Some(None));
    assert_eq!(first.finish(), Some(2));
}

#[test]
fn selects_that_face_each_other_pair_up() {
    const ROUNDS: usize = 2000;
    with_deadline(|| {
        let [(there, from_here), (back, from_there)] = [(); 2].map(|()| channel::bounded(0));
        let count_sends = |(sender, receiver): (channel::Sender<()>, channel::Receiver<()>)| {
            let sends = (0..ROUNDS).filter(|_| {
                select! {
                    send(sender, ()) -> sent => sent.is_ok(),
                    recv(receiver) -> _ => false,
                }
            });
            // The ends are returned, so that neither side sees a disconnection.
            (sends.count(), sender, receiver)
        };
        let other = fiber::spawn(move || count_sends((back, from_here)));
        let ours = count_sends((there, from_there));
        assert_eq!(ours.0 + other.join().unwrap().0, ROUNDS);
    });
}

#[test]
fn a_receiver_that_will_not_wait_still_meets_a_waiting_select() {
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        fiber::spawn(move || (1..=3).try_for_each(|n| select!(send(sender, n) -> sent => sent)));
        let_others_run();
        assert_eq!(receiver.try_recv(), Ok(1));
        let_others_run();
        assert_eq!(receiver.recv_timeout(Duration::ZERO), Ok(2));
        let_others_run();
        assert_eq!(select!(recv(receiver) -> n => n.ok(), default => None), Some(3));
    });
}

#[test]
fn try_recv_returns_if_the_select_goes_another_way() {
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        let _connected = sender.clone();
        let select = fiber::spawn(move || select!(send(sender, ()) -> _ => ()));
        let_others_run();
        select.cancel();
        // The select is polled before it unwinds, or it is not. Either way both sides agree.
        let received = receiver.try_recv();
        assert_eq!(received.is_ok(), select.join().is_ok());

        let (sender, receiver) = channel::bounded(0);
        let _connected = sender.clone();
        let (quit, quitting) = channel::unbounded();
        fiber::spawn(move || {
            channel::select_biased! {
                recv(quitting) -> _ => (),
                send(sender, ()) -> _ => (),
            }
        });
        let_others_run();
        quit.send(()).unwrap();
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    });
}

#[test]
fn try_recv_returns_although_a_sender_is_never_polled_again() {
    for elsewhere in [false, true] {
        with_deadline(move || {
            let (sender, receiver) = channel::bounded(0);
            let _idle = Stepped::waiting(async { select_async!(send(sender, 1) -> _ => ()) });
            let received = match elsewhere {
                true => fiber::spawn(move || receiver.try_recv()).join().unwrap(),
                false => receiver.try_recv(),
            };
            assert_eq!(received, Err(TryRecvError::Empty));
        });
    }
}

#[test]
fn try_recv_returns_beside_a_select_that_its_own_task_awaits() {
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        let _connected = sender.clone();
        let offer =
            fiber::run(move || select!(send(sender, 1) -> _ => true, default(MOMENT) => false));
        let both = futures::future::join(offer, async { receiver.try_recv() });
        let (sent, received) = fiber::block_on(both);
        assert_eq!(sent, received.is_ok());
    });
}

#[test]
fn a_chosen_receiver_outwaits_its_deadline_for_the_message() {
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        let slow = || {
            fiber::sleep(MOMENT * 10);
            7
        };
        fiber::spawn(move || (0..2).try_for_each(|_| select!(send(sender, slow()) -> it => it)));
        let_others_run();
        assert_eq!(receiver.recv_timeout(MOMENT), Ok(7));
        let_others_run();
        let timed = select!(recv(receiver) -> n => n.ok(), default(MOMENT) => None);
        assert_eq!(timed, Some(7));
    });
}

#[test]
fn plain_senders_do_not_starve_a_select() {
    on_one_worker(|| {
        let (sender, receiver) = channel::bounded(0);
        for sender in [sender.clone(), sender.clone()] {
            fiber::spawn(move || while sender.send(false).is_ok() {});
        }
        fiber::spawn(move || select!(send(sender, true) -> _ => ()));
        let mut slowly = receiver.iter().inspect(|_| let_others_run()).take(10);
        assert!(slowly.any(|from_select| from_select));
    });
}
