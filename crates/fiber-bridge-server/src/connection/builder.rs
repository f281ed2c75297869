//! A connection server's settings.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use fiber_bridge::net::{TcpListener, ToSocketAddrs};

use super::supervisor::Settings;
use super::transport::Timeouts;
use super::{Connection, Listener, Server};
use crate::Incident;
use crate::settings::refuse_zero;

/// Settings for a [`Server`].
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::net::TcpListener;
/// use fiber_bridge_server::Server;
///
/// let server = Server::builder()
///     .max_connections(500)
///     .io_timeout(Duration::from_secs(10))
///     .on_incident(|incident| eprintln!("{incident}"))
///     .serve(TcpListener::bind("127.0.0.1:0")?, |_connection| Ok(()))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder(Settings);

impl Builder {
    /// Returns the default settings.
    pub fn new() -> Builder {
        Builder(Settings {
            max_connections: 10_000,
            timeouts: Timeouts { idle: Duration::from_secs(300), io: Duration::MAX },
            report: Arc::new(Incident::log),
        })
    }

    /// Limits how many handlers run at once. Further clients are not accepted, and so wait in the
    /// kernel's backlog. The default is 10,000.
    pub fn max_connections(self, count: usize) -> Self {
        Builder(Settings { max_connections: count, ..self.0 })
    }

    /// Makes a read or write fail once it has waited this long with no byte moving in either
    /// direction. A client that is taking what was written counts as moving bytes. The default
    /// is five minutes, and [`Duration::MAX`] is no limit.
    pub fn idle_timeout(self, limit: Duration) -> Self {
        Builder(Settings { timeouts: Timeouts { idle: limit, ..self.0.timeouts }, ..self.0 })
    }

    /// Makes a read or write fail once it has waited this long, whatever moves in the other
    /// direction. A write waits on while the client is taking bytes, and
    /// [`Connection::wait_for_request`] is exempt. By default there is no limit.
    pub fn io_timeout(self, limit: Duration) -> Self {
        Builder(Settings { timeouts: Timeouts { io: limit, ..self.0.timeouts }, ..self.0 })
    }

    /// Sends each [`Incident`] to `report`, and not to the log or standard error.
    ///
    /// No connection is accepted while it runs, so it should return soon.
    pub fn on_incident(self, report: impl Fn(Incident) + Send + Sync + 'static) -> Self {
        Builder(Settings { report: Arc::new(report), ..self.0 })
    }

    /// Starts to serve on the current runtime, and returns at once.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, naming the setting, if one is zero.
    pub fn serve<H>(self, listener: impl Into<Listener>, handler: H) -> io::Result<Server>
    where
        H: Fn(Connection) -> io::Result<()> + Send + Sync + 'static,
    {
        refuse_zero([
            ("max_connections", self.0.max_connections == 0),
            ("idle_timeout", self.0.timeouts.idle.is_zero()),
            ("io_timeout", self.0.timeouts.io.is_zero()),
        ])?;
        Server::start(self.0, listener.into(), Arc::new(handler))
    }
}

impl Default for Builder {
    fn default() -> Self {
        Builder::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("max_connections", &self.0.max_connections)
            .field("timeouts", &self.0.timeouts)
            .finish_non_exhaustive()
    }
}

impl Server {
    /// Returns the default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Serves TCP on an address, with the default settings.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound.
    #[track_caller]
    pub fn bind<H>(address: impl ToSocketAddrs, handler: H) -> io::Result<Server>
    where
        H: Fn(Connection) -> io::Result<()> + Send + Sync + 'static,
    {
        Builder::new().serve(TcpListener::bind(address)?, handler)
    }
}
