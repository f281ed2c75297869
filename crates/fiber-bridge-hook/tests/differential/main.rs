//! Runs each case on a plain thread and in a hooked fiber, and compares what the two saw.

mod children;
mod connections;
mod harness;
mod multiplex;
mod pipes;
mod resolver;
mod sequences;
mod sleeps;
mod sockets;
mod sys;
