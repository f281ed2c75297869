//! The memory that identities lie in, side by side and numbered from zero.
//!
//! The lowest free number is always the next to be used. A number therefore says how many
//! identities there were when its own was made, and a burst leaves whole pages free.
//!
//! A block is often a little larger than a page, but its low end is a reserve that is hardly ever touched.
//! Where that saves memory, each block therefore lies at the top of a *slot* of whole pages:
//!
//! ```text
//!  | a page that is never touched  | a page in memory             |
//!  |                   | reserve      | in use              |     |
//! ```

use std::collections::BTreeSet;
use std::io;
use std::ptr::NonNull;

use crate::sys::memory::{self, PAGE};

/// The blocks in the first mapping. Each later one has as many as all before it, up to the second.
const CHUNK_BLOCKS: (usize, usize) = (16, 4096);

pub(super) struct Table {
    block_size: usize,
    slot_size: usize,
    alignment: usize,
    /// At how many places in their slots blocks lie, so that they do not crowd into a few cache sets.
    shifts: usize,
    /// Each mapping's first number and first slot. None is ever unmapped.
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
    /// The lowest `reserve` bytes of each block are not expected to be touched.
    pub(super) fn new(size: usize, alignment: usize, reserve: usize) -> Table {
        let block_size = size.next_multiple_of(alignment);
        let used = block_size - reserve;
        let slot_size = match used.next_multiple_of(*PAGE) < block_size {
            true => block_size.next_multiple_of(*PAGE),
            false => block_size,
        };
        let slack = (used.next_multiple_of(*PAGE) - used).min(slot_size - block_size);
        let (shifts, chunks, free) = (slack / alignment + 1, Vec::new(), BTreeSet::new());
        Table { block_size, slot_size, alignment, shifts, chunks, capacity: 0, end: 0, free }
    }

    #[cfg(feature = "tracing")]
    pub(super) fn next_number(&self) -> usize {
        self.free.first().copied().unwrap_or(self.end)
    }

    /// Returns a block and its number.
    pub(super) fn allocate(&mut self) -> io::Result<(usize, NonNull<u8>)> {
        if self.free.is_empty() && self.end == self.capacity {
            let blocks = self.capacity.clamp(CHUNK_BLOCKS.0, CHUNK_BLOCKS.1);
            let start = memory::map(blocks * self.slot_size + self.alignment)?;
            // SAFETY: the mapping has room for the padding.
            let start = unsafe { start.add(start.align_offset(self.alignment)) };
            self.chunks.push((self.capacity, start));
            self.capacity += blocks;
        }
        let number = self.free.pop_first().unwrap_or(self.end);
        self.end = self.end.max(number + 1);
        let offset = self.slot_size - self.block_size - number % self.shifts * self.alignment;
        // SAFETY: the offset lies in the slot.
        Ok((number, unsafe { self.slot(number).add(offset) }))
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
            // A slot is larger than a page, so no page reaches past a neighbour.
            let below = first > 0 && self.adjoin(first - 1, first) && is_free(first - 1);
            let above = self.adjoin(last, last + 1) && is_free(last + 1);
            let start = self.slot(first - usize::from(below)).addr().get();
            let end = self.slot(last + usize::from(above)).addr().get() + self.slot_size;
            // SAFETY: every slot in the range is free.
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

    fn slot(&self, number: usize) -> NonNull<u8> {
        let (first, start) = self.chunk(number);
        // SAFETY: every number that is passed here is below the capacity.
        unsafe { start.add((number - first) * self.slot_size) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freeing_blocks_leaves_their_neighbours_whole() {
        [0, 1700].into_iter().for_each(free_at_random);
    }

    #[test]
    fn what_is_in_use_of_a_block_lies_in_one_page_if_it_can() {
        let (size, reserve) = (*PAGE + 832, 1700);
        let mut table = Table::new(size, 64, reserve);
        for _ in 0..10_000 {
            let start = table.allocate().unwrap().1.addr().get();
            assert_eq!((start % 64, (start + reserve) / *PAGE), (0, (start + size - 1) / *PAGE));
        }
    }

    fn free_at_random(reserve: usize) {
        const SIZE: usize = 5000;
        let (mut table, mut random) = (Table::new(SIZE, 64, reserve), fastrand::Rng::with_seed(1));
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
