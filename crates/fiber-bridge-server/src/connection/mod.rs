//! The connection server gives each connection a fiber.
//!
//! A [`Server`] is the handle of one task, the supervisor, which accepts connections, starts their
//! handlers and carries out a stop. A handler holds a [`Connection`], which buffers reads. Under
//! that and its [`Writer`]s lies one transport, which applies the timeouts to the socket.

mod builder;
mod server;
mod socket;
mod stream;
mod supervisor;
mod transport;

pub use builder::Builder;
pub use server::Server;
pub use socket::Listener;
pub use stream::{Connection, Writer};
