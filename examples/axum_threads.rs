//! An axum service whose handlers block, thousands at once, on a handful of kernel threads.
//!
//! ```text
//! cargo run --release --example axum_threads --features axum [ADDR [PRICE_SERVICE]]
//! wrk -c 5000 -d 10 --timeout 10 http://127.0.0.1:3000/quotes/cake
//! grep Threads /proc/$(pidof axum_threads)/status
//! ```
//!
//! Each handler calls a synchronous trait, which waits for `reqwest`. tokio lends it one of its
//! threads for that. With the attribute on `main` those are fibers, so their limit can be raised.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use fiber_bridge::fiber;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// An interface from before async, which the rest of the program is written against.
trait Prices: Send + Sync {
    fn price(&self, item: &str) -> Result<u64, Error>;
}

struct RemotePrices {
    client: reqwest::Client,
    service: String,
}

impl Prices for RemotePrices {
    fn price(&self, item: &str) -> Result<u64, Error> {
        let request = self.client.get(format!("http://{}/prices", self.service));
        let text = fiber::block_on(async {
            request.query(&[("item", item)]).send().await?.error_for_status()?.text().await
        });
        Ok(text?.trim().parse()?)
    }
}

async fn quote(
    State(prices): State<Arc<dyn Prices>>,
    Path(item): Path<String>,
) -> Result<String, (StatusCode, String)> {
    let price = prices.price(&item).map_err(|why| (StatusCode::BAD_GATEWAY, format!("{why}\n")))?;
    Ok(format!("{item}: {price}\n"))
}

/// A slow price service. It is in this process only so that the example needs no other.
async fn price() -> &'static str {
    tokio::time::sleep(Duration::from_secs(1)).await;
    "5"
}

async fn serve(address: String, service: Option<String>) -> Result<(), Error> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address.parse()?)?;
    let listener = socket.listen(4096)?;
    let address = listener.local_addr()?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let prices = RemotePrices { client, service: service.unwrap_or(address.to_string()) };
    let app = Router::new().route("/quotes/{item}", get(quote)).route("/prices", get(price));
    println!("listening on {address}");
    Ok(axum::serve(listener, app.with_state(Arc::new(prices) as Arc<dyn Prices>)).await?)
}

#[fiber_bridge_hook::virtual_threads]
fn main() -> Result<(), Error> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().unwrap_or("127.0.0.1:3000".into());
    runtime()?.block_on(serve(address, arguments.next()))
}

/// `#[tokio::main]` would do, but for its limit of 512 calls that block.
fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().max_blocking_threads(100_000).enable_all().build()
}
