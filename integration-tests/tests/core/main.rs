//! The scheduler, waiting, cancellation, timers and stacks.

mod block_on;
mod blocking_pool;
mod caller;
mod cancellation;
mod current_runtime;
mod fairness;
mod forking;
mod hand_over;
mod handles;
mod hosted;
mod identity;
mod limits;
mod locals;
mod overflow;
mod panics;
mod park;
mod paused;
mod process_wide;
mod promises;
mod shielding;
mod shutdown;
mod spawning;
mod timeout;
mod timers;
mod watchdog;
