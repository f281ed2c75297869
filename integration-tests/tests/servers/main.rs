//! The connection server, the queue server and their examples.

mod chat;
mod connections;
mod file_server;
mod fixture;
mod queue_tcp;
mod queue_udp;
mod scale;
mod stopping;
