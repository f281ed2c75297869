//! Many waiters on one socket: how many are woken, and what those who give up leave behind.

use std::collections::HashSet;
use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use fiber_bridge::net::{UnixDatagram, UnixStream};
use fiber_bridge::{channel, fiber, task};
use futures::{AsyncRead, FutureExt};
use integration_tests::probe::Count;
use integration_tests::{DEADLINE, with_deadline};

use crate::fixture::runtime;

const CROWD: usize = 2_000;

/// A waker that sends its number.
struct Numbered(usize, Sender<usize>);

impl Wake for Numbered {
    fn wake(self: Arc<Self>) {
        let _test_has_ended = self.1.send(self.0);
    }
}

fn wakers(count: usize) -> (Vec<Waker>, Receiver<usize>) {
    let (sender, woken) = mpsc::channel();
    ((0..count).map(|number| Arc::new(Numbered(number, sender.clone())).into()).collect(), woken)
}

/// Futures that each wait for one datagram, and that the test polls itself.
struct Receivers<'a> {
    futures: Vec<Option<Pin<Box<dyn Future<Output = ()> + 'a>>>>,
    wakers: Vec<Waker>,
    woken: Receiver<usize>,
}

impl<'a> Receivers<'a> {
    fn new(socket: &'a UnixDatagram, count: usize) -> Receivers<'a> {
        let receive = || async { assert_eq!(socket.recv_async(&mut [0]).await.unwrap(), 1) };
        let futures = (0..count).map(|_| Some(receive().boxed_local())).collect();
        let (wakers, woken) = wakers(count);
        let mut receivers = Receivers { futures, wakers, woken };
        (0..count).for_each(|number| assert!(!receivers.poll(number)));
        receivers
    }

    /// Says whether this poll received a datagram.
    fn poll(&mut self, number: usize) -> bool {
        let mut cx = Context::from_waker(&self.wakers[number]);
        self.futures[number].take_if(|future| future.poll_unpin(&mut cx).is_ready()).is_some()
    }

    fn next_woken(&self) -> usize {
        self.woken.recv_timeout(DEADLINE).expect("a datagram waits, and nobody is woken")
    }
}

#[test]
fn a_burst_of_datagrams_serves_a_whole_crowd() {
    let (near, far) = UnixDatagram::pair().unwrap();
    let mut receivers = Receivers::new(&near, CROWD);
    thread::spawn(move || (0..CROWD).for_each(|_| assert_eq!(far.send(b"x").unwrap(), 1)));
    for _ in 0..CROWD {
        while !receivers.poll(receivers.next_woken()) {}
    }
}

/// The waiters and the reactor share one worker, so a woken waiter runs before the next event.
#[test]
fn a_datagram_wakes_few_of_a_crowd() {
    const DATAGRAMS: usize = 50;
    let counted = Count::new();
    let test = move || {
        let ((near, far), (got, gets)) = (UnixDatagram::pair().unwrap(), channel::unbounded());
        let near = Arc::new(near);
        let wait = |_| {
            let (near, got) = (near.clone(), got.clone());
            let receive = async move { got.try_send(near.recv_async(&mut [0]).await.unwrap()) };
            task::spawn(counted.polls(receive)).cancel_on_drop()
        };
        let _crowd: Vec<_> = (0..CROWD).map(wait).collect();
        while counted.get() < CROWD {
            fiber::yield_now();
        }
        for _ in 0..DATAGRAMS {
            assert_eq!(far.send(b"x").unwrap(), gets.recv().unwrap());
            // Any others that were woken run now, and queue again.
            fiber::yield_now();
        }
        counted.get() - CROWD
    };
    let run = || runtime(1).spawn_fiber(test).join().unwrap();
    let wake_ups = with_deadline(run);
    assert!(wake_ups < 2 * CROWD, "{wake_ups} wake-ups");
}

#[test]
fn a_datagram_gets_past_waiters_that_are_dropped_or_never_polled() {
    for drops in [false, true] {
        let (near, far) = UnixDatagram::pair().unwrap();
        let mut receivers = Receivers::new(&near, 100);
        far.send(b"x").unwrap();
        while let number @ ..99 = receivers.next_woken() {
            receivers.futures[number].take_if(|_| drops);
        }
        assert!(receivers.poll(99));
    }
}

fn poll_byte(mut stream: &UnixStream, waker: &Waker) -> Poll<usize> {
    Pin::new(&mut stream).poll_read(&mut Context::from_waker(waker), &mut [0]).map(Result::unwrap)
}

#[test]
fn the_wakers_of_abandoned_polls_do_not_pile_up() {
    let ((quiet, _far), (sender, _woken)) = (UnixStream::pair().unwrap(), mpsc::channel());
    let abandon = |number| {
        let task = Arc::new(Numbered(number, sender.clone()));
        assert!(poll_byte(&quiet, &task.clone().into()).is_pending());
        Arc::downgrade(&task)
    };
    let tasks: Vec<_> = (0..20_000).map(abandon).collect();
    let kept = tasks.iter().filter(|task| task.strong_count() > 0).count();
    assert!(kept < 200, "{kept} wakers are kept");
}

#[test]
fn a_crowd_of_live_polls_comes_to_rest_and_is_served() {
    let ((near, mut far), (wakers, woken)) = (UnixStream::pair().unwrap(), wakers(CROWD));
    wakers.iter().for_each(|waker| assert!(poll_byte(&near, waker).is_pending()));
    for (polls, number) in woken.try_iter().enumerate() {
        assert!(poll_byte(&near, &wakers[number]).is_pending());
        assert!(polls < 20 * CROWD, "they go on waking each other");
    }

    far.write_all(&[0; CROWD]).unwrap();
    let mut waiting: HashSet<_> = (0..CROWD).collect();
    while !waiting.is_empty() {
        let number = woken.recv_timeout(DEADLINE).expect("a waiter has been lost");
        if waiting.contains(&number) && poll_byte(&near, &wakers[number]).is_ready() {
            waiting.remove(&number);
        }
    }
}

integration_tests::on_every_host! {
    fn a_combinator_reaches_the_last_of_thousands_of_reads_and_polls() {
        use futures::future::{FutureExt, select_all};
        use fiber_bridge::io::{PollFd, poll_async};
        use fiber_bridge::net::UnixStream;
        use std::os::fd::AsFd;

        let [(quiet, _peer), (ready, closed)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        drop(closed);
        let sockets = || std::iter::repeat_n(&quiet, 1000).chain([&ready]);
        let read = |mut socket| async move { futures::AsyncReadExt::read(&mut socket, &mut [0]).await }.boxed_local();
        assert_eq!(fiber_bridge::fiber::block_on(select_all(sockets().map(read))).1, 1000);
        let fds: Vec<_> = sockets().map(|socket| [PollFd::new(socket.as_fd(), libc::POLLIN)]).collect();
        let polls = fds.iter().map(|fds| poll_async(fds).boxed_local());
        assert_eq!(fiber_bridge::fiber::block_on(select_all(polls)).1, 1000);
    }
}
