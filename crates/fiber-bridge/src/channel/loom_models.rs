//! Every interleaving of a few threads on a channel. A lost wake-up shows as a deadlock.

use futures::FutureExt;
use loom::future::block_on;
use loom::thread;

use super::{Receiver, Sender, bounded, select_biased_async};

fn with_and_without_a_buffer(model: fn(Sender<u8>, Receiver<u8>)) {
    for capacity in [0, 1] {
        loom::model(move || {
            let (sender, receiver) = bounded(capacity);
            model(sender, receiver);
        });
    }
}

fn drain(receiver: &Receiver<u8>) -> Vec<u8> {
    Vec::from_iter(std::iter::from_fn(|| block_on(receiver.recv_async()).ok()))
}

#[test]
fn every_message_arrives_before_the_disconnection() {
    with_and_without_a_buffer(|sender, receiver| {
        for (sender, message) in [(sender.clone(), 1), (sender, 2)] {
            thread::spawn(move || block_on(sender.send_async(message)).unwrap());
        }
        assert!(matches!(drain(&receiver)[..], [1, 2] | [2, 1]));
    });
}

#[test]
fn a_dropped_receive_takes_nothing_and_passes_its_wake_up_on() {
    with_and_without_a_buffer(|sender, receiver| {
        let mut dropped = receiver.recv_async();
        assert!((&mut dropped).now_or_never().is_none());
        let (other, _connected) = (receiver.clone(), sender.clone());
        let other = thread::spawn(move || block_on(other.recv_async()));
        thread::spawn(move || block_on(sender.send_async(7)).unwrap());
        drop(dropped);
        assert_eq!(other.join().unwrap(), Ok(7));
    });
}

#[test]
fn a_message_that_is_reserved_for_a_dropped_receive_goes_to_the_next() {
    loom::model(|| {
        let (sender, receiver) = bounded(1);
        let mut overtaken = receiver.recv_async();
        assert!((&mut overtaken).now_or_never().is_none());
        sender.try_send(1).unwrap();
        assert_eq!(receiver.try_recv(), Ok(1));
        assert!((&mut overtaken).now_or_never().is_none());

        let (other, _connected) = (receiver.clone(), sender.clone());
        let other = thread::spawn(move || block_on(other.recv_async()));
        thread::spawn(move || sender.try_send(2).unwrap());
        drop(overtaken);
        assert_eq!(other.join().unwrap(), Ok(2));
    });
}

#[test]
fn a_cancelled_send_is_received_or_handed_back() {
    with_and_without_a_buffer(|sender, receiver| {
        let receiver = thread::spawn(move || drain(&receiver));
        block_on(sender.send_async(1)).unwrap();
        let mut send = sender.send_async(2);
        (&mut send).now_or_never();
        let returned = send.cancel();
        drop(sender);
        let mut all = receiver.join().unwrap();
        all.extend(returned);
        assert_eq!(all, [1, 2]);
    });
}

#[test]
fn selects_that_face_each_other_agree_on_one_rendezvous() {
    loom::model(|| {
        let [(there, from_here), (back, from_there)] = [(); 2].map(|()| bounded(0));
        let _connected = (there.clone(), from_here.clone(), back.clone(), from_there.clone());
        let sends = |sender: Sender<()>, receiver: Receiver<()>| {
            block_on(async {
                select_biased_async!(send(sender, ()) -> _ => true, recv(receiver) -> _ => false)
            })
        };
        let other = thread::spawn(move || sends(back, from_here));
        assert_ne!(sends(there, from_there), other.join().unwrap());
    });
}

#[test]
fn a_select_takes_one_of_two_racing_senders() {
    for capacity in [0, 1] {
        loom::model(move || {
            let [(left, lefts), (right, rights)] = [bounded(0), bounded(capacity)];
            let _connected = (left.clone(), right.clone());
            let tried = thread::spawn(move || left.try_send(1).is_ok());
            thread::spawn(move || block_on(right.send_async(2)));
            let received = block_on(async {
                select_biased_async!(recv(lefts) -> it => it, recv(rights) -> it => it)
            });
            assert_eq!(tried.join().unwrap(), received == Ok(1));
        });
    }
}
