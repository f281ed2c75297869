//! Stackful fibers, async tasks and threads on one scheduler.
