//! The locks whose owner the kernel or another process has to know: priority-inheritance, robust and
//! process-shared.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::{env, mem, process, ptr, thread};

use fiber_bridge::{Runtime, fiber};
use integration_tests::{in_child, with_deadline};
use libc::*;

use crate::harness::*;
use crate::pthread::*;

type Attribute = fn(*mut pthread_mutexattr_t) -> c_int;

const INHERITING: Attribute = |it| code!(pthread_mutexattr_setprotocol(it, PTHREAD_PRIO_INHERIT));
const ROBUST: Attribute = |it| code!(pthread_mutexattr_setrobust(it, PTHREAD_MUTEX_ROBUST));
const SHARED: Attribute = |it| code!(pthread_mutexattr_setpshared(it, PTHREAD_PROCESS_SHARED));
const RECURSIVE: Attribute = |it| code!(pthread_mutexattr_settype(it, PTHREAD_MUTEX_RECURSIVE));
const CHECKED: Attribute = |it| code!(pthread_mutexattr_settype(it, PTHREAD_MUTEX_ERRORCHECK));

const KINDS: [&[Attribute]; 4] =
    [&[INHERITING], &[ROBUST], &[SHARED], &[INHERITING, ROBUST, SHARED]];

fn mutex(kind: &[Attribute], and: Attribute) -> Mutex {
    Mutex::with(|it| kind.iter().fold(and(it), |errors, set| errors | set(it)))
}

#[test]
fn threads_and_fibers_contend_and_take_turns_through_a_condition() {
    for kind in KINDS {
        let seen = alike(move || {
            let (mutex, changed) = (mutex(kind, CHECKED), condition(CLOCK_MONOTONIC, 0));
            let next = AtomicUsize::new(0);
            mixed_crowd(8, move |index| {
                let take_turn = |round: usize| {
                    let mut errors = mutex.lock();
                    while next.load(Relaxed) != round * 8 + index {
                        errors |= code!(pthread_cond_wait(changed.get(), mutex.get()));
                    }
                    thread::yield_now();
                    next.fetch_add(1, Relaxed);
                    errors | code!(pthread_cond_broadcast(changed.get())) | mutex.unlock()
                };
                (0..10).map(take_turn).sum::<c_int>()
            })
        });
        assert_eq!(seen, [0; 8]);
    }
}

#[test]
fn each_kind_knows_its_owner_across_waits_with_the_hooks_on_or_off() {
    for kind in KINDS {
        let case = move || {
            let (recursive, checked) = (mutex(kind, RECURSIVE), mutex(kind, CHECKED));
            let first = [recursive.lock(), code!(pthread_mutex_trylock(checked.get()))];
            let refusals = mixed_crowd(2, move |_| {
                let timed = code!(pthread_mutex_timedlock(recursive.get(), &soon(CLOCK_REALTIME)));
                [timed, code!(pthread_mutex_trylock(checked.get())), checked.unlock()]
            });
            let again = [recursive.lock(), checked.lock()];
            let unlocks = [recursive, checked, recursive, recursive].map(Mutex::unlock);
            (first, refusals, again, unlocks)
        };
        let right = ([0; 2], vec![[ETIMEDOUT, EBUSY, EPERM]; 2], [0, EDEADLK], [0, 0, 0, EPERM]);
        assert_eq!(alike(case), right);
        assert_eq!(alike(move || fiber_bridge_hook::disable(case)), right);
    }
}

#[test]
fn a_robust_mutex_reports_a_pool_that_has_ended_with_it() {
    let seen = alike(|| {
        let mutex = mutex(&[ROBUST], CHECKED);
        let taken = match fiber::is_fiber() {
            true => Runtime::new().unwrap().spawn_fiber(move || mutex.lock()).join().unwrap(),
            false => thread::spawn(move || mutex.lock()).join().unwrap(),
        };
        [taken, mutex.lock(), code!(pthread_mutex_consistent(mutex.get())), mutex.unlock()]
    });
    assert_eq!(seen, [0, EOWNERDEAD, 0, 0]);
}

/// The locks of one fiber in another process.
#[repr(C)]
struct Locks {
    robust: pthread_mutex_t,
    recursive: pthread_mutex_t,
    rwlock: pthread_rwlock_t,
}

/// Enough for one of the other process's fibers to have the id of this one's.
const HOLDERS: usize = 64;

/// Maps the file that a test's process shares with its child.
fn shared_locks(parent: u32) -> (impl Fn(usize) -> *mut Locks + Copy + Send, String) {
    let (path, size) =
        (format!("{}/locks-{parent}", env!("CARGO_TARGET_TMPDIR")), size_of::<[Locks; HOLDERS]>());
    let file = File::options().read(true).append(true).create(true).open(&path).unwrap();
    file.set_len(size as u64).unwrap();
    let start =
        code!(mmap(ptr::null_mut(), size, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd(), 0));
    let start = start.expose_provenance();
    (move |index| ptr::with_exposed_provenance_mut::<Locks>(start).wrapping_add(index), path)
}

/// # Safety
///
/// The memory must be the caller's.
unsafe fn take_new(locks: *mut Locks) -> c_int {
    // SAFETY: passed on to the caller.
    unsafe {
        let take = |mutex, kind: Attribute| {
            let mut attributes = mem::zeroed();
            pthread_mutexattr_init(&mut attributes);
            SHARED(&mut attributes)
                | kind(&mut attributes)
                | pthread_mutex_init(mutex, &attributes)
                | pthread_mutex_lock(mutex)
        };
        let (rwlock, mut attributes) = (&raw mut (*locks).rwlock, mem::zeroed());
        pthread_rwlockattr_init(&mut attributes);
        pthread_rwlockattr_setpshared(&mut attributes, PTHREAD_PROCESS_SHARED);
        pthread_rwlock_init(rwlock, &attributes);
        take(&raw mut (*locks).robust, ROBUST)
            | take(&raw mut (*locks).recursive, RECURSIVE)
            | pthread_rwlock_wrlock(rwlock)
    }
}

#[test]
fn the_fibers_of_another_process_are_other_owners_and_die_with_it() {
    let child = in_child(|| {
        let (locks, _) = shared_locks(std::os::unix::process::parent_id());
        let all_hold = Arc::new(Barrier::new(HOLDERS + 1));
        for index in 0..HOLDERS {
            let all_hold = all_hold.clone();
            fiber::spawn(move || {
                assert_eq!(code!(take_new(locks(index))), 0);
                fiber_bridge_hook::enable(|| all_hold.wait());
                integration_tests::probe::wait_forever();
            });
        }
        with_deadline(move || all_hold.wait());
        code!(_exit(0));
    });
    assert!(child.status.success(), "{child:?}");

    let (locks, path) = shared_locks(process::id());
    fs::remove_file(path).unwrap();
    let long_ago = timespec { tv_sec: 0, tv_nsec: 0 };
    let try_all = move |locks: *mut Locks| {
        code!([
            pthread_mutex_trylock(&raw mut (*locks).robust),
            pthread_mutex_unlock(&raw mut (*locks).robust),
            pthread_mutex_trylock(&raw mut (*locks).recursive),
            pthread_rwlock_timedrdlock(&raw mut (*locks).rwlock, &long_ago),
        ])
    };
    let seen = with_deadline(move || {
        let all = move || (0..HOLDERS).map(locks).map(try_all).collect::<Vec<_>>();
        Runtime::new().unwrap().spawn_fiber(all).join().unwrap()
    });
    assert_eq!(seen, [[EOWNERDEAD, 0, EBUSY, ETIMEDOUT]; HOLDERS]);
}
