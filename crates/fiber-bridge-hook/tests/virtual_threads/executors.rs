//! tokio, rayon and smol, with virtual threads for their own.

use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge_hook::virtual_threads::enable;
use integration_tests::passes_in_child;
use integration_tests::probe::crowd;
use rayon::prelude::*;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Barrier;
use tokio::task;

use crate::{are_virtual, assert_few_kernel_threads, enabled};

tokio::task_local!(static NUMBER: usize);

async fn threads_are_fibers() -> [bool; 2] {
    let on_worker = tokio::spawn(async { fiber::is_fiber() }).await.unwrap();
    [on_worker, task::spawn_blocking(fiber::is_fiber).await.unwrap()]
}

#[test]
fn the_attribute_goes_on_either_side_of_tokios() {
    #[tokio::main]
    #[fiber_bridge_hook::virtual_threads]
    async fn after() -> [bool; 2] {
        threads_are_fibers().await
    }

    /// Other attributes do no harm.
    #[fiber_bridge_hook::virtual_threads]
    #[inline]
    #[tokio::main(worker_threads = 3)]
    async fn before() -> Result<[bool; 2], Box<dyn std::error::Error>> {
        Ok(tokio::spawn(threads_are_fibers()).await?)
    }

    #[fiber_bridge_hook::virtual_threads]
    fn plain<T>(found: &mut bool, value: T) -> (&mut bool, T) {
        *found = std::thread::spawn(fiber::is_fiber).join().unwrap();
        (found, value)
    }

    assert_eq!([after(), before().unwrap()], [[are_virtual(); 2]; 2]);
    assert_eq!(*plain(&mut false, ()).0, are_virtual());
}

#[test]
fn thousands_of_tokio_tasks_block_at_once_in_every_way() {
    passes_in_child(|| {
        let count = crowd(3000);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(2).max_blocking_threads(2 * count).enable_all();
        let barrier = Arc::new(Barrier::new(count));
        let request = |number: usize| {
            let barrier = barrier.clone();
            NUMBER.scope(number, async move {
                let meet = async move {
                    if barrier.wait().await.is_leader() {
                        assert_few_kernel_threads();
                    }
                    tokio::time::sleep(Duration::from_millis(1)).await;
                };
                match number % 3 {
                    0 => fiber::block_on(meet),
                    1 => task::block_in_place(|| Handle::current().block_on(meet)),
                    _ => task::spawn_blocking(|| fiber::block_on(meet)).await.unwrap(),
                }
                NUMBER.get()
            })
        };
        enable(|| {
            let tokio = builder.build().unwrap();
            let tasks: Vec<_> = (0..count).map(|number| tokio.spawn(request(number))).collect();
            assert!(tasks.into_iter().map(|task| tokio.block_on(task).unwrap()).eq(0..count));
        });
    });
}

#[test]
fn a_blocking_call_is_free_of_tokios_budget() {
    enabled(|| {
        let tokio = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        (0..1000).for_each(|number| sender.send(number).unwrap());
        drop(sender);
        let drain = async move { std::iter::from_fn(|| fiber::block_on(receiver.recv())).count() };
        assert_eq!(tokio.block_on(tokio.spawn(drain)).unwrap(), 1000);
    });
}

#[test]
fn tokios_limit_is_still_named() {
    enabled(|| {
        let tokio =
            Builder::new_multi_thread().worker_threads(1).max_blocking_threads(2).build().unwrap();
        let (stop, stopped) = fiber_bridge::channel::unbounded::<()>();
        let wait = |_| {
            let stopped = stopped.clone();
            tokio.spawn(async move { stopped.recv().is_ok() })
        };
        let (first, ..) = tokio.block_on(futures::future::select_all((0..3).map(wait)));
        let message = integration_tests::probe::message(first.unwrap_err().into_panic());
        assert!(message.contains("max_blocking_threads"), "{message}");
        drop(stop);
    });
}

#[test]
fn rayon_computes_on_them() {
    enabled(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(50).build().unwrap();
        assert_eq!(pool.broadcast(|_| fiber::is_fiber()), [are_virtual(); 50]);
        assert_eq!(pool.install(|| (0..100_000_u64).into_par_iter().sum::<u64>()), 4_999_950_000);
    });
}

/// Its system calls pass no hook, so each wait is left to a hand-over.
#[test]
fn smol_talks_to_itself_on_one_worker() {
    passes_in_child(|| {
        let runtime = integration_tests::probe::runtime(1);
        let (mut near, mut far) = smol::net::unix::UnixStream::pair().unwrap();
        let echo = async move { smol::io::copy(far.clone(), &mut far).await.unwrap() };
        let ask = async move {
            for byte in 0..50 {
                let mut answer = [0];
                near.write_all(&[byte]).await.unwrap();
                near.read_exact(&mut answer).await.unwrap();
                assert_eq!(answer, [byte]);
            }
        };
        runtime.handle().enter(|| {
            let echo = enable(|| std::thread::spawn(|| smol::block_on(echo)));
            enable(|| std::thread::spawn(|| smol::block_on(ask))).join().unwrap();
            assert_eq!(echo.join().unwrap(), 50);
        });
    });
}
