//! A thread pool answers with promises. A fiber, an async task and a thread each wait in their way.

use std::error::Error;

use fiber_bridge::{BlockingGet, Promise, fiber, promise, task};

/// Counts the primes below `limit` on rayon's threads, so that no worker is held up.
fn count_primes(limit: u64) -> promise::Future<usize> {
    let (promise, future) = Promise::pair();
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    rayon::spawn(move || promise.set_value((2..limit).filter(is_prime).count()));
    future
}

fn main() -> Result<(), Box<dyn Error>> {
    let fiber = fiber::spawn(|| count_primes(1_000).blocking_get());
    let task = task::spawn(async { count_primes(10_000).await });
    println!("a thread got {}", count_primes(100_000).blocking_get()?);
    println!("a fiber got {}", fiber.join()??);
    println!("a task got {}", task.join()??);

    // A promise that is dropped wakes its reader too.
    let (promise, future) = Promise::<usize>::pair();
    rayon::spawn(move || drop(promise));
    println!("and then: {:?}", future.blocking_get());
    Ok(())
}
