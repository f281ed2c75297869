//! Counts of lost datagrams.

/// How many datagrams were dropped, by cause. What the kernel or the network drops is not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// Received, with no room for them in the session's inbound queue.
    pub queue_full: u64,
    /// Received from a new peer at [`max_sessions`](super::Builder::max_sessions).
    pub no_session: u64,
    /// Queued to be sent, but refused by the kernel or still there when the session failed.
    pub unsent: u64,
}
