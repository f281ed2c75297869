//! An axum service with one synchronous corner, and no thread for each request.
//!
//! ```text
//! cargo run --example axum_bridge --features axum [ADDR]
//! printf 'tea,2\ncake,1\n' | curl -T - -X POST http://127.0.0.1:3000/orders
//! curl http://127.0.0.1:3000/quotes/ada/cake
//! ```
//!
//! A fiber feeds the body, as it arrives, to a synchronous CSV reader. For each row that calls a
//! synchronous callback, which asks an async HTTP client for the price.
//!
//! A quote takes no fiber: its handler blocks where it stands, under a `task_local!`. That costs a
//! thread of tokio's pool for as long as it waits.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{self, Body};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use fiber_bridge::io::SyncIo;
use fiber_bridge::{Handle, fiber};
use futures::TryStreamExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::Semaphore;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// The CSV reader holds a whole row, so an endless one must not be let in.
const LONGEST_UPLOAD: u64 = 64 << 20;

/// The synchronous corner. It knows nothing of tokio or of fibers.
fn total(order: impl Read, price_of: impl Fn(&str) -> Result<u64, Error>) -> Result<u64, Error> {
    let mut total = 0u64;
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(order).records() {
        let (item, count): (String, u64) = row?.deserialize(None)?;
        let cost = price_of(&item)?.checked_mul(count);
        total = cost.and_then(|cost| total.checked_add(cost)).ok_or("the total is too large")?;
    }
    Ok(total)
}

async fn order(
    State(prices): State<Arc<Prices>>,
    body: Body,
) -> Result<String, (StatusCode, String)> {
    let body = SyncIo::new(body.into_data_stream().map_err(io::Error::other).into_async_read());
    // The fiber keeps this tokio runtime, so the client can open sockets and spawn from there.
    let fiber = fiber::spawn(move || {
        let mut body = body.take(LONGEST_UPLOAD);
        let total = total(&mut body, |item| fiber::block_on(prices.get(item)));
        if body.limit() == 0 { Err("the order is too long".into()) } else { total }
    });
    // If the client goes away, axum drops this future, and that cancels the fiber.
    match fiber.cancel_on_drop().await {
        Ok(Ok(total)) => Ok(format!("{total}\n")),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("{error}\n"))),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n"))),
    }
}

tokio::task_local!(static CUSTOMER: String);

/// More synchronous code, which reads the request's task-local after it has waited.
fn describe(prices: &Prices, item: &str) -> Result<String, Error> {
    let price = fiber::block_on(prices.get(item))?;
    Ok(CUSTOMER.with(|customer| format!("{item} for {customer}: {price}\n")))
}

async fn quote(
    State(prices): State<Arc<Prices>>,
    Path((customer, item)): Path<(String, String)>,
) -> Result<String, (StatusCode, String)> {
    let quote = CUSTOMER.scope(customer, async { describe(&prices, &item) }).await;
    quote.map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))
}

/// An async client of the price service.
struct Prices {
    service: SocketAddr,
    client: Client<HttpConnector, Body>,
    requests: Semaphore,
}

impl Prices {
    async fn get(&self, item: &str) -> Result<u64, Error> {
        let unknown = || format!("no price for {item:?}").into();
        if !item.chars().all(|letter| letter.is_ascii_alphanumeric()) {
            return Err(unknown());
        }
        let _permit = self.requests.acquire().await?;
        let response =
            self.client.get(format!("http://{}/prices/{item}", self.service).parse()?).await?;
        if !response.status().is_success() {
            return Err(unknown());
        }
        Ok(str::from_utf8(&body::to_bytes(Body::new(response.into_body()), 32).await?)?.parse()?)
    }
}

/// The price service. It is in this process only so that the example needs no other.
async fn price(Path(item): Path<String>) -> Result<&'static str, StatusCode> {
    match item.as_str() {
        "tea" => Ok("3"),
        "cake" => Ok("5"),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

/// How many uploads are waiting in their fibers.
async fn uploads() -> String {
    let workers = Handle::current().metrics().workers;
    format!("{}\n", workers.iter().map(|worker| worker.suspended).sum::<usize>())
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let service = listener.local_addr()?;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let app = Router::new()
        .route("/orders", post(order))
        .route("/quotes/{customer}/{item}", get(quote))
        .route("/prices/{item}", get(price))
        .route("/uploads", get(uploads))
        .with_state(Arc::new(Prices { service, client, requests: Semaphore::new(16) }));
    println!("listening on {service}");
    axum::serve(listener, app).await
}
