//! Sockets, descriptors and files.

mod descriptors;
mod files;
mod fixture;
mod poll;
mod signals;
mod tcp;
