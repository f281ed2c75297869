//! A dump by signal. The handler only posts a semaphore, and a thread of ours writes the dump.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{mem, process, ptr, thread};

use fiber_bridge::{Handle, interpose};

static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// The process that has the thread, or zero.
static SERVED_IN: AtomicU32 = AtomicU32::new(0);
// SAFETY: it is made a semaphore before it is used.
static REQUESTS: Semaphore = Semaphore(UnsafeCell::new(unsafe { mem::zeroed() }));

struct Semaphore(UnsafeCell<libc::sem_t>);

// SAFETY: it is used only through libc's calls for semaphores.
unsafe impl Sync for Semaphore {}

/// Installs the handler. It is called once, before `main`.
pub(crate) fn catch(signal: c_int) {
    extern "C" fn request(_: c_int) {
        const NONE: &str = "fiber-bridge: this process has no virtual threads\n";
        // SAFETY: these calls are allowed in a handler, and `errno` is this thread's.
        unsafe {
            let errno = *libc::__errno_location();
            match SERVED_IN.load(SeqCst) == process::id() {
                true => _ = libc::sem_post(REQUESTS.0.get()),
                false => _ = libc::write(libc::STDERR_FILENO, NONE.as_ptr().cast(), NONE.len()),
            }
            *libc::__errno_location() = errno;
        }
    }
    SIGNAL.store(signal, SeqCst);
    // SAFETY: nothing uses the semaphore yet, and the handler has this signature.
    unsafe {
        libc::sem_init(REQUESTS.0.get(), 0, 0);
        libc::signal(signal, request as *const () as libc::sighandler_t);
    }
}

/// Starts the thread. It takes the signal itself if all of the program's block it.
pub(crate) fn serve(runtime: Handle) -> io::Result<()> {
    let write_dumps = move || {
        // SAFETY: the set is a local, and `catch` has made the semaphore.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, SIGNAL.load(SeqCst));
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
            loop {
                if libc::sem_wait(REQUESTS.0.get()) == 0 {
                    let _closed =
                        io::stderr().write_all(format!("{:#}\n", runtime.dump()).as_bytes());
                }
            }
        }
    };
    interpose::start_kernel_thread::<()>(
        thread::Builder::new().name("fiber-dumps".into()),
        write_dumps,
    )?;
    SERVED_IN.store(process::id(), SeqCst);
    Ok(())
}
