//! What this process holds. The counts mean something only in a child of its own.

use std::fs;

pub fn threads() -> usize {
    status("Threads:")
}

/// The threads of another process.
pub fn threads_of(pid: u32) -> usize {
    field(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), "Threads:")
}

/// It leaves out the kernel's own files, which a starting thread may have open for an instant.
pub fn descriptors() -> usize {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let targets = entries.flat_map(|entry| fs::read_link(entry.unwrap().path()));
    targets.filter(|target| !target.starts_with("/proc") && !target.starts_with("/sys")).count()
}

pub fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Resident memory plus page tables, in bytes.
pub fn memory() -> usize {
    (status("VmRSS:") + status("VmPTE:")) * 1024
}

/// The `/proc` file `name` of each thread whose name starts with `prefix`.
fn of_threads(prefix: &str, name: &str) -> Vec<String> {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten().map(|entry| entry.path());
    let is_meant = |path: &std::path::PathBuf| {
        fs::read_to_string(path.join("comm")).is_ok_and(|comm| comm.starts_with(prefix))
    };
    threads.filter(is_meant).flat_map(|path| fs::read_to_string(path.join(name))).collect()
}

/// How many threads whose name starts with `prefix` are asleep.
pub fn sleeping_threads(prefix: &str) -> usize {
    of_threads(prefix, "status").iter().filter(|status| status.contains("State:\tS")).count()
}

/// How often the threads whose name starts with `prefix` have left a core, for any reason.
pub fn context_switches(prefix: &str) -> usize {
    let switches = |status: &String| {
        field(status, "voluntary_ctxt_switches:") + field(status, "nonvoluntary_ctxt_switches:")
    };
    of_threads(prefix, "status").iter().map(switches).sum()
}

/// What the threads whose name starts with `prefix` have passed to `write`.
pub fn bytes_written(prefix: &str) -> usize {
    of_threads(prefix, "io").iter().map(|io| field(io, "wchar:")).sum()
}

/// Address space, in bytes.
pub fn address_space() -> usize {
    status("VmSize:") * 1024
}

/// Lowers a soft limit of this process.
pub fn set_limit(resource: impl Into<i64>, value: usize) {
    // Each C library has its own type for it.
    let resource = resource.into() as _;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for reading and writing.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        limit.rlim_cur = (value as libc::rlim_t).min(limit.rlim_max);
        assert_eq!(libc::setrlimit(resource, &limit), 0);
    }
}

fn status(name: &str) -> usize {
    field(&fs::read_to_string("/proc/self/status").unwrap(), name)
}

fn field(status: &str, name: &str) -> usize {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
