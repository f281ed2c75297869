//! The samples that need libc's calls hooked. They have a program of their own, because linking
//! the hooks would put them in the way of every other system.

mod passthrough;
mod systems;

use std::env;

use anyhow::{Result, bail};
use fiber_bridge_bench::row::Measure;
use fiber_bridge_bench::runner::print_sample;
use fiber_bridge_bench::setup::Setup;
use fiber_bridge_bench::workload::find;
use fiber_bridge_bench::workload::unmodified::{bridge, channel, http, parked, redis};

use crate::systems::{Hooked, VirtualThreads};

fn main() -> Result<()> {
    fiber_bridge_hook::check()?;
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [row, workers, size] = &arguments[..] else { bail!("usage: hooked ROW WORKERS SIZE") };
    let measure: Measure = match row.as_str() {
        "std-channel" => channel::measure::<Hooked>,
        "legacy" => redis::own_connections::<Hooked>,
        "r2d2" => redis::pooled::<Hooked>,
        "passthrough" => passthrough::measure,
        "virtual-bridge" => bridge::measure::<VirtualThreads>,
        "virtual-http" => http::thread_each::<VirtualThreads>,
        "virtual-tokio" => http::tokio::<VirtualThreads>,
        "virtual-parked" => parked::measure::<VirtualThreads>,
        _ => bail!("the row `{row}` needs no hooks"),
    };
    let system = find(row)?.entries[0].system;
    let (workers, size) = (workers.parse()?, size.parse()?);
    print_sample(measure, Setup { system, workers, size, stack_size: None })
}
