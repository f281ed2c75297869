//! These handles read standard input, and write standard output and standard error.
//!
//! The shell shares these descriptors, so their flags are left alone, and `dup2` may put another file
//! in their place at any time. So nothing about them is remembered: each call asks what kind of file
//! it has, moves what it can without waiting, and otherwise waits with `poll_async`.

#![forbid(unsafe_code)]

mod input;
mod output;
mod wait;

pub use input::{Lines, Stdin, stdin};
pub use output::{Stderr, Stdout, stderr, stdout};
