//! What a job does, and the books in which all of it is entered.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::time::Duration;
use std::{panic, thread};

use fastrand::Rng;
use fiber_bridge::channel::{self, Receiver, Sender};
use fiber_bridge::net::{TcpListener, TcpStream, UnixStream};
use fiber_bridge::{BlockingGet, Promise, fiber, fiber_local, task, time};
use integration_tests::probe::{Count, Token, on_drop, wait_forever};

use crate::round::Totals;

fiber_local!(static KEPT: RefCell<Vec<Value>> = RefCell::default());

/// The payload of a panic that a job was meant to have.
#[derive(Debug, PartialEq)]
pub struct Planned(pub u64);

#[derive(Debug)]
pub struct Value {
    pub number: u64,
    _dropped: Token,
}

/// Two counts that must be equal when the runtime has ended.
#[derive(Clone, Default)]
struct Account {
    opened: Count,
    closed: Count,
}

#[derive(Clone)]
pub struct Books {
    values: Account,
    messages: Account,
    flushes: Account,
    /// Failed checks. A job's own assertion would be lost if the job were detached.
    faults: Count,
    channel: (Sender<Value>, Receiver<Value>),
}

impl Books {
    pub fn new() -> Books {
        let (values, messages, flushes, faults) = Default::default();
        Books { values, messages, flushes, faults, channel: channel::bounded(2) }
    }

    fn value(&self, number: u64) -> Value {
        self.values.opened.bump();
        Value { number, _dropped: self.values.closed.token() }
    }

    #[track_caller]
    fn check(&self, holds: bool) {
        if !holds {
            eprintln!("a check failed at {}", panic::Location::caller());
            self.faults.bump();
        }
    }

    pub fn close(self, totals: &mut Totals) {
        self.channel.1.try_iter().for_each(|_| self.messages.closed.bump());
        for (name, account, total) in [
            ("values", self.values, &mut totals.values),
            ("messages", self.messages, &mut totals.messages),
            ("flushes", self.flushes, &mut totals.flushes),
        ] {
            assert_eq!(account.opened.get(), account.closed.get(), "{name}");
            *total += account.opened.get();
        }
        assert_eq!(self.faults.get(), 0);
    }
}

pub struct Chores {
    random: Rng,
    books: Books,
    result: Value,
}

impl Chores {
    pub fn new(number: u64, books: &Books) -> Chores {
        Chores { random: Rng::with_seed(number), books: books.clone(), result: books.value(number) }
    }

    pub fn run(mut self) -> io::Result<Value> {
        let _flusher = self.random.bool().then(|| self.flusher());
        for _ in 0..self.random.u8(1..8) {
            self.one()?;
        }
        Ok(self.result)
    }

    pub async fn run_async(mut self) -> io::Result<Value> {
        let _flusher = self.random.bool().then(|| self.flusher());
        for _ in 0..self.random.u8(1..8) {
            match self.random.u8(..4) {
                0 => time::sleep(self.moment()).await,
                1 => task::yield_now().await,
                2 => drop(time::timeout(self.moment(), self.receive()).await),
                _ => self.one()?,
            }
        }
        Ok(self.result)
    }

    fn moment(&mut self) -> Duration {
        Duration::from_micros(self.random.u64(..2000))
    }

    /// A destructor that waits, however its job ends.
    fn flusher(&mut self) -> impl Drop + Send + use<> {
        let (books, limit) = (self.books.clone(), self.moment());
        books.flushes.opened.bump();
        on_drop(move || {
            books.check(fiber::shield(|| fiber::timeout(limit, wait_forever)).is_err());
            books.flushes.closed.bump();
        })
    }

    async fn receive(&self) {
        let _message = self.books.channel.1.recv_async().await;
        self.books.messages.closed.bump();
    }

    fn one(&mut self) -> io::Result<()> {
        let (number, moment, home) = (self.random.u64(..), self.moment(), thread::current().id());
        let (value, books) = (self.books.value(number), &self.books);
        match self.random.u8(..40) {
            0 => panic::resume_unwind(Box::new(Planned(self.result.number))),
            1 => {
                let listener = TcpListener::bind("127.0.0.1:0")?;
                let near = TcpStream::connect(listener.local_addr()?)?;
                self.transfer(near, listener.accept()?.0)?;
            }
            2..6 => UnixStream::pair().and_then(|(near, far)| self.transfer(near, far))?,
            6..9 => fiber::yield_now(),
            9..12 => {
                let start = time::now();
                fiber::sleep(moment);
                books.check(start.elapsed() >= moment);
            }
            12..15 => KEPT.with_borrow_mut(|kept| kept.push(value)),
            15..18 => books.check(fiber::unblock(|| value.number) == number),
            18..22 => books.check(fiber::spawn(|| value).join()?.number == number),
            22..26 => {
                let (promise, mut future) = Promise::pair();
                task::spawn(async move {
                    time::sleep(moment).await;
                    promise.set_value(value);
                });
                let got = future.blocking_try_get(moment).unwrap_or_else(|| future.blocking_get());
                books.check(got?.number == number);
            }
            26..29 => {
                let child = fiber::spawn(move || {
                    wait_forever();
                    value
                });
                books.check(
                    child.cancel_on_drop().blocking_try_get(moment).is_none_or(|end| end.is_err()),
                );
            }
            29..34 => {
                if books.channel.0.send_timeout(value, moment).is_ok() {
                    books.messages.opened.bump();
                }
            }
            _ => drop(fiber::timeout(moment, || self.receive().blocking_get())),
        }
        self.books.check(thread::current().id() == home && !thread::panicking());
        Ok(())
    }

    /// Another fiber writes more than the socket may hold, and this job reads it.
    fn transfer(
        &mut self,
        mut near: impl Read,
        mut far: impl Write + Send + 'static,
    ) -> io::Result<()> {
        let mut sent = vec![0; 1 << self.random.u8(..19)];
        self.random.fill(&mut sent);
        let (copy, mut received) = (sent.clone(), vec![0; sent.len()]);
        let writer = fiber::spawn(move || far.write_all(&copy)).cancel_on_drop();
        near.read_exact(&mut received)?;
        self.books.check(received == sent);
        writer.join()?
    }
}
