//! The samples that need libc's calls hooked. They have a program of their own, because linking
//! the hooks would put them in the way of every other system.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::time::Instant;
use std::{env, mem};

use anyhow::{Result, bail, ensure};
use fiber_bridge_bench::runner::print_sample;
use fiber_bridge_bench::system::{Fibers, System};
use fiber_bridge_bench::workload::{Measure, Sample, Setup, legacy};

fn main() -> Result<()> {
    fiber_bridge_hook::check()?;
    let arguments: Vec<_> = env::args().skip(1).collect();
    let (measure, workers, size): (Measure, _, _) = match &arguments[..] {
        [row, workers, size] if row == "legacy" => (hooked_legacy, workers, size),
        [row, workers, size] if row == "passthrough" => (passthrough, workers, size),
        _ => bail!("usage: hooked legacy|passthrough WORKERS SIZE"),
    };
    print_sample(
        measure,
        Setup {
            system: System::Hooked,
            workers: workers.parse()?,
            size: size.parse()?,
            stack_size: None,
        },
    )
}

fn hooked_legacy(setup: Setup) -> Result<Sample> {
    legacy::measure::<Fibers>(setup, |session| fiber_bridge_hook::enable(session))
}

type Read = unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize;

/// The difference is smaller than that between two processes, so batches of hooked and unhooked
/// calls take turns in this one.
fn passthrough(setup: Setup) -> Result<Sample> {
    // SAFETY: the name ends with a NUL.
    let next = unsafe { libc::dlsym(libc::RTLD_NEXT, c"read".as_ptr()) };
    ensure!(!next.is_null(), "libc has no `read`");
    // SAFETY: it is libc's `read`, which has this signature.
    let unhooked = unsafe { mem::transmute::<*mut c_void, Read>(next) };

    let zeros = File::open("/dev/zero")?;
    let pair = |_| Ok((time_batch(libc::read, &zeros)?, time_batch(unhooked, &zeros)?));
    let pairs = (0..setup.size).map(pair).collect::<Result<Vec<_>>>()?;
    let median = |figure: fn(&(f64, f64)) -> f64| {
        let mut figures: Vec<_> = pairs.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Ok(Sample::of([("added", median(|pair| pair.0 - pair.1)), ("unhooked", median(|pair| pair.1))]))
}

/// Returns the nanoseconds that a read of one byte takes.
fn time_batch(read: Read, zeros: &File) -> Result<f64> {
    const CALLS: isize = 500;
    let (read, mut byte, start) = (black_box(read), 1_u8, Instant::now());
    // SAFETY: the descriptor is open, and the buffer has room for one byte.
    let call = |_| unsafe { read(zeros.as_raw_fd(), (&raw mut byte).cast(), 1) };
    let bytes: isize = (0..CALLS).map(call).sum();
    let time = start.elapsed();
    ensure!(bytes == CALLS && byte == 0, "a read failed");
    Ok(time.as_nanos() as f64 / CALLS as f64)
}
