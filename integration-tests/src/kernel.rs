//! Makes the kernel older or meaner for this process alone. Each change is for good, so it belongs
//! in a child.

use std::{fs, io, ptr};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_int, c_long, sock_filter};

use crate::process;

const MADV_GUARD_INSTALL: c_int = 102;

/// Whether stacks can be guarded without a mapping each, as from Linux 6.13 on.
pub fn has_guard_regions() -> bool {
    // SAFETY: the range is empty, so this only asks whether the advice is known.
    let is_accepted = |advice| unsafe { libc::madvise(ptr::null_mut(), 0, advice) == 0 };
    // An emulator accepts any.
    is_accepted(MADV_GUARD_INSTALL) && !is_accepted(c_int::MAX)
}

/// Makes `madvise` answer as it did before Linux 6.13.
pub fn refuse_guard_regions() {
    refuse(libc::SYS_madvise, Some(MADV_GUARD_INSTALL), libc::EINVAL);
    assert!(!has_guard_regions());
}

/// Makes `madvise` accept the advice to install a guard and do nothing, as an emulator does.
pub fn ignore_guard_regions() {
    refuse(libc::SYS_madvise, Some(MADV_GUARD_INSTALL), 0);
}

/// Makes new threads fail as they do at `RLIMIT_NPROC`, which does not bind root.
pub fn refuse_threads() {
    refuse(libc::SYS_clone3, None, libc::EAGAIN);
    refuse(libc::SYS_clone, None, libc::EAGAIN);
}

/// Makes reads and writes with `RWF_NOWAIT` fail, as they do on NFS and FUSE.
pub fn refuse_nowait() {
    refuse(libc::SYS_preadv2, None, libc::EOPNOTSUPP);
    refuse(libc::SYS_pwritev2, None, libc::EOPNOTSUPP);
}

/// Fails a system call on every thread: always, or if it has this third argument.
fn refuse(call: c_long, third: Option<c_int>, errno: c_int) {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, 0, offset as u32);
    let unless_equal_skip = |value, steps| step(BPF_JMP | BPF_JEQ | BPF_K, steps, value);
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let mut steps = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        unless_equal_skip(call as u32, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args) + 2 * 8 + low_half),
        unless_equal_skip(third.unwrap_or(0) as u32, third.is_some().into()),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: `program` describes `steps`, which the kernel copies.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
            && libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) == 0
    };
    assert!(installed, "cannot install a seccomp filter: {}", io::Error::last_os_error());
}

pub fn max_map_count() -> usize {
    fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap()
}

/// Uses up mappings until about `left` remain of `vm.max_map_count`.
pub fn leave_mappings(left: usize) {
    let count = max_map_count() - process::mappings() - left;
    assert!(count < 1 << 21, "vm.max_map_count is too high to be reached in a test");
    // SAFETY: the pages are new, and are never touched.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let start = libc::mmap(ptr::null_mut(), count * page, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        for index in (0..count).step_by(2) {
            assert_eq!(libc::mprotect(start.add(index * page), page, libc::PROT_READ), 0);
        }
    }
}
