//! A hierarchical timing wheel: insertion and removal in constant time.
//!
//! A tick is read as eleven digits in base 64, which covers every `u64`. An entry lies on the level
//! of the highest digit in which its tick differs from the current one, in the slot of its own digit
//! there. When time reaches a slot, its entries move to lower levels, or expire.

use std::mem;

use slab::Slab;

const DIGIT_BITS: u32 = 6;
const SLOTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;
/// Entries that an empty slot keeps room for.
const KEPT_CAPACITY: usize = 256;

/// Names an entry. It names no other after that one has gone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    index: u32,
    serial: u32,
}

struct Entry<T> {
    tick: u64,
    value: T,
    serial: u32,
    /// Its level times [`SLOTS`], plus its slot.
    list: u32,
    /// Its index in that list.
    place: u32,
}

pub(super) struct Wheel<T> {
    now: u64,
    entries: Slab<Entry<T>>,
    next_serial: u32,
    /// Arrays and not linked lists, so that the cache misses of a slot's entries overlap.
    lists: Vec<Vec<u32>>,
    /// For each level, a bit for each slot that has entries.
    occupied: [u64; LEVELS],
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        let lists = vec![Vec::new(); LEVELS * SLOTS];
        Wheel { now: 0, entries: Slab::new(), next_serial: 0, lists, occupied: [0; LEVELS] }
    }
}

impl<T> Wheel<T> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds an entry. One whose tick has passed expires at the next call of `advance`.
    pub(super) fn insert(&mut self, tick: u64, value: T) -> Key {
        let serial = self.next_serial;
        self.next_serial = serial.wrapping_add(1);
        let entry = Entry { tick: tick.max(self.now), value, serial, list: 0, place: 0 };
        let index = self.entries.insert(entry) as u32;
        self.link(index);
        Key { index, serial }
    }

    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let entry = self.entries.get_mut(key.index as usize)?;
        (entry.serial == key.serial).then_some(&mut entry.value)
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        self.get_mut(key)?;
        let Entry { value, list, place, .. } = self.entries.remove(key.index as usize);
        let indices = &mut self.lists[list as usize];
        indices.swap_remove(place as usize);
        if let Some(&moved) = indices.get(place as usize) {
            self.entries[moved as usize].place = place;
        } else if indices.is_empty() {
            self.clear(list as usize);
        }
        Some(value)
    }

    /// The first tick at which `advance` has work to do. No entry is due before it.
    pub(super) fn next_tick(&self) -> Option<u64> {
        self.next_list().map(|(_, tick)| tick)
    }

    /// Moves time to `now`, and passes on each entry that is due: earliest first, and those of one
    /// tick in the order of their insertion.
    pub(super) fn advance(&mut self, now: u64, mut expire: impl FnMut(T)) {
        while let Some((list, tick)) = self.next_list().filter(|&(_, tick)| tick <= now) {
            self.now = tick;
            let mut indices = mem::take(&mut self.lists[list]);
            indices.retain(|&index| {
                let is_due = self.entries[index as usize].tick == tick;
                if !is_due {
                    self.link(index);
                }
                is_due
            });
            let serial = |index: &u32| self.entries[*index as usize].serial;
            indices.sort_unstable_by_key(|index| serial(index).wrapping_sub(self.next_serial));
            indices.iter().for_each(|&index| expire(self.entries.remove(index as usize).value));
            self.lists[list] = indices;
            self.clear(list);
        }
        self.now = self.now.max(now);
        if self.entries.is_empty() && self.entries.capacity() > 4096 {
            self.entries = Slab::new();
        }
    }

    /// The next list that time will reach, and when. Lower levels always come first.
    fn next_list(&self) -> Option<(usize, u64)> {
        let level = self.occupied.iter().position(|&slots| slots != 0)?;
        let slot = self.occupied[level].trailing_zeros();
        let shift = level as u32 * DIGIT_BITS;
        let higher_digits = u64::MAX.checked_shl(shift + DIGIT_BITS).unwrap_or(0);
        let tick = (self.now & higher_digits) | (u64::from(slot) << shift);
        Some((level * SLOTS + slot as usize, tick))
    }

    fn link(&mut self, index: u32) {
        let entry = &mut self.entries[index as usize];
        let level = ((entry.tick ^ self.now) | 1).ilog2() / DIGIT_BITS;
        let slot = (entry.tick >> (level * DIGIT_BITS)) as usize % SLOTS;
        let list = level as usize * SLOTS + slot;
        (entry.list, entry.place) = (list as u32, self.lists[list].len() as u32);
        self.lists[list].push(index);
        self.occupied[level as usize] |= 1 << slot;
    }

    fn clear(&mut self, list: usize) {
        self.lists[list].clear();
        self.lists[list].shrink_to(KEPT_CAPACITY);
        self.occupied[list / SLOTS] &= !(1 << (list % SLOTS));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Insert(u64),
        Remove(usize),
        Advance(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        let span = || {
            (any::<u64>(), 0..64_u32, any::<bool>())
                .prop_map(|(n, shift, near)| n >> if near { 56 } else { shift })
        };
        prop_oneof![
            3 => span().prop_map(Step::Insert),
            1 => any::<usize>().prop_map(Step::Remove),
            2 => span().prop_map(|span| Step::Advance(span / 4)),
        ]
    }

    proptest! {
        #[test]
        fn agrees_with_a_sorted_set(steps in prop::collection::vec(step(), 0..200)) {
            let (mut wheel, mut model) = (Wheel::default(), BTreeSet::new());
            let (mut now, mut keys) = (0_u64, Vec::new());
            for step in steps {
                match step {
                    Step::Insert(span) => {
                        let entry = (now.saturating_add(span), keys.len());
                        keys.push((wheel.insert(entry.0, entry), entry));
                        model.insert(entry);
                    }
                    Step::Remove(_) if keys.is_empty() => {}
                    Step::Remove(choice) => {
                        let (key, entry) = keys[choice % keys.len()];
                        prop_assert_eq!(wheel.remove(key), model.take(&entry));
                    }
                    Step::Advance(span) => {
                        now = now.saturating_add(span);
                        let mut expired = Vec::new();
                        wheel.advance(now, |entry| expired.push(entry));
                        let due: Vec<_> = model.extract_if(.., |entry| entry.0 <= now).collect();
                        prop_assert_eq!(expired, due);
                    }
                }
                prop_assert_eq!(wheel.len(), model.len());
                prop_assert_eq!(wheel.next_tick().is_some(), !model.is_empty());
                prop_assert!(wheel.next_tick() <= model.first().map(|entry| entry.0));
            }
        }
    }
}
