//! Measures fiber-bridge beside tokio, may, OS threads and Go. `docs/benchmark.md` gives the method.
//!
//! A [`workload`] is written once in blocking style and once as async code, over the two traits of
//! [`system`], and once more in Go. It describes itself as a [`row`]. The [`runner`] takes each
//! [`sample`] in a process of its own, and [`report`] turns the samples into tables and a chart.

mod child;
mod gauge;
pub mod report;
pub mod row;
pub mod runner;
pub mod sample;
pub mod setup;
pub mod system;
pub mod tool;
pub mod workload;
