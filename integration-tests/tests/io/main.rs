//! Sockets, descriptors and files.

mod fixture;
mod tcp;
