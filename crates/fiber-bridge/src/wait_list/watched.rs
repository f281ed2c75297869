//! What the rescuer needs of a wait list.

/// A queue as the rescuer sees it.
pub(super) trait Watched: Send + Sync {
    /// Lets old notifications lapse. Returns whether the queue needs another tick.
    fn tick(&self) -> bool;
}
