//! The order in which a worker's jobs get their turns.
//!
//! They stand in one *line*, first in, first out, with these exceptions:
//!
//! - When a job spawns others and then waits to join one, those become a *family*, which runs next
//!   and depth first. A tree of jobs then holds as many carriers as it is deep, not as it is wide.
//!   After a slice of turns, the whole family goes to the back of the line as one entry. If it is
//!   wide, each of its members then gets a slice, as if it stood in the line.
//! - Jobs that have woken from a sleep are *due*, and get every other turn. So a long line does
//!   not make timers late, and timers cannot stop the line.
//! - Jobs of high priority go before all others, but let one pass after every few turns.
//! - A job of low priority has to go through the line several times for a turn.

use std::collections::VecDeque;
use std::time::Instant;
use std::{mem, slice};

use super::super::tuning::{FAMILY_SLICE, KEPT_CAPACITY, PRIORITY_FACTOR};
use super::family::Family;
use crate::job::Priority;

/// What a queue needs to know of a job.
pub(in crate::scheduler) trait Queued {
    /// Whether no other worker may take it.
    fn is_bound(&self) -> bool;
    fn is_due(&self) -> bool;
    fn priority(&self) -> Priority;
    /// It rises from one job that a worker spawns to the next.
    fn birth(&self) -> u64;
    /// Its turn is next.
    fn prefetch(&self) {}
}

/// Each kind holds one word, so that an entry is passed in two registers.
enum Entry<T> {
    /// It is not bound, and has normal priority.
    Job(T),
    /// The same, and it has been spawned on this worker.
    Child(T),
    /// It is bound, or has high priority.
    Special(T),
    /// It has low priority, and is to go to the back so many more times.
    Low(Box<(T, u8)>),
    /// It is never empty.
    Family(Box<Family<T>>),
}

pub(super) struct Lanes<T> {
    line: VecDeque<Entry<T>>,
    /// How many of its entries were there when the present turn began, and still are. It is
    /// `usize::MAX` in a turn that has come ahead of a family, whose job must not adopt.
    older: usize,
    high: VecDeque<Entry<T>>,
    /// The turns that `high` has had since another job had one, and how many it may have.
    high_turns: usize,
    high_share: usize,
    due: VecDeque<T>,
    /// What `taken` comes to in the next `pop` if the last turn, but for those of `high`, went to a job that was due.
    due_taken: usize,
    /// The family that is running, and the turns that it has left.
    family: Family<T>,
    slice: usize,
    /// When it came from the line, unless this is its first slice.
    opened_at: Option<Instant>,
    /// How many of its members have yet to get a slice of their own.
    unserved: usize,
    pub(super) len: usize,
    pub(super) bound: usize,
    /// How many have ever left. It wraps around.
    pub(super) taken: usize,
}

/// Jobs on their way from one queue to another.
pub(in crate::scheduler) struct Stolen<T> {
    entries: VecDeque<Entry<T>>,
    pub(super) len: usize,
}

impl<T: Queued> Lanes<T> {
    pub(super) fn new() -> Self {
        let (line, high, due, family) = Default::default();
        let [older, high_turns, high_share, due_taken, slice, unserved, len, bound, taken] = [0; _];
        Lanes {
            line,
            older,
            high,
            high_turns,
            high_share,
            due,
            due_taken,
            family,
            slice,
            opened_at: None,
            unserved,
            len,
            bound,
            taken,
        }
    }

    /// Adds a job that the running one has spawned. It is not bound, and has normal priority.
    #[inline(always)]
    pub(super) fn push_child(&mut self, job: T) {
        self.len += 1;
        self.line.push_back(Entry::Child(job));
    }

    #[inline(always)]
    pub(super) fn push(&mut self, job: T) {
        self.len += 1;
        if job.is_bound() || job.priority() != Priority::Normal {
            self.push_special(job);
        } else if job.is_due() {
            self.due.push_back(job);
        } else {
            self.line.push_back(Entry::Job(job));
        }
    }

