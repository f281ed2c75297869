//! pthread spin locks. The holder may be a fiber that needs the spinner's worker, so a fiber yields
//! between its tries.

use libc::{c_int, pthread_spinlock_t};

use crate::hook::{hooks, is_on};

hooks! {
    everywhere(real):

    fn pthread_spin_lock(lock: *mut pthread_spinlock_t) -> c_int {
        while libc::pthread_spin_trylock(lock) != 0 {
            if !is_on() {
                return real(lock);
            }
            libc::sched_yield();
        }
        0
    }
}
