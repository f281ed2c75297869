//! The ends of every system's channels, behind common traits.

use std::sync::{Arc, mpsc};

use crate::system::Value;

pub trait Put: Value {
    fn put(&mut self, value: u64);
}

pub trait Take: Value {
    fn take(&mut self) -> u64;
}

pub trait PutAsync: Value {
    fn put(&mut self, value: u64) -> impl Future<Output = ()> + Send;
}

pub trait TakeAsync: Value {
    fn take(&mut self) -> impl Future<Output = u64> + Send;
}

macro_rules! blocking_ends {
    ($($sender:ty, $receiver:ty;)*) => {$(
        impl Put for $sender {
            fn put(&mut self, value: u64) {
                self.send(value).unwrap();
            }
        }

        impl Take for $receiver {
            fn take(&mut self) -> u64 {
                self.recv().unwrap()
            }
        }
    )*};
}

blocking_ends! {
    fiber_bridge::channel::Sender<u64>, fiber_bridge::channel::Receiver<u64>;
    may::sync::mpmc::Sender<u64>, may::sync::mpmc::Receiver<u64>;
    mpsc::SyncSender<u64>, mpsc::Receiver<u64>;
    crossbeam_channel::Sender<u64>, crossbeam_channel::Receiver<u64>;
}

macro_rules! async_ends {
    ($($sender:ty => $send:ident, $receiver:ty => $recv:ident;)*) => {$(
        impl PutAsync for $sender {
            async fn put(&mut self, value: u64) {
                self.$send(value).await.unwrap();
            }
        }

        impl TakeAsync for $receiver {
            async fn take(&mut self) -> u64 {
                self.$recv().await.unwrap()
            }
        }
    )*};
}

async_ends! {
    fiber_bridge::channel::Sender<u64> => send_async, fiber_bridge::channel::Receiver<u64> => recv_async;
    tokio::sync::mpsc::Sender<u64> => send, tokio::sync::mpsc::Receiver<u64> => recv;
    async_channel::Sender<u64> => send, async_channel::Receiver<u64> => recv;
}

// The channels of std and tokio have one receiver, which their users share behind a lock.

impl<R: Take> Take for Arc<std::sync::Mutex<R>> {
    fn take(&mut self) -> u64 {
        self.lock().unwrap().take()
    }
}

impl<R: TakeAsync> TakeAsync for Arc<tokio::sync::Mutex<R>> {
    async fn take(&mut self) -> u64 {
        self.lock().await.take().await
    }
}
