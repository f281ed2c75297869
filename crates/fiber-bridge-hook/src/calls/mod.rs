//! The hooks, by family. Each keeps the rules of [`hook`](crate::hook).

mod child;
mod close;
mod connection;
mod fortified;
mod low_water;
mod multiplex;
mod read_write;
mod receive;
mod resolve;
mod send;
mod sleep;
mod vectors;

use crate::hook::Symbol;

/// Every function that is hooked.
pub(crate) fn symbols() -> impl Iterator<Item = &'static Symbol> {
    let families = [
        read_write::SYMBOLS,
        receive::SYMBOLS,
        send::SYMBOLS,
        connection::SYMBOLS,
        multiplex::SYMBOLS,
        sleep::SYMBOLS,
        child::SYMBOLS,
        resolve::SYMBOLS,
        fortified::SYMBOLS,
        close::SYMBOLS,
        low_water::SYMBOLS,
    ];
    families.into_iter().flatten().copied()
}
