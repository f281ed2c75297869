//! A wait with no scheduler around it: `generator`'s switch out and back, and with identities a write
//! of the thread pointer on each side. The floating-point modes are left out, since other work can
//! overlap most of their cost.

use std::arch::asm;

use anyhow::{Result, ensure};
use fiber_bridge::Runtime;
use fiber_bridge::runtime::Carriers;
use generator::{Gn, LocalGenerator, Scope};

use crate::setup::{Setup, System};

pub const STACK_WORDS: usize = (2 << 20) / size_of::<usize>();

#[derive(Clone, Copy)]
pub struct Switch {
    has_identity: bool,
}

impl Switch {
    pub fn new(setup: Setup) -> Result<Switch> {
        let has_identity = setup.system == System::Floor;
        // Their self-test tells whether the thread pointer can be written.
        let carriers = Runtime::new()?.handle().carriers();
        ensure!(!has_identity || carriers == Carriers::Identities, "the carriers are {carriers}");
        Ok(Switch { has_identity })
    }

    #[inline(always)]
    pub fn wait(self, scope: &mut Scope<(), ()>) {
        self.has_identity.then(write_thread_pointer);
        scope.yield_with(());
        self.has_identity.then(write_thread_pointer);
    }
}

/// Makes `count` coroutines. Each calls `turn` and waits, `setup.size` times.
pub fn coroutines(
    setup: Setup,
    count: usize,
    turn: &impl Fn(),
) -> Result<Vec<LocalGenerator<'_, (), ()>>> {
    let switch = Switch::new(setup)?;
    let body = move |mut scope: Scope<(), ()>| {
        for _ in 0..setup.size {
            turn();
            switch.wait(&mut scope);
        }
    };
    Ok((0..count).map(|_| Gn::new_scoped_opt_local(STACK_WORDS, body)).collect())
}

/// Resumes them in turn, until they have ended.
pub fn run(coroutines: &mut [LocalGenerator<'_, (), ()>]) {
    while !coroutines[0].is_done() {
        coroutines.iter_mut().for_each(|coroutine| _ = coroutine.resume());
    }
}

#[inline(always)]
fn write_thread_pointer() {
    // SAFETY: it is given the value that it has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, fs:0", "wrfsbase {0}", out(reg) _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {0}, tpidr_el0", "msr tpidr_el0, {0}", out(reg) _, options(nostack));
    }
}
