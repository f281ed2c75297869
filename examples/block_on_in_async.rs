//! Async code calls a synchronous function, which waits for async code. One thread runs it all.

use std::io;
use std::time::{Duration, Instant};

use fiber_bridge::{Runtime, fiber, time};

async fn fetch_price(item: u64) -> u64 {
    time::sleep(Duration::from_millis(100)).await;
    item * 2
}

/// Its signature is not ours to change: think of a trait's method, or a library's callback.
fn price(item: u64) -> u64 {
    // This suspends the task that called it. The worker goes on with the others.
    fiber::block_on(fetch_price(item))
}

fn main() -> io::Result<()> {
    let runtime = Runtime::builder().workers(1).build()?;
    let start = Instant::now();
    let tasks: Vec<_> = (1..=2000).map(|item| runtime.spawn(async move { price(item) })).collect();
    let total = tasks.into_iter().map(|task| task.join()).sum::<Result<u64, _>>()?;
    println!("total {total}, from 2000 waits of 100 ms on one worker in {:.0?}", start.elapsed());
    Ok(())
}
