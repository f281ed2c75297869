//! What a process uses: cores, CPU time and memory.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

/// What Linux gives each thread on x86-64 and AArch64. No figure of the process includes it.
const KERNEL_STACK: u64 = 16 * 1024;

/// The CPU time of all threads of this process, in user space and in the kernel.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

/// The same of any process, to the kernel's tick. Its children do not count.
pub fn cpu_time_of(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("a process has a name")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks = user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(Duration::from_secs(ticks.into()) / u32::try_from(clock_ticks_per_second())?)
}

/// Resident memory, page tables and kernel stacks, in bytes.
pub fn memory() -> f64 {
    let [resident, tables, threads] = status(["VmRSS", "VmPTE", "Threads"]);
    ((resident + tables) * 1024 + threads * KERNEL_STACK) as f64
}

/// How many kernel threads this process has.
pub fn threads() -> u64 {
    status(["Threads"])[0]
}

fn status<const N: usize>(names: [&str; N]) -> [u64; N] {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    names.map(|name| {
        let value = field(&status, name).and_then(|value| value.split(' ').next()?.parse().ok());
        value.unwrap_or_else(|| panic!("/proc/self/status has no {name}"))
    })
}

/// The value of a `name: value` line, as the files of `/proc` have them.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// The cores that this thread may run on.
pub fn cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("a thread can read its own affinity");
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

/// Keeps this thread on `cores`, and the threads and processes that it starts from now on.
pub fn confine_to(cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).expect("these cores were allowed before");
}
