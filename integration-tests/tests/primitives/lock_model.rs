//! Random requests, releases and cancellations, against simple models of the locks.

use std::collections::VecDeque;

use fiber_bridge::sync::{RwLock, Semaphore};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::stepped::{Stepped, check};

#[derive(Clone, Debug)]
enum Event {
    Ask(usize),
    Try(usize),
    Poll(Index),
    Cancel(Index),
    Release(Index),
}

const PERMITS: usize = 3;

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        3 => (1..=PERMITS).prop_map(Event::Ask),
        1 => (1..=PERMITS).prop_map(Event::Try),
        4 => any::<Index>().prop_map(Event::Poll),
        1 => any::<Index>().prop_map(Event::Cancel),
        3 => any::<Index>().prop_map(Event::Release),
    ];
    prop::collection::vec(event, 0..80)
}

fn pick<T>(list: &mut Vec<T>, index: Index) -> Option<T> {
    (!list.is_empty()).then(|| list.remove(index.index(list.len())))
}

/// A counter and a queue.
struct Model {
    free: usize,
    queue: VecDeque<(usize, usize)>,
}

impl Model {
    fn serve(&mut self) {
        while let Some((_, count)) = self.queue.pop_front_if(|(_, count)| *count <= self.free) {
            self.free -= count;
        }
    }

    fn is_served(&self, id: usize) -> bool {
        self.queue.iter().all(|(waiter, _)| *waiter != id)
    }
}

#[test]
fn a_semaphore_is_a_counter_and_a_queue() {
    check(events(), |events| {
        let semaphore = Semaphore::new(PERMITS);
        let mut model = Model { free: PERMITS, queue: VecDeque::new() };
        let (mut waiting, mut held) = (Vec::new(), Vec::new());
        for (id, event) in events.into_iter().enumerate() {
            let mut to_poll = None;
            match event {
                Event::Ask(count) => {
                    model.queue.push_back((id, count));
                    to_poll = Some((id, count, Stepped::new(semaphore.acquire_many_async(count))));
                }
                Event::Poll(index) => to_poll = pick(&mut waiting, index),
                Event::Try(count) => {
                    let permit = semaphore.try_acquire_many(count);
                    assert_eq!(permit.is_some(), model.queue.is_empty() && count <= model.free);
                    model.free -= permit.as_ref().map_or(0, |_| count);
                    held.extend(permit.map(|permit| (count, permit)));
                }
                Event::Cancel(index) => match pick(&mut waiting, index) {
                    Some((id, count, _)) if model.is_served(id) => model.free += count,
                    Some((id, ..)) => model.queue.retain(|(waiter, _)| *waiter != id),
                    None => {}
                },
                Event::Release(index) => model.free += pick(&mut held, index).map_or(0, |it| it.0),
            }
            model.serve();
            if let Some((id, count, mut future)) = to_poll {
                let permit = future.poll();
                assert_eq!(permit.is_some(), model.is_served(id));
                match permit {
                    Some(permit) => held.push((count, permit)),
                    None => waiting.push((id, count, future)),
                }
            }
            assert_eq!(semaphore.available_permits(), model.free);
            for (id, _, future) in &waiting {
                assert_eq!(future.is_woken(), model.is_served(*id));
            }
        }
    });
}

/// Writers compete as those of a `Mutex` do, so this checks that lock as well.
#[test]
fn a_lock_excludes_and_never_sleeps_while_it_is_free() {
    check(events(), |events| {
        let lock = RwLock::new(());
        let (mut waiting, mut held) = (Vec::new(), Vec::new());
        for event in events {
            let mut to_poll = None;
            match event {
                Event::Ask(1) => {
                    to_poll = Some(Stepped::new(async { Ok(lock.read_async().await) }));
                }
                Event::Ask(_) => {
                    to_poll = Some(Stepped::new(async { Err(lock.write_async().await) }));
                }
                Event::Poll(index) => to_poll = pick(&mut waiting, index),
                Event::Try(1) => held.extend(lock.try_read().map(Ok)),
                Event::Try(_) => held.extend(lock.try_write().map(Err)),
                Event::Cancel(index) => drop(pick(&mut waiting, index)),
                Event::Release(index) => drop(pick(&mut held, index)),
            }
            if let Some(mut future) = to_poll {
                match future.poll() {
                    Some(guard) => held.push(guard),
                    None => waiting.push(future),
                }
            }
            assert!(held.len() <= 1 || held.iter().all(Result::is_ok));
            if held.is_empty() && !waiting.is_empty() {
                assert!(waiting.iter().any(Stepped::is_woken));
            }
        }
        drop((waiting, held));
        assert!(lock.try_read().is_some() && lock.try_write().is_some());
    });
}
