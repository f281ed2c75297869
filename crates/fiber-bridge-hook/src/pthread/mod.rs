//! The calls that start a thread, or name one. For a virtual thread they act on its record in
//! `thread`, and for any other they are libc's.
//!
//! glibc would hand the kernel an id that it does not know. So each call that reaches the kernel
//! is either answered from the record, or pins the thread and is made with its kernel thread's id.
//! `create` and `join` have a thread's life, `signals` what interrupts it, `identity` its id, name
//! and attributes, `clocks` its CPU time, and `settings` all else that the kernel keeps for it.
//! `system_calls` does the same for callers of `syscall`.

mod clocks;
mod create;
mod identity;
mod join;
mod settings;
mod signals;
mod system_calls;

pub(crate) use self::create::enable_for_program;
use crate::hook::Symbol;

pub(crate) static FAMILIES: [&[&Symbol]; 7] = [
    clocks::SYMBOLS,
    create::SYMBOLS,
    identity::SYMBOLS,
    join::SYMBOLS,
    settings::SYMBOLS,
    signals::SYMBOLS,
    system_calls::SYMBOLS,
];
