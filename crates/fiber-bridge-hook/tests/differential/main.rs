//! Runs each case on a plain thread and in a hooked fiber, and compares what the two saw.

mod batches;
mod c11;
mod children;
mod connections;
mod files;
mod futexes;
mod harness;
mod multiplex;
mod owned_locks;
mod pipes;
mod pthread;
mod pthread_locks;
mod pthread_waits;
mod resolver;
mod rust_locks;
mod sequences;
mod sleeps;
mod sockets;
mod splices;
mod sys;
mod timeouts;
