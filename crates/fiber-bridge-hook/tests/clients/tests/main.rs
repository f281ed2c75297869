//! Unmodified libraries against real servers, with 200 calls at once on one worker.

mod c_callbacks;
mod c_fixtures;
mod http_server;
mod overlap;
mod pool;
mod sharing;
mod standard;
mod ureq_client;

#[cfg(feature = "system")]
mod system;
