//! The connection server: a fiber for each connection.

mod builder;
mod link;
mod server;
mod socket;
mod stream;
mod supervisor;

pub use builder::Builder;
pub use server::Server;
pub use socket::{Address, Listener};
pub use stream::{Connection, Writer};
