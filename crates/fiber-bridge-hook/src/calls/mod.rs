//! The hooks of the calls that wait for a descriptor, a child, a name or a time, with a file for each
//! family. Each keeps the rules of [`hook`](crate::hook).
//!
//! A hook first makes its call in a form that cannot block. If that finds nothing to do, it waits
//! through [`blocked`](crate::blocked) and tries again. `transfer` is that loop for the calls on one
//! descriptor, and `multiplex` has the one for several. A call with no readiness to wait for hands
//! its worker over, and blocks.
//!
//! `close`, `options` and `handlers` never wait. They watch, on every thread, for what the others
//! have to know. A new hook goes into its family's `hooks!`, and a new family into [`FAMILIES`].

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
mod replies;
mod resolve;
mod send;
mod sleep;
mod splice;
mod transfer;
mod vectors;

use crate::hook::Symbol;

pub(crate) static FAMILIES: [&[&Symbol]; 15] = [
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
