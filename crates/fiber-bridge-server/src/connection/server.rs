//! A `Server` is the user's handle to the task that accepts connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fiber_bridge::{CancelOnDrop, Promise, fiber, task};

use super::Listener;
use super::supervisor::{Handler, Settings, Supervisor};
use crate::{Address, StopReport, tcp_options};

/// Accepts connections, and runs a handler for each in a fiber of its own.
///
/// A handler's error or panic ends its own connection, and is reported as an
/// [`Incident`](crate::Incident). Dropping the server closes the listener and cancels every
/// handler, without waiting for either: [`stop`](Self::stop) is the graceful way.
///
/// ```
/// use std::io::{self, Write};
/// use std::net::TcpStream;
/// use fiber_bridge_server::Server;
///
/// let server = Server::bind("127.0.0.1:0", |mut connection| connection.write_all(b"hello"))?;
/// let client = TcpStream::connect(server.local_addr().as_tcp().unwrap())?;
/// assert_eq!(io::read_to_string(client)?, "hello");
/// # Ok::<(), io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    address: Address,
    connections: Arc<AtomicUsize>,
    stop: Promise<Duration>,
    supervisor: CancelOnDrop<StopReport>,
}

impl Server {
    pub(super) fn start(
        settings: Settings,
        listener: Listener,
        handler: Handler,
    ) -> io::Result<Self> {
        if let Listener::Tcp(listener) = &listener {
            tcp_options::prepare_listener(listener)?;
        }
        let (address, connections) = (listener.local_addr()?, Arc::<AtomicUsize>::default());
        let (stop, stopped) = Promise::pair();
        let supervisor = Supervisor::new(settings, handler, connections.clone());
        let supervisor = task::spawn(supervisor.run(listener, stopped)).cancel_on_drop();
        Ok(Server { address, connections, stop, supervisor })
    }

    /// The address that it listens on. [`Server`] has an example.
    pub fn local_addr(&self) -> &Address {
        &self.address
    }

    /// How many connections are being served. [`stop`](Self::stop) has an example.
    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Closes the listener, gives the handlers `limit` to finish, and cancels the rest.
    ///
    /// Handlers learn of the stop from [`Connection::wait_for_request`](crate::Connection::wait_for_request) and
    /// [`Connection::is_stopping`](crate::Connection::is_stopping). If the runtime has shut down first, the report is empty.
    ///
    /// ```
    /// let server = fiber_bridge_server::Server::bind("127.0.0.1:0", |_| Ok(()))?;
    /// assert_eq!(server.connections(), 0);
    /// assert!(server.stop(std::time::Duration::from_secs(30)).is_clean());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn stop(self, limit: Duration) -> StopReport {
        fiber::block_on(self.stop_async(limit))
    }

    /// The future of [`stop`](Self::stop).
    ///
    /// # Cancel safety
    ///
    /// Dropping it is dropping the server: the handlers are cancelled at once.
    pub async fn stop_async(self, limit: Duration) -> StopReport {
        let open = self.connections();
        self.stop.set_value(limit);
        // A shutdown of the runtime cancels the handlers together with their supervisor.
        self.supervisor.await.unwrap_or(StopReport { cancelled: open, ..StopReport::default() })
    }

    /// Serves until the runtime shuts down.
    ///
    /// ```
    /// use fiber_bridge::Runtime;
    /// use fiber_bridge_server::Server;
    ///
    /// let runtime = Runtime::builder().workers(1).build()?;
    /// let server = runtime.handle().enter(|| Server::bind("127.0.0.1:0", |_| Ok(())))?;
    /// let serving = std::thread::spawn(move || server.wait());
    /// runtime.shutdown(std::time::Duration::from_secs(30));
    /// assert!(serving.join().is_ok());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn wait(self) {
        fiber::block_on(self.wait_async());
    }

    /// The future of [`wait`](Self::wait). Dropping it is dropping the server.
    pub async fn wait_async(self) {
        let _cancelled = self.supervisor.await;
    }
}
