//! Sockets, descriptors and files, and the examples that use them.

mod accounting;
mod as_std;
mod crowds;
mod datagrams;
mod decoder;
mod descriptors;
mod endings;
mod examples;
mod files;
mod fixture;
mod flags;
mod names;
mod poll;
mod signals;
mod tcp;
mod tour;
mod unix;
mod waiters;
