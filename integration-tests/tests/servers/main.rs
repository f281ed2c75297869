//! The connection server, the queue server and their examples.

mod accounting;
mod chat;
mod connections;
mod file_server;
mod fixture;
mod peers;
mod queue_tcp;
mod queue_udp;
mod scale;
mod stopping;
