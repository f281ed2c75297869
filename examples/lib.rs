//! The examples are the other files of this folder: `cargo run --release --example NAME`.
