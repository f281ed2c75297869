//! The children that a job has joined, and theirs, which run depth first.
//!
//! A member's subtree may be endless, and the members below it must run all the same. So a family
//! that has run for a while *splits*: the siblings at its bottom become families of their own. Each
//! family holds carriers, and a tree that kept splitting would end up breadth first. So the new ones
//! run for longer before they split in turn. Many siblings share a family, though, and if none of
//! those has got past the first one after a short time, that family splits at once.

use std::mem;
use std::time::Duration;

use super::super::tuning::{FIRST_SPLIT, LONGEST_SPLIT, MOST_PIECES, SPLIT_BACKOFF};

pub(super) struct Family<T> {
    /// The next to run is last. Siblings lie together, the first that was spawned on top.
    pub(super) members: Vec<T>,
    /// How long it runs for each family that splits off, and how long until the next does.
    period: Duration,
    left: Duration,
    /// How many siblings were waiting behind the first when it split off, until that has been checked.
    held_up: usize,
}

impl<T> Default for Family<T> {
    fn default() -> Self {
        Family { members: Vec::new(), period: FIRST_SPLIT, left: FIRST_SPLIT, held_up: 0 }
    }
}

impl<T> Family<T> {
    /// Makes one that has no members left as good as new.
    pub(super) fn renew(&mut self) {
        *self = Family { members: mem::take(&mut self.members), ..Family::default() };
    }

    /// Takes the oldest members, which stand for the largest parts of a tree.
    pub(super) fn take_oldest(&mut self, count: usize) -> Family<T> {
        let held_up = self.held_up.min(count.saturating_sub(1));
        self.held_up = self.held_up.saturating_sub(count);
        Family { members: self.members.drain(..count).collect(), held_up, ..*self }
    }

    /// Counts the time of a slice, and returns the families that split off then. `birth` rises from
    /// one spawn to the next.
    pub(super) fn spend(&mut self, time: Duration, birth: impl Fn(&T) -> u64) -> Vec<Family<T>> {
        self.left = self.left.saturating_sub(time);
        let last_sibling = || self.members.array_windows().position(|[a, b]| birth(a) < birth(b));
        let Some(last) = self.left.is_zero().then(last_sibling).flatten() else {
            return Vec::new();
        };
        if last + 1 < mem::take(&mut self.held_up) {
            self.left = self.period;
            return Vec::new();
        }
        let (size, period) =
            (last / MOST_PIECES + 1, (self.period * SPLIT_BACKOFF).min(LONGEST_SPLIT));
        let (mut siblings, mut pieces) = (self.members.drain(..=last), Vec::new());
        while siblings.len() > 0 {
            let members: Vec<_> = siblings.by_ref().take(size).collect();
            let held_up = members.len() - 1;
            let left = if held_up > 0 { FIRST_SPLIT } else { period };
            pieces.push(Family { members, period, left, held_up });
        }
        self.left = self.period * pieces.len() as u32;
        pieces
    }
}

#[cfg(all(test, not(fiber_bridge_loom)))]
mod tests {
    use super::*;

    fn spend(family: &mut Family<u64>, time: Duration) -> Vec<Vec<u64>> {
        family.spend(time, |&job| job).into_iter().map(|piece| piece.members).collect()
    }

    #[test]
    fn siblings_split_off_together_and_each_is_paid_for() {
        let mut family = Family { members: vec![3, 2, 1, 5, 4, 6], ..Family::default() };
        assert!(spend(&mut family, FIRST_SPLIT / 2).is_empty());
        assert_eq!(spend(&mut family, FIRST_SPLIT / 2), [[3], [2], [1]]);
        assert!(spend(&mut family, 2 * FIRST_SPLIT).is_empty());
        assert_eq!(spend(&mut family, FIRST_SPLIT), [[5], [4]]);
        assert!(spend(&mut family, Duration::MAX).is_empty());
    }

    #[test]
    fn a_crowd_becomes_only_a_few_families() {
        let members = (0..1000).rev().chain([1000]).collect();
        let pieces = spend(&mut Family { members, ..Family::default() }, FIRST_SPLIT);
        assert_eq!(pieces.len(), MOST_PIECES);
        assert!(pieces.concat().into_iter().eq((0..1000).rev()));
    }

    #[test]
    fn siblings_that_share_a_family_split_again_soon_only_if_they_are_stuck() {
        for (started, splits) in [(1, true), (2, false)] {
            let members = (0..160).rev().chain([1000]).collect();
            let mut pieces = Family { members, ..Family::default() }.spend(FIRST_SPLIT, |&job| job);
            pieces[0].members.truncate(10 - started);
            pieces[0].members.push(2000);
            assert_eq!(spend(&mut pieces[0], FIRST_SPLIT).len(), if splits { 9 } else { 0 });
        }
    }

    #[test]
    fn a_theft_is_not_taken_for_progress() {
        let members = (0..160).rev().chain([1000]).collect();
        let mut victim =
            Family { members, ..Family::default() }.spend(FIRST_SPLIT, |&job| job).remove(0);
        for mut half in [victim.take_oldest(5), victim] {
            half.members[4] = 2000;
            assert_eq!(spend(&mut half, FIRST_SPLIT).len(), 4);
        }
    }

    #[test]
    fn what_has_split_off_splits_less_often_up_to_a_limit() {
        let mut family = Family { members: vec![0], ..Family::default() };
        for period in [FIRST_SPLIT, FIRST_SPLIT * SPLIT_BACKOFF, LONGEST_SPLIT, LONGEST_SPLIT] {
            family.members.push(1);
            assert!(spend(&mut family, period / 2).is_empty());
            family = family.spend(period / 2, |&job| job).remove(0);
        }
    }
}
