//! This crate has two kinds of network server on [`fiber_bridge`].
//!
//! A [`Server`] gives each TCP or Unix connection a fiber, which runs a handler in blocking style:
//!
//! ```
//! use std::io::{self, Read, Write};
//! use std::net::{Shutdown, TcpStream};
//! use std::time::Duration;
//! use fiber_bridge::net::TcpListener;
//! use fiber_bridge_server::{Connection, Server};
//!
//! fn echo(mut connection: Connection) -> io::Result<()> {
//!     let mut writer = connection.writer();
//!     io::copy(&mut connection, &mut writer).map(drop)
//! }
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! let server = Server::builder().max_connections(1_000).serve(listener, echo)?;
//!
//! let mut client = TcpStream::connect(address)?;
//! client.write_all(b"hello")?;
//! client.shutdown(Shutdown::Write)?;
//! assert_eq!(io::read_to_string(client)?, "hello");
//! assert!(server.stop(Duration::from_secs(30)).is_clean());
//! # Ok::<(), io::Error>(())
//! ```
//!
//! A [`queue::Server`] keeps the sockets to itself, and its user deals in events and messages.

#![deny(missing_docs, unsafe_code)]

mod activity;
mod address;
mod admission;
mod connection;
mod incident;
pub mod queue;
mod scratch;
mod settings;
mod stop;
#[allow(unsafe_code)]
mod sys;
mod tcp_options;

pub use address::Address;
pub use connection::{Builder, Connection, Listener, Server, Writer};
pub use incident::Incident;
pub use stop::StopReport;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/servers.md")]
struct Manual;
