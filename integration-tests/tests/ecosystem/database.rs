//! A synchronous trait over sqlx, behind tower.

use std::sync::Arc;
use std::time::Duration;

use fiber_bridge::fiber;
use integration_tests::with_deadline;
use sqlx::sqlite::{SqlitePool, SqlitePoolOptions};
use tokio::sync::mpsc;
use tower::timeout::Timeout;
use tower::timeout::error::Elapsed;
use tower::{ServiceExt, service_fn};

use crate::single_threaded_tokio;

trait Directory: Send + Sync {
    fn name_of(&self, id: i64) -> sqlx::Result<String>;
}

impl Directory for SqlitePool {
    fn name_of(&self, id: i64) -> sqlx::Result<String> {
        fiber::block_on(
            sqlx::query_scalar("SELECT name FROM users WHERE id = ?").bind(id).fetch_one(self),
        )
    }
}

/// It has one connection, so a query waits while that is taken.
async fn database() -> SqlitePool {
    let options =
        SqlitePoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(3600));
    let pool = options.connect("sqlite::memory:").await.unwrap();
    let schema = "CREATE TABLE users (id INTEGER, name TEXT); INSERT INTO users VALUES (1, 'Ada'), (2, 'Alan')";
    sqlx::raw_sql(schema).execute(&pool).await.unwrap();
    pool
}

#[test]
fn a_synchronous_method_runs_queries_from_many_fibers() {
    with_deadline(|| {
        single_threaded_tokio().block_on(async {
            let directory: Arc<dyn Directory> = Arc::new(database().await);
            let ask = |id| {
                let directory = directory.clone();
                fiber::spawn(move || directory.name_of(id))
            };
            let asked: Vec<_> = (0..50).map(|index| ask(1 + index % 2)).collect();
            for (answer, name) in asked.into_iter().zip(["Ada", "Alan"].iter().cycle()) {
                assert_eq!(answer.await.unwrap().unwrap(), *name);
            }
            assert!(matches!(ask(3).await.unwrap(), Err(sqlx::Error::RowNotFound)));
        });
    });
}

#[test]
fn a_tower_timeout_cancels_the_fiber_in_its_query() {
    /// Says whether its fiber was unwinding when it ended.
    struct Witness(mpsc::UnboundedSender<bool>);

    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.send(std::thread::panicking()).unwrap();
        }
    }

    with_deadline(|| {
        single_threaded_tokio().block_on(async {
            let (pool, (ended, mut endings)) = (database().await, mpsc::unbounded_channel());
            let service = service_fn(|id| {
                let (pool, witness) = (pool.clone(), Witness(ended.clone()));
                let (started, has_started) = std::sync::mpsc::channel();
                let query = fiber::spawn(move || {
                    let _witness = witness;
                    started.send(()).unwrap();
                    pool.name_of(id).unwrap()
                });
                // However late the fiber starts, the timeout finds it in its query.
                has_started.recv().unwrap();
                query.cancel_on_drop()
            });

            let taken = pool.acquire().await.unwrap();
            let late = Timeout::new(service, Duration::from_millis(20)).oneshot(1).await;
            assert!(late.unwrap_err().is::<Elapsed>());
            assert_eq!(endings.recv().await, Some(true));

            drop(taken);
            assert_eq!(
                Timeout::new(service, Duration::from_secs(3600)).oneshot(2).await.unwrap(),
                "Alan"
            );
            assert_eq!(endings.recv().await, Some(false));
        });
    });
}
