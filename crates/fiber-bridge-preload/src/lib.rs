//! Runs the threads of any dynamically linked program as fibers, with no rebuild:
//!
//! ```sh
//! LD_PRELOAD=libfiber_bridge_preload.so memcached -t 64
//! ```
//!
//! The library is `fiber-bridge-hook` with [virtual threads](fiber_bridge_hook::virtual_threads)
//! enabled on the program's first thread. Its runtime starts with the first `pthread_create`, so a
//! program that starts no thread gets no thread and no descriptor.
//!
//! | Variable | Effect |
//! |---|---|
//! | `FIBER_BRIDGE_WORKERS` | The number of workers. The default is one for each core |
//! | `FIBER_BRIDGE_DUMP_SIGNAL` | A signal, such as `USR2` or `12`, that prints every virtual thread with its backtrace |
//! | `FIBER_BRIDGE_STALL_MS` | Reports a virtual thread that has held its kernel thread for so many milliseconds |

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod dump;
mod settings;
mod signal_stack;

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::thread;

use fiber_bridge::runtime::Carriers;
use fiber_bridge::{Runtime, interpose};
use fiber_bridge_hook::virtual_threads;

use self::settings::Settings;

/// Room for those of one reactor. Each worker has one, and so has the watchdog. The hooks need a few.
const DESCRIPTORS: usize = 8;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        let settings = SETTINGS.get_or_init(|| {
            Settings::from_environment().unwrap_or_else(|complaint| {
                report(complaint);
                // SAFETY: the call has no preconditions. The status is the dynamic linker's own.
                unsafe { libc::_exit(127) }
            })
        });
        settings.dump_signal.into_iter().for_each(dump::catch);
        if !settings.has_kernel_threads {
            virtual_threads::__enable_for_program(start_runtime);
        }
    }
    construct
};

/// Starts the runtime the first time that it is called, and says whether threads can be virtual.
fn start_runtime() -> bool {
    static HAS_STARTED: OnceLock<bool> = OnceLock::new();
    let start = |settings: &Settings| {
        fiber_bridge_hook::check().map_err(io::Error::other)?;
        interpose::offer_overflows_to_program();
        let builder = settings.workers.into_iter().fold(Runtime::builder(), |it, n| it.workers(n));
        let builder = builder.stall_threshold(settings.stall_threshold).on_stall(|it| report(it));
        let builder = builder.on_thread_start(signal_stack::install);
        // It serves the process to its end.
        let runtime = ManuallyDrop::new(builder.on_thread_stop(signal_stack::remove).build()?);
        runtime.set_default();
        if settings.dump_signal.is_some() {
            dump::serve(runtime.handle().clone())?;
        }
        io::Result::Ok(runtime.handle().carriers() == Carriers::Identities)
    };
    *HAS_STARTED.get_or_init(|| {
        let started = SETTINGS.get().map_or(Ok(false), |settings| {
            let cores = || thread::available_parallelism().map_or(1, usize::from);
            let descriptors = DESCRIPTORS * (settings.workers.unwrap_or_else(cores) + 2);
            virtual_threads::__reserve_descriptors(descriptors, || start(settings))
        });
        started.inspect_err(|why| report(format_args!("threads stay real: {why}"))).unwrap_or(false)
    })
}

/// Writes a line to standard error, if the program has one.
fn report(message: impl std::fmt::Display) {
    let _closed = io::stderr().write_all(format!("fiber-bridge: {message}\n").as_bytes());
}
