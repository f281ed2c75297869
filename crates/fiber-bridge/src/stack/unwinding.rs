//! Keeps a panic with the stack that is unwinding.
//!
//! std counts panics per thread. If a stack were left in mid-unwind, whatever ran next on the
//! thread would see `thread::panicking()`, and poison every std mutex it unlocked.
//!
//! Stable Rust has no way to set the count, but it can be moved. A *counterweight* is a stack that
//! is suspended in mid-unwind. Letting one finish lowers the count of the thread that resumes it,
//! and starting one raises it. The first ones are started on a helper thread, which ends with a
//! count that nobody reads. They are kept for reuse: a process holds as many as it ever had stacks
//! waiting in mid-unwind at once.

use std::mem::ManuallyDrop;
use std::{panic, ptr, thread};

use parking_lot::Mutex;

use super::memory::{Memory, Spec};
use super::switch::{self, Running, Suspended};
use super::{Stack, Step};

/// Counterweights that one helper thread makes.
const BATCH: usize = 16;

static SPARE: Mutex<Vec<Counterweight>> = Mutex::new(Vec::new());

struct Counterweight(Suspended);

// SAFETY: its frames are those of `raise` below. They own nothing tied to a thread, and the
// functions that touch the panic count before and after the switch are not inlined into one.
unsafe impl Send for Counterweight {}

/// Runs `switch` with this thread's panic count at zero, and then restores it.
#[inline]
pub(crate) fn set_aside<R>(switch: impl FnOnce() -> R) -> R {
    let _panic = SetAside::new();
    switch()
}

/// Keeps this thread's panic count at zero until it is dropped.
pub(super) struct SetAside(ManuallyDrop<Option<Box<Lowered>>>);

impl SetAside {
    #[inline(always)]
    pub(super) fn new() -> SetAside {
        SetAside(ManuallyDrop::new((cfg!(panic = "unwind") && thread::panicking()).then(lower)))
    }
}

impl Drop for SetAside {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lowered) = self.0.take() {
            drop(lowered);
        }
    }
}

/// One idle stack for each panic that was set aside.
struct Lowered(Vec<Stack>);

#[cold]
#[inline(never)]
fn lower() -> Box<Lowered> {
    let mut stacks = Vec::new();
    while thread::panicking() {
        let Some(Counterweight(weight)) = take_spare() else {
            // With no thread or memory to spare, neighbours see the panic. Nothing worse follows.
            break;
        };
        if let Step::Returned(stack, _) = weight.resume_as_is() {
            stacks.push(stack);
        }
    }
    Box::new(Lowered(stacks))
}

impl Drop for Lowered {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        let memories = self.0.iter_mut().filter_map(|stack| stack.0.take());
        let weights: Vec<_> = memories.filter_map(raise).collect();
        SPARE.lock().extend(weights);
    }
}

fn take_spare() -> Option<Counterweight> {
    if let Some(weight) = SPARE.lock().pop() {
        return Some(weight);
    }
    let make = || {
        // All are mapped first: `generator` cannot start its first stack on a panicking thread.
        let memories: Vec<_> = (0..BATCH).flat_map(|_| Memory::unrationed(Spec::SMALL)).collect();
        memories.into_iter().filter_map(raise).collect::<Vec<_>>()
    };
    let mut weights = thread::Builder::new().stack_size(256 << 10).spawn(make).ok()?.join().ok()?;
    let weight = weights.pop();
    SPARE.lock().extend(weights);
    weight
}

/// Starts a counterweight, which raises this thread's panic count by one.
fn raise(memory: Memory) -> Option<Counterweight> {
    struct Pause;

    impl Drop for Pause {
        fn drop(&mut self) {
            // SAFETY: a `Pause` exists only in `body` below.
            unsafe { Running::claim(ptr::null()) }.suspend_as_is(ptr::null());
        }
    }

    #[inline(never)]
    fn unwind() {
        panic::resume_unwind(Box::new(()))
    }

    let body = || {
        let _caught = panic::catch_unwind(|| {
            let _pause = Pause;
            unwind();
        });
        ptr::null()
    };
    match switch::start(memory, body) {
        Step::Suspended(weight, _) => Some(Counterweight(weight)),
        Step::Returned(..) => None,
    }
}
