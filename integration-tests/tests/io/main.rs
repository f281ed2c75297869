//! Sockets, descriptors and files, and the examples that use them.

mod datagrams;
mod decoder;
mod descriptors;
mod endings;
mod examples;
mod files;
mod fixture;
mod names;
mod poll;
mod signals;
mod tcp;
mod tour;
mod unix;
mod waiters;
