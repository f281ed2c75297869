//! The clients that need Debian's libraries or servers. `.ci/steps/hook` runs these.

mod cxx;
mod https;
mod interpreters;
mod libcurl;
mod logging;
mod plain_http;
mod postgresql;
mod redis_clients;
mod sqlite;

/// The port on loopback of a server that was started for these tests.
fn port(variable: &str) -> u16 {
    let port = std::env::var(variable).ok().and_then(|port| port.parse().ok());
    port.unwrap_or_else(|| panic!("{variable} is not set; .ci/steps/hook starts the servers"))
}
