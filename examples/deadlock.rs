//! A program that deadlocks on purpose, for `docs/debugging.md` to find out why.
//!
//! It prints the stall report and a dump, and exits when its standard input ends or has a line.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use fiber_bridge::{BlockingGet, Promise, Runtime, fiber, promise};

static CACHE: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// The fault: it holds the lock while it waits for the reader, which needs that lock first.
#[inline(never)]
fn refresh_cache(last_read: promise::Future<Option<u32>>) {
    let mut cache = CACHE.lock().unwrap();
    cache.extend(last_read.blocking_get().unwrap());
}

#[inline(never)]
fn read_cache() -> Option<u32> {
    CACHE.lock().ok()?.last().copied()
}

#[inline(never)]
fn idle_session() {
    fiber::park();
    println!("a session has been woken");
}

fn main() -> io::Result<()> {
    let (report, reports) = mpsc::channel();
    let on_stall = move |stall: &_| _ = report.send(format!("{stall}"));
    let runtime = Runtime::builder().workers(2).on_stall(on_stall).build()?;

    let start = runtime.spawn_fiber(|| {
        for _ in 0..20 {
            fiber::spawn(idle_session);
        }
        let on_worker_0 = |name| fiber::Builder::new().name(name).worker(0);
        let (read, last_read) = Promise::pair();
        on_worker_0("refresher").spawn(|| refresh_cache(last_read))?;
        on_worker_0("reader").spawn(|| {
            while CACHE.try_lock().is_ok() {
                fiber::yield_now();
            }
            read.set_value(read_cache());
        })
    });
    start.join()??;

    println!("{}\n", reports.recv().map_err(io::Error::other)?);
    println!("{}\n", runtime.handle().dump());
    println!("Process {} is waiting for a debugger. Press Enter to end it.", std::process::id());
    io::stdin().read_line(&mut String::new())?;
    println!("{}", runtime.shutdown(Duration::from_secs(1)));
    Ok(())
}
