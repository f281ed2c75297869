//! How many more mappings, and how much more address space, stacks may use.
//!
//! `generator` panics when the kernel refuses it a stack, and by then the allocator may be unable
//! to serve the panic. So stacks are refused early, with room left for the rest of the process.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};
use std::{fs, ptr};

use super::StackError;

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

pub(super) struct Ledger {
    limit: usize,
    /// Mappings that were free at the last count.
    free: usize,
    /// The most that stacks can have added since.
    claimed: usize,
    counted_at: Option<Instant>,
    /// Bytes that the last probe showed to be available.
    probed: usize,
}

impl Ledger {
    pub(super) const fn new() -> Self {
        Ledger { limit: DEFAULT_MAX_MAP_COUNT, free: 0, claimed: 0, counted_at: None, probed: 0 }
    }

    /// Makes room for one more stack of `bytes`, which takes two mappings at worst.
    pub(super) fn admit(&mut self, bytes: usize) -> Result<(), StackError> {
        if !self.claim(2, |_| RESERVED_MAPPINGS) {
            return Err(StackError::Mappings { limit: self.limit });
        }
        if self.probed < bytes {
            let wanted = bytes.max(PROBE_BYTES);
            let reserve = (super::roster::reserved() / 2).clamp(RESERVED_BYTES.0, RESERVED_BYTES.1);
            if !can_map(wanted.saturating_add(reserve)) {
                return Err(StackError::AddressSpace { size: bytes });
            }
            self.probed = wanted;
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
        if self.free <= RESERVED_MAPPINGS + self.claimed + 2 {
            self.counted_at = None;
        }
    }

    fn claim(&mut self, mappings: usize, keep: impl Fn(usize) -> usize) -> bool {
        // Others map too, so only half of the room is used before counting again.
        let room = |ledger: &Self| ledger.free.saturating_sub(keep(ledger.limit)) / 2;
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
        let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
        self.limit = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(self.limit);
        self.free = match fs::File::open("/proc/self/maps") {
            Ok(maps) => {
                let lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
                self.limit.saturating_sub(lines.count())
            }
            // Without /proc, or a descriptor to read it with, the worst case has to stand.
            Err(_) => self
                .limit
                .saturating_sub(2 * super::roster::count().min(self.limit))
                .max(self.free.saturating_sub(self.claimed)),
        };
        self.claimed = 0;
        self.counted_at = Some(Instant::now());
    }
}

/// Asks the kernel whether `bytes` more would pass `RLIMIT_AS`, `RLIMIT_DATA` and its overcommit
/// policy.
fn can_map(bytes: usize) -> bool {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, at an address of the kernel's choice, and is never touched.
    unsafe {
        let probe = libc::mmap(ptr::null_mut(), bytes, protection, flags, -1, 0);
        probe != libc::MAP_FAILED && libc::munmap(probe, bytes) == 0
    }
}
