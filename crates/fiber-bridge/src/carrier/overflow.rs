//! Turns a fault in a carrier's guard into a message and an abort.
//!
//! `generator` has a handler of its own, which abandons the frames and goes on. That is unsound, so
//! it gets only the faults of the program's own generators.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use super::{stack, switch};
use crate::sys::fault::{Fault, Owner};
use crate::sys::identity;
use crate::sys::thread::RawStderr;

/// Writes the name of whatever is running. It is called from a signal handler.
type Describe = fn(&mut dyn Write) -> fmt::Result;

static DESCRIBE: OnceLock<Describe> = OnceLock::new();

/// Sets how the message names the job. `describe` must not allocate or lock.
#[inline]
pub(crate) fn describe_overflows_with(describe: Describe) {
    DESCRIBE.get_or_init(|| describe);
}

/// Looks at a fault, in the signal handler.
pub(super) fn inspect(fault: Fault) -> Owner {
    if let Some(size) = switch::size_of_stack_guarded_at(fault.address) {
        let _ = report(size);
        std::process::abort();
    }
    // Where stacks are shared, ours cannot be told from the program's.
    let may_be_foreign = identity::current_number().is_some() || !switch::is_on_carrier();
    match fault.is_near_stack_pointer && may_be_foreign && stack::is_in_generator() {
        true => Owner::Library,
        false => Owner::Program,
    }
}

fn report(size: usize) -> fmt::Result {
    RawStderr.write_str("\nfiber-bridge: stack overflow in ")?;
    DESCRIBE.get().map_or(Ok(()), |describe| describe(&mut RawStderr))?;
    writeln!(RawStderr, "\nIts stack_size is {size} bytes. Raise it, or use less stack. Aborting.")
}
