//! What hooks do that has no counterpart on a plain thread.

mod cancellation;
mod epolls;
mod fixture;
mod grace;
mod local_waits;
mod locks;
mod neighbours;
mod processes;
mod resolver;
mod reuse;
mod scope;
mod signals;
