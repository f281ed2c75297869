//! Guarded, pooled stacks, and the switch between them. The only importer of `generator`.
//!
//! # Ownership rules
//!
//! 1. A stack has one owner: a [`Stack`] while it is idle, the call that switched to it while it
//!    runs, and a [`Suspended`] while it holds frames.
//! 2. An idle stack holds only the loop in `switch`, which owns nothing tied to a thread. It may
//!    move between threads.
//! 3. A suspended stack may hold anything, so [`Suspended`] is not `Send`. It is never unmapped and
//!    never unwound from outside: dropping it leaks it.
//! 4. `ACTIVE` names the stack this thread is running on. The resuming side sets and restores it,
//!    so code that comes back from a switch needs no thread-local address from before the switch.
//! 5. Every switch happens with this thread's panic count at zero (see `unwinding`).
//! 6. A [`Berth`] lends its stack to one thread at a time, whichever that is. The visitor never
//!    returns into the frames there, so what they hold stays untouched by that thread.

mod berth;
mod error;
mod inspect;
mod ledger;
mod memory;
mod overflow;
mod pages;
pub(crate) mod pool;
pub(crate) mod roster;
mod switch;
mod unwinding;

pub(crate) use berth::Berth;
pub(crate) use error::StackError;
pub use inspect::StackUse;
pub(crate) use inspect::{HEAD_OFFSETS, reset_peak, usage};
pub(crate) use memory::Spec;
pub(crate) use overflow::describe_overflows_with;
pub(crate) use switch::{Note, Running, Suspended};
pub(crate) use unwinding::set_aside as set_panic_aside;

use memory::Memory;

/// An idle stack. Dropping it returns it to the pool.
pub(crate) struct Stack(Option<Memory>);

/// Why control came back from a stack.
#[must_use]
pub(crate) enum Step {
    /// The closure returned this note.
    Returned(Stack, Note),
    /// The closure called [`Running::suspend`] with this note.
    Suspended(Suspended, Note),
}

impl Stack {
    /// Takes a stack from the pool, or makes one.
    pub(crate) fn take(spec: Spec) -> Result<Stack, StackError> {
        let memory = pool::take(spec).map_or_else(|| Memory::new(spec), Ok)?;
        Ok(Stack(Some(memory)))
    }

    pub(crate) fn spec(&self) -> Option<Spec> {
        self.0.as_ref().map(Memory::spec)
    }

    /// Runs `body` on this stack until it returns or suspends. A panic out of `body` aborts.
    #[inline]
    pub(crate) fn run(mut self, body: impl FnOnce() -> Note + 'static) -> Step {
        let memory = self.0.take().expect("a stack has memory until it is used");
        unwinding::set_aside(|| switch::start(memory, body))
    }
}

impl Drop for Stack {
    #[inline]
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            pool::give_back(memory);
        }
    }
}
