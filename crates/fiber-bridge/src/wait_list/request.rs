//! What a caller asks of a wait list.

/// How many times a waiter may be woken only to find that a newcomer was quicker.
const RACES: u8 = if cfg!(fiber_bridge_loom) { 1 } else { 4 };

/// What a caller wants, and how it treats those that wait already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) units: usize,
    /// How many more races it may lose.
    pub(super) races: u8,
    pub(super) passive: bool,
    pub(super) urgent: bool,
}

impl Request {
    /// One unit for a `Stream` or a `Sink`, whose user often stops waiting without a sign. Waking it
    /// wakes the next waiter too, who would otherwise have to wait for the notification to lapse.
    pub(crate) const PASSIVE: Self = Self { passive: true, ..Self::barging(1) };

    /// A request that overtakes those that wait.
    pub(crate) const fn barging(units: usize) -> Self {
        Self { units, races: RACES, passive: false, urgent: false }
    }

    /// A request that queues behind them, so that small requests do not starve a large one.
    pub(crate) const fn in_order(units: usize) -> Self {
        Self { races: 0, ..Self::barging(units) }
    }

    /// A request that queues ahead of them, because they wait for what its owner holds.
    pub(crate) const fn urgent(units: usize) -> Self {
        Self { urgent: true, ..Self::in_order(units) }
    }

    pub(crate) const fn is_in_order(self) -> bool {
        self.races == 0
    }
}
