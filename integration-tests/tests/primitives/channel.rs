//! Channels of any capacity.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fiber_bridge::channel::{
    self, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender, TryRecvError,
    TrySendError,
};
use fiber_bridge::{fiber, task};
use futures::{SinkExt, StreamExt, stream};
use integration_tests::probe::{Count, on_drop};
use integration_tests::with_deadline;

use crate::callers::{MOMENT, let_others_run, on_one_worker};
use crate::stepped::{Stepped, before_anything_lapses};

/// A channel on which a send has to wait.
fn full(capacity: usize) -> (Sender<usize>, channel::Receiver<usize>) {
    let (sender, receiver) = channel::bounded(capacity);
    (0..capacity).for_each(|n| sender.try_send(n).unwrap());
    (sender, receiver)
}

#[test]
fn both_ends_describe_the_channel() {
    let (sender, receiver) = full(2);
    assert_eq!((sender.len(), sender.capacity()), (2, Some(2)));
    assert!(receiver.is_full() && !receiver.is_empty());
    assert!(sender.same_channel(&sender.clone()) && !sender.same_channel(&full(2).0));
    let (rendezvous, _) = full(0);
    assert!(rendezvous.is_full() && rendezvous.is_empty());
    assert_eq!(channel::unbounded::<u8>().0.capacity(), None);
    let (vast, _) = channel::bounded::<u64>(usize::MAX);
    assert_eq!(vast.capacity(), Some(usize::MAX));
}

#[test]
fn receivers_drain_what_was_sent_before_the_senders_went() {
    let (sender, receiver) = full(2);
    drop(sender);
    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [0, 1]);
    assert_eq!(receiver.recv(), Err(RecvError));
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    let timed = receiver.recv_timeout(Duration::MAX);
    assert_eq!(timed, Err(RecvTimeoutError::Disconnected));
}

#[test]
fn disconnection_wakes_every_waiter_and_hands_messages_back() {
    for capacity in [0, 1] {
        let (sender, receiver) = full(capacity);
        let sends = [7, 8].map(|n| Stepped::waiting(sender.send_async(n)));
        drop(receiver);
        assert_eq!(sends.map(Stepped::finish), [7, 8].map(|n| Err(SendError(n))));
        assert_eq!(sender.try_send(9), Err(TrySendError::Disconnected(9)));

        let (sender, receiver) = channel::bounded::<u8>(capacity);
        let receives = [(); 2].map(|()| Stepped::waiting(receiver.recv_async()));
        drop(sender);
        assert_eq!(receives.map(Stepped::finish), [Err(RecvError); 2]);
    }
}

#[test]
fn the_last_receiver_drops_the_messages_outside_the_lock() {
    struct Reentrant(Sender<Reentrant>, #[expect(dead_code)] Arc<()>);
    impl Drop for Reentrant {
        fn drop(&mut self) {
            assert!(self.0.is_empty());
        }
    }
    with_deadline(|| {
        let alive = Arc::new(());
        let (sender, receiver) = channel::unbounded();
        assert!(sender.send(Reentrant(sender.clone(), alive.clone())).is_ok());
        drop(receiver);
        assert_eq!(Arc::strong_count(&alive), 1);
    });
}

#[test]
fn timed_out_operations_take_nothing_and_keep_nothing() {
    for capacity in [0, 1] {
        let (sender, receiver) = full(capacity);
        let start = Instant::now();
        let timeout = Err(SendTimeoutError::Timeout(9));
        assert_eq!(sender.send_timeout(9, MOMENT), timeout);
        assert_eq!(sender.send_deadline(9, start), timeout);
        assert_eq!(receiver.try_iter().count(), capacity);
        assert_eq!(receiver.recv_timeout(MOMENT), Err(RecvTimeoutError::Timeout));
        assert!(start.elapsed() >= 2 * MOMENT);
        assert_eq!(sender.try_send(1).is_ok(), capacity > 0);
    }
}

#[test]
fn a_dropped_receive_passes_its_wake_up_on() {
    before_anything_lapses(|| {
        for capacity in [0, 1] {
            let (sender, receiver) = channel::bounded(capacity);
            let [first, second] = [(); 2].map(|()| Stepped::waiting(receiver.recv_async()));
            let mut send = Stepped::new(sender.send_async(7));
            assert_eq!(send.poll(), Some(Ok(())));
            assert!(first.is_woken() && !second.is_woken());
            drop(first);
            assert_eq!(second.finish(), Ok(7));
        }
    });
}

#[test]
fn a_dropped_send_passes_its_wake_up_on() {
    before_anything_lapses(|| {
        let (sender, receiver) = full(1);
        let [first, second] = [7, 8].map(|n| Stepped::waiting(sender.send_async(n)));
        assert_eq!(receiver.recv(), Ok(0));
        assert!(first.is_woken() && !second.is_woken());
        drop(first);
        assert_eq!(second.finish(), Ok(()));
        assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [8]);
    });
}

