//! What this process holds. The counts mean something only in a child of its own.

use std::fs;

pub fn threads() -> usize {
    status("Threads:")
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Resident memory plus page tables, in bytes.
pub fn memory() -> usize {
    (status("VmRSS:") + status("VmPTE:")) * 1024
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
