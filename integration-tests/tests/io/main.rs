//! Sockets, descriptors and files, and the examples that use them.

mod accounting;
mod as_std;
mod crowds;
mod datagrams;
mod decoder;
mod descriptors;
mod endings;
mod examples;
mod file_accounting;
mod files;
mod files_as_std;
mod fixture;
mod flags;
mod grace;
mod names;
mod poll;
mod saboteur;
mod signals;
mod tcp;
mod tour;
mod unix;
mod waiters;
