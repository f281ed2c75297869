//! The hooks, by family. Each keeps the rules of [`hook`](crate::hook).

mod batches;
mod child;
mod close;
mod connection;
mod files;
mod fortified;
mod handlers;
mod multiplex;
mod options;
mod read_write;
mod receive;
mod resolve;
mod send;
pub(crate) mod sleep;
mod splice;
mod vectors;

pub(crate) use self::handlers::are_all_wrapped;
pub(crate) use self::options::may_be_overdue;
use crate::hook::Symbol;
use crate::{locks, pthread};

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
        options::SYMBOLS,
        batches::SYMBOLS,
        splice::SYMBOLS,
        files::SYMBOLS,
        handlers::SYMBOLS,
    ];
    families.into_iter().chain(locks::FAMILIES).chain(pthread::FAMILIES).flatten().copied()
}
