//! The memory that identities lie in, side by side and numbered from zero.
//!
//! The lowest free number is always the next to be used. A number therefore says how many
//! identities there were when its own was made, and a burst leaves whole pages free.

use std::collections::BTreeSet;
use std::io;
use std::ptr::NonNull;

use crate::sys::memory;

/// The blocks in the first mapping. Each later one has as many as all before it, up to the second.
const CHUNK_BLOCKS: (usize, usize) = (16, 4096);

pub(super) struct Table {
    block_size: usize,
    alignment: usize,
    /// Each mapping's first number and first block. None is ever unmapped.
    chunks: Vec<(usize, NonNull<u8>)>,
    capacity: usize,
    /// No number from this one on is in use.
    end: usize,
    /// The numbers below `end` that are not in use.
    free: BTreeSet<usize>,
}

// SAFETY: the table hands its memory out, and never reads it.
unsafe impl Send for Table {}

impl Table {
    pub(super) fn new(size: usize, alignment: usize) -> Table {
        let (block_size, chunks, free) =
            (size.next_multiple_of(alignment), Vec::new(), BTreeSet::new());
        Table { block_size, alignment, chunks, capacity: 0, end: 0, free }
    }

    /// Returns a block and its number.
    pub(super) fn allocate(&mut self) -> io::Result<(usize, NonNull<u8>)> {
        if self.free.is_empty() && self.end == self.capacity {
            let blocks = self.capacity.clamp(CHUNK_BLOCKS.0, CHUNK_BLOCKS.1);
            let start = memory::map(blocks * self.block_size + self.alignment)?;
            // SAFETY: the mapping has room for the padding.
            let start = unsafe { start.add(start.align_offset(self.alignment)) };
            self.chunks.push((self.capacity, start));
            self.capacity += blocks;
        }
        let number = self.free.pop_first().unwrap_or(self.end);
        self.end = self.end.max(number + 1);
        Ok((number, self.block(number)))
    }

    /// Frees blocks, and gives back the pages that hold no part of another.
    ///
    /// # Safety
    ///
    /// Nothing may use these blocks any more.
    pub(super) unsafe fn free(&mut self, mut numbers: Vec<usize>) {
        numbers.sort_unstable();
        self.free.extend(&numbers);
        for run in numbers.chunk_by(|&lower, &upper| self.adjoin(lower, upper)) {
            let (first, last) = (run[0], run[run.len() - 1]);
            let is_free = |number| number >= self.end || self.free.contains(&number);
            // A block is larger than a page, so no page reaches past a neighbour.
            let below = first > 0 && self.adjoin(first - 1, first) && is_free(first - 1);
            let above = self.adjoin(last, last + 1) && is_free(last + 1);
            let start = self.block(first - usize::from(below)).addr().get();
            let end = self.block(last + usize::from(above)).addr().get() + self.block_size;
            // SAFETY: every block in the range is free.
            unsafe { memory::discard(memory::pages_within(start..end)) };
        }
        while self.end > 0 && self.free.remove(&(self.end - 1)) {
            self.end -= 1;
        }
    }

    fn adjoin(&self, lower: usize, upper: usize) -> bool {
        upper == lower + 1 && upper < self.capacity && self.chunk(lower) == self.chunk(upper)
    }

    fn chunk(&self, number: usize) -> (usize, NonNull<u8>) {
        self.chunks[self.chunks.partition_point(|&(first, _)| first <= number) - 1]
    }

    fn block(&self, number: usize) -> NonNull<u8> {
        let (first, start) = self.chunk(number);
        // SAFETY: every number that is passed here is below the capacity.
        unsafe { start.add((number - first) * self.block_size) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freeing_blocks_leaves_their_neighbours_whole() {
        const SIZE: usize = 5000;
        let (mut table, mut random) = (Table::new(SIZE, 64), fastrand::Rng::with_seed(1));
        let mut held: Vec<(usize, &mut [u8])> = Vec::new();
        for _ in 0..50 {
            for _ in 0..random.usize(..300) {
                let (number, block) = table.allocate().unwrap();
                assert!(number <= held.len(), "it is the lowest that is free");
                // SAFETY: the block is this test's until it is freed.
                let block = unsafe { std::slice::from_raw_parts_mut(block.as_ptr(), SIZE) };
                block.fill(number as u8 | 1);
                held.push((number, block));
            }
            let freed = held.extract_if(.., |_| random.bool()).map(|(number, _)| number).collect();
            // SAFETY: the slices are gone.
            unsafe { table.free(freed) };
            for (number, block) in &held {
                assert_eq!([block[0], block[SIZE / 2], block[SIZE - 1]], [*number as u8 | 1; 3]);
            }
        }
    }
}
