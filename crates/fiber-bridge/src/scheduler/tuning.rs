//! The scheduler's constants, each with its reason.

use std::time::Duration;

/// How often a busy worker looks for events and due timers. A look costs a system call.
pub(super) const DRIVE_PERIOD: Duration = Duration::from_micros(250);
/// The most turns between two readings of the clock, each of which costs as much as a short turn.
pub(crate) const MAX_STRIDE: u32 = 128;
/// How often a busy worker compares its queue with another's.
pub(super) const BALANCE_PERIOD: Duration = Duration::from_millis(2);
/// How often a busy worker puts its idle carriers where the reclaimer can reach them.
pub(super) const FLUSH_PERIOD: Duration = Duration::from_secs(1);
/// The most jobs that a worker takes from the injector at a time, so that others get their share.
pub(super) const INJECTED_BATCH: usize = 64;

/// The turns that a family gets before it goes to the back of the line, unless it has more members.
/// Fewer would keep more parents suspended at once, and more would delay the line.
pub(super) const FAMILY_SLICE: usize = 64;
/// How long a family runs before it splits. That is so many times longer for each split that it comes
/// from, up to a limit, unless its siblings are stuck. Shorter times would have a large tree hold more carriers.
pub(super) const FIRST_SPLIT: Duration = Duration::from_millis(10);
pub(super) const SPLIT_BACKOFF: u32 = 8;
pub(super) const LONGEST_SPLIT: Duration = Duration::from_millis(640);
/// The most families that one split makes. More siblings than that share them.
pub(super) const MOST_PIECES: usize = 16;
/// How many turns a job gets for each one of a job with the next lower priority.
pub(super) const PRIORITY_FACTOR: u8 = 4;
/// Entries that an empty queue or registry keeps room for.
pub(super) const KEPT_CAPACITY: usize = 4096;

/// How long a queue must stay behind before it is stolen from. Partners that only pass messages
/// empty theirs sooner, and so stay together. The thief sleeps meanwhile, in case it has displaced
/// the owner from its core.
pub(super) const STEAL_AFTER: Duration = Duration::from_micros(100);
/// The longest nap while others are busy but keep up. It stays below epoll's millisecond.
pub(super) const LONGEST_NAP: Duration = Duration::from_micros(900);
/// How long a worker spins for a job from another thread, if its last one came that soon.
pub(super) const SPIN: Duration = Duration::from_micros(100);

/// How long a spare thread stays. It is long against the cost of starting one.
pub(super) const SPARE_KEEP_ALIVE: Duration = Duration::from_secs(2);
