//! The rows of the table. Each has a file, with every system's version of it side by side.

mod bridge;
mod burst;
mod channel;
mod crowd;
mod fanout;
mod file;
mod floor;
mod held;
mod http;
mod idle;
mod mpmc;
mod mutex;
mod parked;
mod pingpong;
mod pool;
mod promise;
mod punctual;
mod share;
mod skynet;
mod spawn;
mod timers;
pub mod unmodified;
mod work;
mod yielding;

use anyhow::{Context, Result};

use crate::row::Workload;

pub const ALL: &[&Workload] = &[
    &fanout::WORKLOAD,
    &pool::WORKLOAD,
    &pool::PIPELINE,
    &share::WORKLOAD,
    &punctual::WORKLOAD,
    &held::WORKLOAD,
    &yielding::WORKLOAD,
    &spawn::WORKLOAD,
    &skynet::WORKLOAD,
    &pingpong::WORKLOAD,
    &promise::WORKLOAD,
    &promise::SLOW,
    &bridge::WORKLOAD,
    &http::WORKLOAD,
    &http::TWO_WORKERS,
    &file::WORKLOAD,
    &parked::WORKLOAD,
    &parked::MILLION,
    &timers::WORKLOAD,
    &mutex::WORKLOAD,
    &mpmc::WORKLOAD,
    &idle::WORKLOAD,
    &burst::WORKLOAD,
    &unmodified::channel::WORKLOAD,
    &unmodified::redis::OWN_CONNECTIONS,
    &unmodified::redis::POOLED,
    &unmodified::passthrough::WORKLOAD,
    &unmodified::bridge::WORKLOAD,
    &unmodified::http::THREAD_EACH,
    &unmodified::http::TOKIO,
    &unmodified::parked::WORKLOAD,
];

pub fn find(name: &str) -> Result<&'static Workload> {
    let names = || ALL.iter().map(|workload| workload.name).collect::<Vec<_>>().join(", ");
    let found = ALL.iter().find(|workload| workload.name == name);
    found.copied().with_context(|| format!("the rows are {}", names()))
}