    #[inline(never)]
    fn push_special(&mut self, job: T) {
        self.bound += usize::from(job.is_bound());
        match job.priority() {
            Priority::High => self.high.push_back(Entry::Special(job)),
            Priority::Normal => self.line.push_back(Entry::Special(job)),
            Priority::Low => self.line.push_back(Entry::Low(Box::new((job, PRIORITY_FACTOR - 1)))),
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        self.taken = self.taken.wrapping_add(1);
        if (!self.high.is_empty() || !self.due.is_empty())
            && let Some(job) = self.pop_ahead_of_line()
        {
            self.begin_turn_ahead();
            return Some(job);
        }
        let job = match self.family.members.len() {
            len @ 1.. if self.slice > 0 => {
                if len <= self.unserved {
                    (self.slice, self.unserved) = (self.slice.max(FAMILY_SLICE), len - 1);
                }
                self.slice -= 1;
                self.family.members.pop()
            }
            _ => Some(self.pop_line()),
        };
        self.older = self.line.len();
        job
    }

    #[inline(always)]
    fn pop_line(&mut self) -> T {
        if self.opened_at.is_some() || !self.family.members.is_empty() {
            self.end_slice();
        }
        self.slice = FAMILY_SLICE;
        let entry = self.line.pop_front().expect("a job is in some lane");
        if let Some(Entry::Job(next)) = self.line.front() {
            next.prefetch();
        }
        match entry {
            Entry::Job(job) | Entry::Child(job) => job,
            other => self.open(other),
        }
    }

    /// The slice is not refilled, or such jobs could keep the line from moving.
    #[inline(never)]
    fn begin_turn_ahead(&mut self) {
        self.older = usize::MAX;
        if self.family.members.is_empty() {
            self.end_slice();
            self.older = self.line.len();
        }
    }

    #[inline(never)]
    fn pop_ahead_of_line(&mut self) -> Option<T> {
        // The length leaves out the job that is being looked for.
        let others = self.len + 1 - self.high.len();
        // However many they are, each gets more turns than any other.
        let share = usize::from(PRIORITY_FACTOR) * self.high.len().div_ceil(others.max(1));
        // It must not grow meanwhile, or jobs that multiply would never use it up.
        self.high_share = if self.high_turns == 0 { share } else { share.min(self.high_share) };
        if others == 0 || self.high_turns < self.high_share {
            self.high_turns += usize::from(others > 0);
            self.due_taken = self.due_taken.wrapping_add(1);
            return self.high.pop_front().map(|entry| self.open(entry));
        }
        self.high_turns = 0;
        let had_last_turn = self.taken == self.due_taken;
        let job = (!had_last_turn || self.due.len() == others).then(|| self.due.pop_front())??;
        self.due_taken = self.taken.wrapping_add(1);
        self.due.front().into_iter().for_each(T::prefetch);
        Some(job)
    }

    /// Returns the job whose turn it is, given the entry that was at the front.
    #[inline(never)]
    fn open(&mut self, mut entry: Entry<T>) -> T {
        loop {
            entry = match entry {
                Entry::Job(job) | Entry::Child(job) => return job,
                Entry::Special(job) => {
                    self.bound -= usize::from(job.is_bound());
                    return job;
                }
                Entry::Low(low) if low.1 == 0 => Entry::Special(low.0),
                Entry::Low(mut low) => {
                    low.1 -= 1;
                    self.line.push_back(Entry::Low(low));
                    self.line.pop_front().expect("one has just been pushed")
                }
                Entry::Family(family) => {
                    let len = family.members.len();
                    (self.family, self.opened_at) = (*family, Some(Instant::now()));
                    self.slice = FAMILY_SLICE.max(len) - 1;
                    self.unserved = if len > FAMILY_SLICE { len - 1 } else { 0 };
                    return self.family.members.pop().expect("a family is never empty");
                }
            };
        }
    }

    #[cold]
    fn end_slice(&mut self) {
        let opened_at = self.opened_at.take();
        self.unserved = 0;
        if self.family.members.is_empty() {
            return self.family.renew();
        }
        let mut family = mem::take(&mut self.family);
        let split_off =
            opened_at.map_or_else(Vec::new, |start| family.spend(start.elapsed(), T::birth));
        self.line.extend(split_off.into_iter().chain([family]).map(Box::new).map(Entry::Family));
    }

    /// Moves the children that this turn has brought into the running family, in their order.
    pub(super) fn adopt(&mut self) {
        let mut passed = Vec::new();
        for _ in self.older..self.line.len() {
            match self.line.pop_back() {
                Some(Entry::Child(job)) => self.family.members.push(job),
                other => passed.extend(other),
            }
        }
        passed.into_iter().rev().for_each(|entry| self.line.push_back(entry));
    }

    /// Takes up to `most` of the jobs that would be reached last, and at most half.
    pub(super) fn steal(&mut self, most: usize) -> Stolen<T> {
        let len = most.min((self.len - self.bound).div_ceil(2));
        let (mut entries, mut left) = (VecDeque::new(), len);
        steal_from(&mut self.line, &mut left, &mut entries);
        if self.older != usize::MAX {
            self.older = self.older.min(self.line.len());
        }
        let due = self.due.drain(self.due.len().saturating_sub(left)..);
        left -= due.len();
        due.rev().for_each(|job| entries.push_front(Entry::Job(job)));
        if left > 0 && !self.family.members.is_empty() {
            entries.push_front(steal_members(&mut self.family, &mut left));
        }
        steal_from(&mut self.high, &mut left, &mut entries);
        self.len -= len;
        self.taken = self.taken.wrapping_add(len);
        Stolen { entries, len }
    }

    pub(super) fn append(&mut self, stolen: Stolen<T>) {
        self.len += stolen.len;
        for entry in stolen.entries {
            let is_high = matches!(&entry, Entry::Special(job) if job.priority() == Priority::High);
            if is_high { &mut self.high } else { &mut self.line }.push_back(entry);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.line.shrink_to(KEPT_CAPACITY);
        self.high.shrink_to(KEPT_CAPACITY);
        self.due.shrink_to(KEPT_CAPACITY);
        self.family.members.shrink_to(KEPT_CAPACITY);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let entries = self.high.iter().chain(&self.line).flat_map(|entry| match entry {
            Entry::Job(job) | Entry::Child(job) | Entry::Special(job) => slice::from_ref(job),
            Entry::Low(low) => slice::from_ref(&low.0),
            Entry::Family(family) => &family.members,
        });
        self.due.iter().chain(&self.family.members).chain(entries)
    }
}

/// Moves up to `left` jobs that are not bound from the back of `lane` to the front of `stolen`.
fn steal_from<T: Queued>(
    lane: &mut VecDeque<Entry<T>>,
    left: &mut usize,
    stolen: &mut VecDeque<Entry<T>>,
) {
    let mut passed = Vec::new();
    while *left > 0
        && let Some(entry) = lane.pop_back()
    {
        match entry {
            Entry::Special(ref job) if job.is_bound() => passed.push(entry),
            Entry::Low(ref low) if low.0.is_bound() => passed.push(entry),
            Entry::Job(_) | Entry::Child(_) | Entry::Special(_) | Entry::Low(_) => {
                stolen.push_front(entry);
                *left -= 1;
            }
            Entry::Family(mut family) => {
                stolen.push_front(steal_members(&mut family, left));
                passed.extend((!family.members.is_empty()).then_some(Entry::Family(family)));
            }
        }
    }
    lane.extend(passed.into_iter().rev());
}

fn steal_members<T>(family: &mut Family<T>, left: &mut usize) -> Entry<T> {
    let count = family.members.len().min(*left);
    *left -= count;
    Entry::Family(Box::new(family.take_oldest(count)))
}
