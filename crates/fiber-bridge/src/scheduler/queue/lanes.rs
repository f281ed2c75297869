//! The order in which a worker's jobs get their turns.
//!
//! They stand in one *line*, first in, first out, with these exceptions:
//!
//! - The *children* that a job spawns get in line when its turn ends. If it then waits to join one,
//!   they become a *family* instead, which runs next and depth first. A tree of jobs then holds as
//!   many carriers as it is deep, not as it is wide.
//!   After a slice of turns, the whole family goes to the back of the line as one entry. If it is
//!   wide, each of its members then gets a slice, as if it stood in the line.
//! - Jobs that have woken from a sleep are *due*, and get every other turn. So a long line does
//!   not make timers late, and timers cannot stop the line.
//! - Jobs of high priority go before all others, but let one pass after every few turns.
//! - A job of low priority has to go through the line several times for a turn.

use std::collections::VecDeque;
use std::hint::cold_path;
use std::time::Instant;
use std::{mem, slice};

use super::super::tuning::{FAMILY_SLICE, KEPT_CAPACITY, PRIORITY_FACTOR};
use super::family::Family;
use super::lookahead::{Lookahead, Prefetch};
use crate::job::Priority;

/// What a queue needs to know of a job.
pub(in crate::scheduler) trait Queued: Prefetch {
    /// Whether no other worker may take it.
    fn is_bound(&self) -> bool;
    fn is_due(&self) -> bool;
    fn priority(&self) -> Priority;
    /// It rises from one job that a worker spawns to the next.
    fn birth(&self) -> u64;
}

/// Each kind holds one word, so that an entry is passed in two registers.
enum Entry<T> {
    /// It is not bound, and has normal priority.
    Job(T),
    /// It is bound, or has high priority.
    Special(T),
    /// It has low priority, and is to go to the back so many more times.
    Low(Box<(T, u8)>),
    /// It is never empty.
    Family(Box<Family<T>>),
}

impl<T> Entry<T> {
    fn job(&self) -> Option<&T> {
        if let Entry::Job(job) = self { Some(job) } else { None }
    }
}

pub(super) struct Lanes<T> {
    line: VecDeque<Entry<T>>,
    /// What the present turn has spawned. They are not bound, and have normal priority.
    children: Vec<T>,
    high: VecDeque<Entry<T>>,
    /// How many turns in a row `high` may have.
    high_share: u32,
    due: VecDeque<T>,
    ahead: Ahead,
    /// The family that is running, and the turns that it has left.
    family: Family<T>,
    slice: usize,
    /// When it came from the line, unless this is its first slice.
    opened_at: Option<Instant>,
    /// How many of its members have yet to get a slice of their own.
    unserved: usize,
    line_lookahead: Lookahead,
    due_lookahead: Lookahead,
}

/// The turns that have gone ahead of the line since it last had one.
#[derive(Clone, Copy, Default)]
struct Ahead {
    /// How many in a row have been for `high`.
    high_turns: u32,
    has_served_due: bool,
    /// Whether the present one has come ahead of a family, so that its job must not adopt.
    interrupts_family: bool,
}

/// Jobs on their way from one queue to another.
pub(in crate::scheduler) struct Stolen<T> {
    entries: VecDeque<Entry<T>>,
    pub(super) len: usize,
}

impl<T: Queued> Lanes<T> {
    pub(super) fn new() -> Self {
        let (line, children, high, high_share, due, ahead, family) = Default::default();
        let (slice, opened_at, unserved, line_lookahead, due_lookahead) = Default::default();
        Lanes {
            line,
            children,
            high,
            high_share,
            due,
            ahead,
            family,
            slice,
            opened_at,
            unserved,
            line_lookahead,
            due_lookahead,
        }
    }

    /// Adds a job that the running one has spawned. It is not bound, and has normal priority.
    #[inline(always)]
    pub(super) fn push_child(&mut self, job: T) {
        self.children.push(job);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, job: T) {
        if job.is_bound() || job.priority() != Priority::Normal || job.is_due() {
            cold_path();
            self.push_special(job);
        } else {
            self.line.push_back(Entry::Job(job));
        }
    }

    #[inline(never)]
    fn push_special(&mut self, job: T) {
        match job.priority() {
            Priority::High => self.high.push_back(Entry::Special(job)),
            Priority::Normal if job.is_bound() => self.line.push_back(Entry::Special(job)),
            Priority::Normal => self.due.push_back(job),
            Priority::Low => self.line.push_back(Entry::Low(Box::new((job, PRIORITY_FACTOR - 1)))),
        }
    }

    /// Has the children of the turn that is ending run next, in their order.
    pub(super) fn adopt(&mut self) {
        if !self.ahead.interrupts_family {
            self.family.members.extend(self.children.drain(..).rev());
        }
    }

    /// Puts the children of the turn that has ended in line, unless they have been adopted.
    #[inline(always)]
    pub(super) fn end_turn(&mut self) {
        if !self.children.is_empty() {
            cold_path();
            self.line_up_children();
        }
    }

