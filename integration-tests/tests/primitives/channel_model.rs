//! Random sends, receives, selects and cancellations on two channels, against a model of queues.

use std::cell::RefCell;
use std::collections::VecDeque;

use fiber_bridge::channel::{self, Receiver, Sender, select_async};
use futures::StreamExt;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::stepped::{Stepped, check};

/// Which channel.
type Lane = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Send(Lane),
    Recv(Lane),
}

#[derive(Clone, Debug)]
enum Event {
    Start(Op),
    Select(Op, Op),
    Stream(Lane),
    Try(Op),
    Poll(Index),
    Cancel(Index),
    /// Polls whatever is woken, as an executor would.
    Settle,
}

fn event() -> impl Strategy<Value = Event> {
    let op = || prop_oneof![(0..2usize).prop_map(Op::Send), (0..2usize).prop_map(Op::Recv)];
    prop_oneof![
        4 => op().prop_map(Event::Start),
        4 => (op(), op()).prop_map(|(one, other)| Event::Select(one, other)),
        1 => (0..2usize).prop_map(Event::Stream),
        2 => op().prop_map(Event::Try),
        3 => any::<Index>().prop_map(Event::Poll),
        3 => any::<Index>().prop_map(Event::Cancel),
        2 => Just(Event::Settle),
    ]
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    prop::collection::vec(event(), 0..60)
}

/// One channel, and what the model says of it. A message is the number of the event that sent it.
struct Checked {
    sender: Sender<usize>,
    receiver: Receiver<usize>,
    capacity: usize,
    /// Reported as sent, and not yet received.
    queue: RefCell<VecDeque<usize>>,
}

impl Checked {
    fn new(capacity: usize) -> Self {
        let (sender, receiver) = channel::bounded(capacity);
        Self { sender, receiver, capacity, queue: RefCell::default() }
    }

    fn sent(&self, message: usize) {
        self.queue.borrow_mut().push_back(message);
        assert!(self.capacity == 0 || self.queue.borrow().len() <= self.capacity);
    }

    fn received(&self, message: usize) {
        let mut queue = self.queue.borrow_mut();
        // A rendezvous message is for one receiver, and receivers may run in any order.
        let next =
            if self.capacity > 0 { Some(0) } else { queue.iter().position(|&it| it == message) };
        assert_eq!(next.and_then(|next| queue.remove(next)), Some(message));
    }

    async fn send(&self, message: usize) {
        self.sender.send_async(message).await.unwrap();
        self.sent(message);
    }

    fn messages(&self) -> usize {
        self.queue.borrow().len()
    }

    fn has_room(&self) -> bool {
        self.queue.borrow().len() < self.capacity
    }
}

struct Waiter<'a> {
    id: usize,
    ops: Vec<Op>,
    polls: usize,
    future: Stepped<'a, ()>,
}

async fn select(lanes: &[Checked; 2], id: usize, ops: (Op, Op)) {
    match ops {
        (Op::Send(a), Op::Send(b)) => select_async! {
            send(lanes[a].sender, id) -> _ => lanes[a].sent(id),
            send(lanes[b].sender, id) -> _ => lanes[b].sent(id),
        },
        (Op::Recv(a), Op::Recv(b)) => select_async! {
            recv(lanes[a].receiver) -> it => lanes[a].received(it.unwrap()),
            recv(lanes[b].receiver) -> it => lanes[b].received(it.unwrap()),
        },
        (Op::Send(a), Op::Recv(b)) | (Op::Recv(b), Op::Send(a)) => select_async! {
            send(lanes[a].sender, id) -> _ => lanes[a].sent(id),
            recv(lanes[b].receiver) -> it => lanes[b].received(it.unwrap()),
        },
    }
}

