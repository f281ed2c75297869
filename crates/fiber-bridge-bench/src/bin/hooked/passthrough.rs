//! What the hooks add to a call on a real thread, while a hooked fiber waits for another lock.
//!
//! The difference is smaller than that between two processes, so batches of hooked and unhooked
//! calls take turns in this one.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::time::Instant;
use std::{mem, thread};

use anyhow::{Result, ensure};
use fiber_bridge::Runtime;
use fiber_bridge::runtime::JobState;
use fiber_bridge_bench::sample::Sample;
use fiber_bridge_bench::setup::Setup;
use libc::pthread_mutex_t;

const NAMES: [&str; 4] = ["lock", "unlock", "futex wake", "read"];
const BATCH: usize = 200;

/// The hooks, or the functions of libc that they hide.
struct Calls {
    lock: unsafe extern "C" fn(*mut pthread_mutex_t) -> c_int,
    unlock: unsafe extern "C" fn(*mut pthread_mutex_t) -> c_int,
    syscall: unsafe extern "C" fn(c_long, ...) -> c_long,
    read: unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize,
}

pub fn measure(setup: Setup) -> Result<Sample> {
    let runtime = Runtime::builder().workers(setup.workers).build()?;
    let (_silent, receiver) = mpsc::channel::<()>();
    runtime.spawn_fiber(move || fiber_bridge_hook::enable(|| receiver.recv()));
    while !runtime.handle().jobs().iter().any(|job| matches!(job.state, JobState::Waiting(_))) {
        thread::yield_now();
    }

    let (hooks, libc) = (Calls::found_in(libc::RTLD_DEFAULT)?, Calls::found_in(libc::RTLD_NEXT)?);
    let zeros = File::open("/dev/zero")?;
    let pair = |_| Ok((hooks.time(&zeros)?, libc.time(&zeros)?));
    let pairs = (0..setup.size).map(pair).collect::<Result<Vec<_>>>()?;
    let figures = NAMES.iter().enumerate().flat_map(|(call, name)| {
        let added = median(pairs.iter().map(|(hooked, unhooked)| hooked[call] - unhooked[call]));
        let unhooked = median(pairs.iter().map(|(_, unhooked)| unhooked[call]));
        [(format!("added to {name}"), added), (format!("unhooked {name}"), unhooked)]
    });
    Ok(Sample::of(figures))
}

impl Calls {
    fn found_in(scope: *mut c_void) -> Result<Calls> {
        /// # Safety
        ///
        /// `F` must be the type of a pointer to that function.
        unsafe fn find<F>(scope: *mut c_void, name: &CStr) -> Result<F> {
            // SAFETY: the name is a C string.
            let address = unsafe { libc::dlsym(scope, name.as_ptr()) };
            ensure!(!address.is_null(), "there is no {name:?}");
            // SAFETY: passed on to the caller.
            Ok(unsafe { mem::transmute_copy(&address) })
        }
        // SAFETY: each field has the signature of its function.
        unsafe {
            Ok(Calls {
                lock: find(scope, c"pthread_mutex_lock")?,
                unlock: find(scope, c"pthread_mutex_unlock")?,
                syscall: find(scope, c"syscall")?,
                read: find(scope, c"read")?,
            })
        }
    }

    /// The nanoseconds that each call takes, in the order of [`NAMES`].
    fn time(&self, zeros: &File) -> Result<[f64; 4]> {
        const WAKE: c_int = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        let Calls { lock, unlock, syscall, read } = black_box(self);
        let (mut mutexes, word) = ([libc::PTHREAD_MUTEX_INITIALIZER; BATCH], 0_u32);
        // SAFETY: each pointer is to a value of the right type. Every mutex is free at first, and
        // is locked once before it is unlocked.
        unsafe {
            Ok([
                time_batch(|index| lock(&mut mutexes[index]) == 0)?,
                time_batch(|index| unlock(&mut mutexes[index]) == 0)?,
                time_batch(|_| syscall(libc::SYS_futex, &raw const word, WAKE, 1) == 0)?,
                time_batch(|_| read(zeros.as_raw_fd(), [1_u8].as_mut_ptr().cast(), 1) == 1)?,
            ])
        }
    }
}

fn time_batch(mut call: impl FnMut(usize) -> bool) -> Result<f64> {
    let start = Instant::now();
    ensure!((0..BATCH).all(&mut call), "a call failed");
    Ok(start.elapsed().as_nanos() as f64 / BATCH as f64)
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
