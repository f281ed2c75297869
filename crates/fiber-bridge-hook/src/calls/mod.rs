//! The hooks, by family. Each keeps the rules of [`hook`](crate::hook).

mod child;
mod close;
mod connection;
mod fortified;
mod handlers;
mod low_water;
mod multiplex;
mod read_write;
mod receive;
mod resolve;
mod send;
mod sleep;
mod vectors;

pub(crate) use self::handlers::are_all_wrapped;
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
        handlers::SYMBOLS,
    ];
    families.into_iter().flatten().copied()
}
