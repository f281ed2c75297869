//! A wait with no scheduler around it: `generator`'s switch out and back, and what makes a fiber a
//! thread of its own. It saves and restores the floating-point modes, and with identities each side
//! of the switch writes the thread pointer.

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
        let modes = read_float_modes();
        self.has_identity.then(write_thread_pointer);
        scope.yield_with(());
        self.has_identity.then(write_thread_pointer);
        restore_float_modes(modes);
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
fn read_float_modes() -> [u32; 2] {
    let mut modes = [0; 2];
    // SAFETY: it writes only the local.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &mut modes, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {0:x}, fpcr", "mrs {1:x}, fpsr", out(reg) modes[0], out(reg) modes[1]);
    }
    modes
}

/// On aarch64 it is cheaper to read them again, and to find them unchanged.
#[inline(always)]
fn restore_float_modes(_modes: [u32; 2]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: they are those that this code had.
    unsafe {
        asm!("ldmxcsr [{0}]", "fldcw [{0} + 4]", in(reg) &_modes, options(nostack, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    read_float_modes();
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
