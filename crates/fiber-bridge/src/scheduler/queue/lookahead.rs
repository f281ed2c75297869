//! Loading the memory of jobs before their turns.
//!
//! A cold job's stack and identity lie on pages that the TLB has lost, and even a prefetch stalls
//! while the processor walks the page tables. Walks that start together overlap. So the pages of
//! several jobs are touched at once, and each one's cache lines are loaded a turn before its own.

/// The jobs whose pages are touched together.
const GROUP: usize = 8;

/// All of these are hints.
pub(in crate::scheduler) trait Prefetch {
    /// Whether its memory is likely to be in no cache.
    fn is_cold(&self) -> bool {
        false
    }

    /// Touches each page that its turn is sure to need.
    fn prefetch_pages(&self) {}

    /// Starts to load what its turn begins with.
    fn prefetch(&self, _is_cold: bool) {}
}

/// Follows the front of one lane.
#[derive(Default)]
pub(super) struct Lookahead {
    /// About how many jobs there have had their pages touched.
    touched: usize,
}

impl Lookahead {
    /// `next` has come to the front of `lane`.
    #[inline(always)]
    pub(super) fn prepare<'a, T: Prefetch + 'a, L: Iterator<Item = Option<&'a T>>>(
        &mut self,
        next: &T,
        lane: impl FnOnce() -> L,
    ) {
        if next.is_cold() { self.prepare_cold(next, lane) } else { next.prefetch(false) }
    }

    #[cold]
    #[inline(never)]
    fn prepare_cold<'a, T: Prefetch + 'a, L: Iterator<Item = Option<&'a T>>>(
        &mut self,
        next: &T,
        lane: impl FnOnce() -> L,
    ) {
        if self.touched == 0 {
            self.touched = lane().take(GROUP).flatten().map(T::prefetch_pages).count();
        }
        self.touched -= 1;
        next.prefetch(true);
    }
}
