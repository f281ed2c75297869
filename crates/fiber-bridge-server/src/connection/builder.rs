//! The builder collects a connection server's settings, checks them and starts it.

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
/// use fiber_bridge_server::Builder;
///
/// let server = Builder::new()
///     .max_connections(500)
///     .idle_timeout(Duration::from_secs(60))
///     .io_timeout(Duration::from_secs(10))
///     .serve(TcpListener::bind("127.0.0.1:0")?, |_connection| Ok(()))?;
/// assert_eq!(server.connections(), 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder(Settings);

impl Builder {
    /// Returns the default settings. [`Builder`] has an example.
    pub fn new() -> Builder {
        Builder(Settings {
            max_connections: 10_000,
            timeouts: Timeouts { idle: Duration::from_secs(300), io: Duration::MAX },
            report: Arc::new(Incident::log),
        })
    }

    /// Limits how many handlers run at once. Further clients are not accepted, and so wait in the
    /// kernel's backlog. The default is 10,000. [`Builder`] has an example.
    pub fn max_connections(self, count: usize) -> Self {
        Builder(Settings { max_connections: count, ..self.0 })
    }

    /// Makes a read or write fail once it has waited this long with no byte moving in either
    /// direction. A client that is taking what was written counts as moving bytes. The default
    /// is five minutes, and [`Duration::MAX`] is no limit. [`Builder`] has an example.
    pub fn idle_timeout(self, limit: Duration) -> Self {
        Builder(Settings { timeouts: Timeouts { idle: limit, ..self.0.timeouts }, ..self.0 })
    }

    /// Makes a read or write fail once it has waited this long, whatever moves in the other
    /// direction. A write waits on while the client is taking bytes, and
    /// [`Connection::wait_for_request`] is exempt. By default there is no limit.
    /// [`Builder`] has an example.
    pub fn io_timeout(self, limit: Duration) -> Self {
        Builder(Settings { timeouts: Timeouts { io: limit, ..self.0.timeouts }, ..self.0 })
    }

    /// Sends each [`Incident`] to `report`, and not to the log or standard error.
    ///
    /// No connection is accepted while it runs, so it should return soon.
    ///
    /// ```
    /// use std::{io, net::{TcpListener, TcpStream}};
    /// use fiber_bridge_server::{Incident, Server};
    ///
    /// let (report, incidents) = fiber_bridge::channel::unbounded();
    /// let server = Server::builder()
    ///     .on_incident(move |incident| _ = report.send(incident))
    ///     .serve(TcpListener::bind("127.0.0.1:0")?, |_| Err(io::Error::other("out of tea")))?;
    /// TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
    /// assert!(matches!(incidents.recv(), Ok(Incident::Error(..))));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn on_incident(self, report: impl Fn(Incident) + Send + Sync + 'static) -> Self {
        Builder(Settings { report: Arc::new(report), ..self.0 })
    }

    /// Starts to serve on the current runtime, and returns at once. [`Builder`] has an example.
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
    /// Returns the default settings. [`Builder::on_incident`] has an example.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Serves TCP on an address, with the default settings.
    /// [`Builder::on_incident`] has an example.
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