#[test]
fn a_cancelled_fiber_takes_nothing() {
    for capacity in [0, 1] {
        on_one_worker(move || {
            let (sender, receiver) = channel::bounded(capacity);
            let [cancelled, other] = [(); 2].map(|()| {
                let receiver = receiver.clone();
                let job = fiber::spawn(move || receiver.recv());
                let_others_run();
                job
            });
            cancelled.cancel();
            assert!(cancelled.join().unwrap_err().is_cancelled());
            sender.send(7).unwrap();
            assert_eq!(other.join().unwrap(), Ok(7));
        });
    }
}

/// Lets `overtake` win against `waiter` for as long as it can.
fn outrun<T>(waiter: &mut Stepped<'_, T>, mut overtake: impl FnMut() -> bool) {
    let overtaken = (0..10).take_while(|_| overtake() && waiter.poll().is_none()).count();
    assert!((1..10).contains(&overtaken), "overtaken {overtaken} times");
}

#[test]
fn a_newcomer_may_overtake_but_not_for_ever() {
    before_anything_lapses(|| {
        let (sender, receiver) = channel::bounded(1);
        let mut receive = Stepped::waiting(receiver.recv_async());
        outrun(&mut receive, || sender.try_send(7).is_ok() && receiver.try_recv().is_ok());
        assert_eq!(receive.finish(), Ok(7));

        let (sender, receiver) = full(1);
        let mut send =
            Stepped::waiting(async { channel::select_async!(send(sender, 7) -> it => it) });
        outrun(&mut send, || receiver.try_recv().is_ok() && sender.try_send(0).is_ok());
        assert_eq!((send.finish(), receiver.try_recv()), (Ok(()), Ok(7)));
    });
}

#[test]
fn a_message_kept_for_a_waiter_is_not_lost_with_it_or_behind_a_disconnection() {
    before_anything_lapses(|| {
        for disconnects in [false, true] {
            let (sender, receiver) = channel::bounded(1);
            let mut owed = Stepped::waiting(receiver.recv_async());
            outrun(&mut owed, || sender.try_send(7).is_ok() && receiver.try_recv().is_ok());
            let behind = Stepped::waiting(receiver.recv_async());
            if disconnects {
                drop(sender);
            } else {
                drop(owed);
            }
            assert_eq!(behind.finish(), Ok(7));
        }
    });
}

#[test]
fn both_ends_cross_catch_unwind_as_crossbeams_do() {
    let (sender, receiver) = channel::unbounded();
    std::panic::catch_unwind(|| sender.send(std::cell::Cell::new(7)).unwrap()).unwrap();
    let received = std::panic::catch_unwind(move || (receiver.recv().unwrap().get(), sender));
    assert_eq!(received.unwrap().0, 7);
}

#[test]
fn a_stream_is_forwarded_into_a_sink() {
    for capacity in [0, 1, 64] {
        with_deadline(move || {
            let (sender, receiver) = channel::bounded(capacity);
            let producer = task::spawn(stream::iter(0..500).map(Ok).forward(sender));
            let received: Vec<_> = fiber::block_on(receiver.collect());
            assert_eq!(received, Vec::from_iter(0..500));
            producer.join().unwrap().unwrap();
        });
    }
}

#[test]
fn an_abandoned_stream_or_sink_swallows_no_wake_up() {
    for capacity in [0, 1] {
        let (sender, mut stream) = channel::bounded(capacity);
        let receiver = stream.clone();
        drop(Stepped::waiting(stream.next()));
        let receive = Stepped::waiting(receiver.recv_async());
        let mut send = Stepped::new(sender.send_async(7));
        send.poll();
        assert_eq!(receive.finish(), Ok(7));
    }

    let (mut sink, receiver) = full(1);
    let sender = sink.clone();
    drop(Stepped::waiting(SinkExt::send(&mut sink, 7)));
    let send = Stepped::waiting(sender.send_async(8));
    assert_eq!(receiver.recv(), Ok(0));
    assert_eq!(send.finish(), Ok(()));
}

#[test]
fn messages_that_panic_when_they_are_dropped_do_not_abort() {
    macro_rules! dropped {
        ($bounded:path) => {{
            let (count, (sender, receiver)) = (Count::new(), $bounded(3));
            for _ in 0..3 {
                let message = on_drop(|| {
                    count.bump();
                    panic!("on purpose");
                });
                assert!(sender.send(message).is_ok());
            }
            let end = std::panic::AssertUnwindSafe(move || drop((sender, receiver)));
            (std::panic::catch_unwind(end).is_err(), count.get())
        }};
    }
    assert_eq!(dropped!(fiber_bridge::channel::bounded), dropped!(crossbeam_channel::bounded));
}

#[test]
fn a_timeout_in_the_destructor_of_one_message_leaks_no_other() {
    let (count, (sender, receiver)) = (Count::new(), fiber_bridge::channel::unbounded());
    for waits in [true, false, false] {
        let token = count.token();
        let message = on_drop(move || {
            let _token = token;
            if waits {
                fiber::park();
            }
        });
        assert!(sender.send(message).is_ok());
    }
    assert!(fiber::timeout(MOMENT, || drop(receiver)).is_err());
    assert_eq!(count.get(), 3);
}
