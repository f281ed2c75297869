//! Turns a fault in a carrier's guard into a message and an abort.
//!
//! `generator` has a handler of its own, which abandons the frames and goes on. That is unsound, so
//! it gets only the faults of the program's own generators.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use super::{Note, head, stack};
use crate::sys::fault::Inspector;
use crate::sys::identity;
use crate::sys::thread::RawStderr;

/// Writes the name of what a running carrier is labelled with. It is called from a signal handler.
type Describe = unsafe fn(Note, &mut dyn Write) -> fmt::Result;

static DESCRIBE: OnceLock<Describe> = OnceLock::new();

/// Sets how the message names the job. `describe` must not allocate or lock.
#[inline]
pub(crate) fn describe_overflows_with(describe: Describe) {
    DESCRIBE.get_or_init(|| describe);
}

pub(super) const INSPECTOR: Inspector = Inspector { first_look, is_for_library };

fn first_look(address: usize) {
    if let Some((size, label)) = head::guarded_at(address) {
        let _ = report(size, label);
        std::process::abort();
    }
}

fn is_for_library() -> bool {
    // Where stacks are shared, ours cannot be told from the program's.
    let may_be_foreign = identity::current_number().is_some() || !head::is_on_carrier();
    may_be_foreign && stack::is_in_generator()
}

fn report(size: usize, label: Note) -> fmt::Result {
    RawStderr.write_str("\nfiber-bridge: stack overflow in ")?;
    // SAFETY: the carrier is running, deep in whatever has labelled it.
    DESCRIBE.get().map_or(Ok(()), |describe| unsafe { describe(label, &mut RawStderr) })?;
    writeln!(RawStderr, "\nIts stack_size is {size} bytes. Raise it, or use less stack. Aborting.")
}
