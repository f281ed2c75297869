//! Sockets, descriptors and files.

mod descriptors;
mod files;
mod fixture;
mod signals;
mod tcp;
