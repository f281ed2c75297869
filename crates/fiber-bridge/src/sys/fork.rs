//! Telling a process from the children that it forks.
//!
//! A child has a copy of every runtime, but none of their threads, and it shares their epoll
//! instances with its parent. So what owns those remembers its [`Process`]. The number of the
//! current one lies in a page that Linux wipes in a child, even one made by a raw system call.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::memory::{self, PAGE};

/// The last number that this process or one of its ancestors has taken.
static LAST: AtomicU32 = AtomicU32::new(0);

/// The current process's number, or zero if it has taken none.
static CURRENT: LazyLock<&AtomicU32> = LazyLock::new(|| {
    static UNWIPED: AtomicU32 = AtomicU32::new(0);
    extern "C" fn wipe() {
        LazyLock::get(&CURRENT).inspect(|current| current.store(0, Relaxed));
    }
    // SAFETY: the handler makes one store. The page is new, zeroed, and never unmapped.
    unsafe {
        // For where the kernel wipes nothing.
        libc::pthread_atfork(None, None, Some(wipe));
        let Ok(page) = memory::map(*PAGE) else { return &UNWIPED };
        memory::wipe_on_fork(page.addr().get());
        // Away from the cache sets that the starts and ends of pages crowd into.
        page.add(*PAGE / 4 + 64).cast().as_ref()
    }
});

/// One process in a line of forks.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    current: &'static AtomicU32,
    number: u32,
}

impl Process {
    /// Stands for whichever process asks.
    pub(crate) const ANY: Process = {
        static NEVER_WIPED: AtomicU32 = AtomicU32::new(0);
        Process { current: &NEVER_WIPED, number: 0 }
    };

    pub(crate) fn current() -> Process {
        let current = *CURRENT;
        if current.load(Relaxed) == 0 {
            let next = LAST.fetch_add(1, Relaxed) + 1;
            let _another_was_first = current.compare_exchange(0, next, Relaxed, Relaxed);
        }
        Process { current, number: current.load(Relaxed) }
    }

    /// It is never zero, and no ancestor has had it.
    pub(crate) fn number(self) -> u32 {
        self.number
    }

    /// Whether the caller is in one of this process's forked children.
    #[inline(always)]
    pub(crate) fn is_ancestor(self) -> bool {
        self.current.load(Relaxed) != self.number
    }
}

impl Default for Process {
    fn default() -> Process {
        Process::current()
    }
}
