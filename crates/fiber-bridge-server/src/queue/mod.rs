//! This server puts TCP and UDP behind queues, for callers who never want to touch a socket.
//!
//! Each peer is a [`Session`] with an inbound and an outbound queue, both bounded in bytes. Tasks
//! on the runtime move bytes between those and the sockets. A [`Server`] tells of its sessions by
//! [`Event`]s. Every handle works from a plain thread, a fiber or a task.
//!
//! ```
//! use fiber_bridge_server::queue::{Event, Server, Session};
//!
//! let server = Server::new();
//! let address = server.listen_tcp("127.0.0.1:0")?;
//! std::thread::spawn(move || {
//!     while let Some(event) = server.next_event() {
//!         if let Event::Data(session) = event {
//!             while let Some(bytes) = session.try_recv() {
//!                 let _gone = session.send(&bytes.to_ascii_uppercase());
//!             }
//!         }
//!     }
//! });
//!
//! let client = Session::connect_tcp(address)?;
//! client.send(b"a")?;
//! assert_eq!(client.recv()?.unwrap(), b"A");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | | TCP | UDP |
//! |---|---|---|
//! | A session is | a connection | a peer's address, with the one that it calls |
//! | A message is | the bytes that have come, with no boundaries | one datagram |
//! | When the inbound queue is full | reading stops, which holds the peer back | datagrams are [dropped](Dropped) |
//! | At [`max_sessions`](Builder::max_sessions) | clients wait to be accepted | new peers' datagrams are dropped |
//! | A silent peer [expires](Builder::idle_timeout) by default | never | after a minute, if it called us |

mod builder;
mod byte_queue;
mod driver;
mod dropped;
mod event;
mod opener;
mod protocol;
mod server;
mod session;
mod shared;
mod state;
mod tcp;
mod udp;

pub use builder::Builder;
pub use dropped::Dropped;
pub use event::Event;
pub use protocol::Protocol;
pub use server::Server;
pub use session::Session;