fn attempt(lanes: &[Checked; 2], id: usize, op: Op, waiting: &[Waiter<'_>]) {
    // A message or a slot may be kept for a waiter that has been overtaken often.
    let owed = waiting.iter().filter(|it| it.polls > 4).flat_map(|it| &it.ops);
    let owed = owed.filter(|&&other| other == op).count();
    match op {
        Op::Send(at) => {
            let lane = &lanes[at];
            let sent = lane.sender.try_send(id).is_ok();
            if lane.capacity > 0 {
                let room = lane.capacity - lane.queue.borrow().len();
                assert!(if sent { room > 0 } else { room <= owed });
            } else {
                assert!(!sent || waiting.iter().any(|it| it.ops.contains(&Op::Recv(at))));
            }
            sent.then(|| lane.sent(id));
        }
        Op::Recv(at) => match lanes[at].receiver.try_recv() {
            Ok(message) => lanes[at].received(message),
            Err(_) if lanes[at].capacity > 0 => assert!(lanes[at].messages() <= owed),
            Err(_) => {
                let receivers = waiting.iter().filter(|it| it.ops.contains(&op));
                assert!(lanes[at].messages() <= receivers.count());
            }
        },
    }
}

fn poll(waiting: &mut Vec<Waiter<'_>>, index: usize) {
    waiting[index].polls += 1;
    if waiting[index].future.poll().is_some() {
        waiting.remove(index);
    }
}

/// Runs until nobody is woken. By then nobody who could go on may still be waiting.
fn settle(lanes: &[Checked; 2], waiting: &mut Vec<Waiter<'_>>) {
    let mut polls = 0;
    while let Some(index) = waiting.iter().position(|it| it.future.is_woken()) {
        poll(waiting, index);
        polls += 1;
        assert!(polls < 1000, "the waiters wake one another for ever");
    }
    for waiter in waiting.iter() {
        for &op in &waiter.ops {
            match op {
                Op::Recv(at) => assert_eq!(lanes[at].messages(), 0),
                Op::Send(at) => {
                    let faces = |it: &Waiter| it.id != waiter.id && it.ops.contains(&Op::Recv(at));
                    assert!(!lanes[at].has_room() && !waiting.iter().any(faces));
                }
            }
        }
    }
}

fn play(capacities: [usize; 2], events: Vec<Event>) {
    let lanes = &capacities.map(Checked::new);
    let mut waiting = Vec::new();
    for (id, event) in events.into_iter().enumerate() {
        let mut start = |ops, future| {
            waiting.push(Waiter { id, ops, polls: 0, future });
            let newest = waiting.len() - 1;
            poll(&mut waiting, newest);
        };
        match event {
            Event::Start(op @ Op::Send(at)) => start(vec![op], Stepped::new(lanes[at].send(id))),
            Event::Start(op @ Op::Recv(at)) => {
                let message = lanes[at].receiver.recv_async();
                let receive = async move { lanes[at].received(message.await.unwrap()) };
                start(vec![op], Stepped::new(receive));
            }
            Event::Stream(at) => {
                let mut stream = lanes[at].receiver.clone();
                let receive = async move { lanes[at].received(stream.next().await.unwrap()) };
                start(vec![Op::Recv(at)], Stepped::new(receive));
            }
            Event::Select(a, b) => start(vec![a, b], Stepped::new(select(lanes, id, (a, b)))),
            Event::Try(op) => attempt(lanes, id, op, &waiting),
            Event::Poll(_) | Event::Cancel(_) if waiting.is_empty() => {}
            Event::Poll(index) => {
                let index = index.index(waiting.len());
                poll(&mut waiting, index);
            }
            Event::Cancel(index) => drop(waiting.remove(index.index(waiting.len()))),
            Event::Settle => settle(lanes, &mut waiting),
        }
    }
    settle(lanes, &mut waiting);
    drop(waiting);
    for lane in lanes {
        lane.receiver.try_iter().for_each(|message| lane.received(message));
        assert_eq!(lane.messages(), 0);
    }
}

#[test]
fn buffered_channels_are_queues() {
    check(([1..3usize, 1..3], events()), |(sizes, events)| play(sizes, events));
}

#[test]
fn waiters_that_are_overtaken_again_and_again_leave_it_a_queue() {
    let overtaking = |first, second| vec![Event::Settle, Event::Try(first), Event::Try(second)];
    let rounds = prop_oneof![
        3 => Just(overtaking(Op::Send(0), Op::Recv(0))),
        3 => Just(overtaking(Op::Recv(1), Op::Send(1))),
        2 => event().prop_map(|event| vec![event]),
    ];
    let start = [Event::Try(Op::Send(1)), Event::Start(Op::Send(1)), Event::Start(Op::Recv(0))];
    check(prop::collection::vec(rounds, 0..30), |rounds| {
        play([2, 1], [start.to_vec(), rounds.concat()].concat());
    });
}

#[test]
fn rendezvous_channels_pair_every_sender_that_has_a_receiver() {
    check(events(), |events| play([0, 0], events));
}

#[test]
fn receivers_meet_their_senders_among_many_that_will_not_wait() {
    let overtaking = |send| vec![Event::Settle, send, Event::Try(Op::Recv(0))];
    let rounds = prop_oneof![
        2 => Just(overtaking(Event::Start(Op::Send(0)))),
        2 => Just(overtaking(Event::Try(Op::Send(0)))),
        1 => Just(overtaking(Event::Select(Op::Send(0), Op::Recv(1)))),
        1 => Just(vec![Event::Select(Op::Recv(0), Op::Recv(1))]),
        4 => event().prop_map(|event| vec![event]),
    ];
    check(prop::collection::vec(rounds, 0..50), |rounds| {
        play([0, 0], [vec![Event::Start(Op::Recv(0))], rounds.concat()].concat());
    });
}

#[test]
fn selects_may_mix_the_two() {
    check(events(), |events| play([0, 1], events));
}
