//! The `tokio` and `tracing` features, with real users of tokio:
//! `cargo test -p integration-tests --features ecosystem`.

mod axum_bridge;
mod axum_threads;
mod borrows;
mod context;
mod database;
mod libraries;
mod parked;
mod propagation;
mod spans;
mod streams;

use fiber_bridge::Runtime;

fn tokio(thread_name: &str) -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name(thread_name).enable_all().build().unwrap()
}

fn single_threaded_tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// On one worker, all jobs are neighbours.
fn one_worker() -> Runtime {
    Runtime::builder().workers(1).build().unwrap()
}