    #[inline(never)]
    fn line_up_children(&mut self) {
        self.line.extend(self.children.drain(..).map(Entry::Job));
    }

    /// Follows [`end_turn`](Self::end_turn). `len` says how many jobs there are, which is not zero.
    #[inline(always)]
    pub(super) fn pop(&mut self, len: impl FnOnce() -> usize) -> T {
        if (!self.high.is_empty() || !self.due.is_empty())
            && let Some(job) = self.pop_ahead_of_line(len())
        {
            return job;
        }
        self.ahead = Ahead::default();
        let members = self.family.members.len();
        if members == 0 || self.slice == 0 {
            return self.pop_line();
        }
        if members <= self.unserved {
            (self.slice, self.unserved) = (self.slice.max(FAMILY_SLICE), members - 1);
        }
        self.slice -= 1;
        self.family.members.pop().expect("it has members")
    }

    #[inline(always)]
    fn pop_line(&mut self) -> T {
        if self.opened_at.is_some() || !self.family.members.is_empty() {
            self.end_slice();
        }
        self.slice = FAMILY_SLICE;
        let entry = self.line.pop_front().expect("a job is in some lane");
        if let Some(Entry::Job(next)) = self.line.front() {
            self.line_lookahead.prepare(next, || self.line.iter().map(Entry::job));
        }
        match entry {
            Entry::Job(job) => job,
            other => self.open(other),
        }
    }

    #[cold]
    #[inline(never)]
    fn pop_ahead_of_line(&mut self, len: usize) -> Option<T> {
        let others = len - self.high.len();
        // However many they are, each gets more turns than any other.
        let share = usize::from(PRIORITY_FACTOR) * self.high.len().div_ceil(others.max(1));
        let share = share.try_into().unwrap_or(u32::MAX);
        // It must not grow meanwhile, or jobs that multiply would never use it up.
        self.high_share = match self.ahead.high_turns {
            0 => share,
            _ => share.min(self.high_share),
        };
        let job = if others == 0 || self.ahead.high_turns < self.high_share {
            self.ahead.high_turns += u32::from(others > 0);
            self.high.pop_front().map(|entry| self.open(entry))?
        } else if !self.ahead.has_served_due || self.due.len() == others {
            (self.ahead.high_turns, self.ahead.has_served_due) = (0, true);
            let job = self.due.pop_front()?;
            if let Some(next) = self.due.front() {
                self.due_lookahead.prepare(next, || self.due.iter().map(Some));
            }
            job
        } else {
            return None;
        };
        // The slice is not refilled, or such jobs could keep the line from moving.
        self.ahead.interrupts_family = !self.family.members.is_empty();
        if !self.ahead.interrupts_family {
            self.end_slice();
        }
        Some(job)
    }

    /// Returns the job whose turn it is, given the entry that was at the front.
    #[cold]
    #[inline(never)]
    fn open(&mut self, mut entry: Entry<T>) -> T {
        loop {
            entry = match entry {
                Entry::Job(job) | Entry::Special(job) => return job,
                Entry::Low(low) if low.1 == 0 => return low.0,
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

    /// Takes the `len` jobs that would be reached last. So many must be there that are not bound.
    pub(super) fn steal(&mut self, len: usize) -> Stolen<T> {
        let children = self.children.drain(self.children.len().saturating_sub(len)..);
        let mut entries: VecDeque<_> = children.map(Entry::Job).collect();
        let mut left = len - entries.len();
        steal_from(&mut self.line, &mut left, &mut entries);
        let due = self.due.drain(self.due.len().saturating_sub(left)..);
        left -= due.len();
        due.rev().for_each(|job| entries.push_front(Entry::Job(job)));
        if left > 0 && !self.family.members.is_empty() {
            entries.push_front(steal_members(&mut self.family, &mut left));
        }
        steal_from(&mut self.high, &mut left, &mut entries);
        Stolen { entries, len }
    }

    pub(super) fn append(&mut self, stolen: Stolen<T>) {
        for entry in stolen.entries {
            let is_high = matches!(&entry, Entry::Special(job) if job.priority() == Priority::High);
            if is_high { &mut self.high } else { &mut self.line }.push_back(entry);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.line.shrink_to(KEPT_CAPACITY);
        self.children.shrink_to(KEPT_CAPACITY);
        self.high.shrink_to(KEPT_CAPACITY);
        self.due.shrink_to(KEPT_CAPACITY);
        self.family.members.shrink_to(KEPT_CAPACITY);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let entries = self.high.iter().chain(&self.line).flat_map(|entry| match entry {
            Entry::Job(job) | Entry::Special(job) => slice::from_ref(job),
            Entry::Low(low) => slice::from_ref(&low.0),
            Entry::Family(family) => &family.members,
        });
        self.due.iter().chain(&self.family.members).chain(entries).chain(&self.children)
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
            Entry::Job(_) | Entry::Special(_) | Entry::Low(_) => {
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
