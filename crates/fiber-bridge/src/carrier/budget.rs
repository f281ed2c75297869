//! How many more mappings, and how much more address space, stacks may use.
//!
//! `generator` panics when the kernel refuses it a stack, and by then the allocator may be unable
//! to serve the panic. So stacks are refused early, with room left for the rest of the process.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::error::CarrierError;
use crate::sys::lock::Mutex;
use crate::sys::memory;

/// Stacks merge only if they are made one at a time, so this lock is held while one is mapped.
pub(super) static BUDGET: Mutex<Budget> = Mutex::new(Budget::new());

/// How many stacks exist, in use or pooled, and the bytes of address space that they have.
pub(crate) static STACKS: AtomicUsize = AtomicUsize::new(0);
pub(crate) static RESERVED: AtomicUsize = AtomicUsize::new(0);

const DEFAULT_MAX_MAP_COUNT: usize = 65_530;
/// Mappings left for the allocator, threads and libraries.
const RESERVED_MAPPINGS: usize = 2048;
/// Address space that is probed for at a time.
const PROBE_BYTES: usize = 32 << 20;
/// Address space that is left for others: half of what stacks have, within these bounds. Printing
/// one backtrace can take a hundred megabytes of it.
const RESERVED_BYTES: (usize, usize) = (32 << 20, 256 << 20);
/// Counting reads a line per mapping, so a refusal stands for this long.
const RECOUNT_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Budget {
    limit: usize,
    /// Mappings that were free at the last count.
    free: usize,
    /// The most that stacks can have added since.
    claimed: usize,
    counted_at: Option<Instant>,
    /// Bytes that the last probe showed to be available.
    probed: usize,
    /// The bytes of stacks that have been made since the last one with a guard page of its own.
    pub(super) merged_bytes: usize,
}

impl Budget {
    const fn new() -> Self {
        Budget {
            limit: DEFAULT_MAX_MAP_COUNT,
            free: 0,
            claimed: 0,
            counted_at: None,
            probed: 0,
            merged_bytes: 0,
        }
    }

    /// Makes room for one more stack of `size`, which takes so many `mappings` at worst.
    pub(super) fn admit(&mut self, size: usize, mappings: usize) -> Result<(), CarrierError> {
        if !self.claim(mappings, |_| RESERVED_MAPPINGS) {
            return Err(CarrierError::Mappings { limit: self.limit });
        }
        let bytes = size + 2 * *memory::PAGE;
        if self.probed < bytes {
            let reserve = (RESERVED.load(Relaxed) / 2).clamp(RESERVED_BYTES.0, RESERVED_BYTES.1);
            let probe = |wanted, reserve| memory::probe(wanted + reserve).map(|()| wanted);
            let is_locked = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
            // Under a limit, one arena of the allocator may take all that was seen before.
            let ahead = if memory::is_address_space_limited() { 0 } else { PROBE_BYTES };
            // What may be locked is seldom as much as the reserve.
            let probed = probe(bytes.max(ahead), reserve)
                .or_else(|error| probe(bytes, if is_locked(&error) { 0 } else { reserve }));
            self.probed = probed.map_err(|error| match is_locked(&error) {
                true => CarrierError::LockedMemory { size },
                false => CarrierError::AddressSpace { size },
            })?;
        }
        self.probed -= bytes;
        Ok(())
    }

    /// Whether a mapping may be split to unmap `stacks` neighbours from its middle. Short runs give
    /// little back, so they may use only the first quarter of the limit.
    pub(super) fn admit_split(&mut self, stacks: usize) -> bool {
        self.claim(1, |limit| if stacks < 64 { limit / 4 * 3 } else { RESERVED_MAPPINGS })
    }

    /// Notes that mappings were given back, so that an earlier refusal is looked at again.
    pub(super) fn released(&mut self) {
        if self.free <= RESERVED_MAPPINGS + self.claimed + 8 {
            self.counted_at = None;
        }
    }

    fn claim(&mut self, mappings: usize, keep: impl Fn(usize) -> usize) -> bool {
        // Others map too, so only half of the room is used before counting again.
        let room = |budget: &Self| budget.free.saturating_sub(keep(budget.limit)) / 2;
        if self.claimed + mappings > room(self) {
            let recent = self.counted_at.is_some_and(|at| at.elapsed() < RECOUNT_AFTER);
            if self.claimed > 0 || !recent {
                self.count();
            }
            if mappings > room(self) {
                return false;
            }
        }
        self.claimed += mappings;
        true
    }

    fn count(&mut self) {
        self.limit = memory::max_mappings().unwrap_or(self.limit);
        self.free = match memory::mappings() {
            Some(mappings) => self.limit.saturating_sub(mappings),
            // Without /proc, or a descriptor to read it with, the worst case has to stand.
            None => self
                .limit
                .saturating_sub(2 * STACKS.load(Relaxed).min(self.limit))
                .max(self.free.saturating_sub(self.claimed)),
        };
        self.claimed = 0;
        self.counted_at = Some(Instant::now());
    }
}
