//! libpq, `diesel` and the `postgres` crate, against PostgreSQL.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use diesel::RunQueryDsl;
use diesel::r2d2::ConnectionManager;
use diesel::sql_types::Integer;
use fiber_bridge::{Promise, fiber};
use integration_tests::{DEADLINE, eventually};
use postgres::{Client, NoTls};

use crate::overlap::{CALLS, alone, cancelled, hooked, one_worker, overlap};

#[link(name = "pq")]
unsafe extern "C" {
    fn PQconnectdb(settings: *const c_char) -> *mut c_void;
    fn PQexec(connection: *mut c_void, query: *const c_char) -> *mut c_void;
    fn PQntuples(result: *const c_void) -> c_int;
    fn PQgetvalue(result: *const c_void, row: c_int, column: c_int) -> *const c_char;
    fn PQclear(result: *mut c_void);
    fn PQfinish(connection: *mut c_void);
}

fn settings() -> String {
    format!(
        "host=127.0.0.1 port={} user=postgres sslmode=disable",
        super::port("HOOK_TEST_POSTGRES_PORT")
    )
}

struct Libpq(*mut c_void);

impl Libpq {
    fn connect() -> Libpq {
        Libpq::with(settings())
    }

    fn with(settings: String) -> Libpq {
        // SAFETY: the settings are a C string.
        Libpq(unsafe { PQconnectdb(CString::new(settings).unwrap().as_ptr()) })
    }

    /// The first value, if the query gives any rows.
    fn query(&self, text: &str) -> Option<usize> {
        // SAFETY: the connection is live, and the value is read before its result is freed.
        unsafe {
            let result = PQexec(self.0, CString::new(text).unwrap().as_ptr());
            let value =
                || CStr::from_ptr(PQgetvalue(result, 0, 0)).to_str().unwrap().parse().unwrap();
            let value = (PQntuples(result) > 0).then(value);
            PQclear(result);
            value
        }
    }
}

impl Drop for Libpq {
    fn drop(&mut self) {
        // SAFETY: this is the connection's last use.
        unsafe { PQfinish(self.0) };
    }
}

/// Holds up every [`slow`] query until it is dropped.
struct Gate(Libpq);

fn slow(answer: usize) -> String {
    format!("SELECT {answer}, pg_advisory_xact_lock_shared(1)")
}

impl Gate {
    fn close() -> Gate {
        let control = Libpq::connect();
        control.query("SELECT 0, pg_advisory_lock(1)").unwrap();
        Gate(control)
    }

    fn until_holding(&self, queries: usize) {
        let count = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        eventually("the queries are waiting", || self.0.query(count) == Some(queries));
    }

    fn open_for(self, queries: usize) {
        self.until_holding(queries);
    }
}

#[test]
fn libpq_calls_overlap() {
    alone(|| {
        let gate = Gate::close();
        overlap(|index| Libpq::connect().query(&slow(index)).unwrap(), || gate.open_for(CALLS));
    });
}

#[test]
fn libpq_never_returns_the_rows_of_a_cancelled_query() {
    alone(|| {
        let (runtime, gate, (answered, is_answered)) =
            (one_worker(), Gate::close(), Promise::pair());
        let (failed, has_failed) = Promise::pair();
        let fiber = runtime.spawn_fiber(|| {
            hooked(|| {
                let connection = Libpq::connect();
                failed.set_value(connection.query(&slow(1)));
                fiber::shield(|| {
                    fiber::block_on(is_answered).map(|()| connection.query("SELECT 2"))
                })
            })
        });
        gate.until_holding(1);
        fiber.cancel();
        assert_eq!(fiber::block_on(has_failed), Ok(None));
        drop(gate);
        // This has the lock only after the cancelled query has had it.
        drop(Gate::close());
        answered.set_value(());
        assert_eq!(fiber.join().unwrap(), Ok(None));
    });
}

fn postgres_query(index: usize) -> usize {
    let mut client = Client::connect(&settings(), NoTls).unwrap();
    client.query_one(&slow(index), &[]).unwrap().get::<_, i32>(0) as usize
}

/// Each client runs a tokio runtime, which marks the thread as its own across each wait.
#[test]
fn the_postgres_crate_overlaps() {
    alone(|| {
        let gate = Gate::close();
        overlap(postgres_query, || gate.open_for(CALLS));
    });
}

#[test]
fn libpq_calls_overlap_with_tls() {
    alone(|| {
        let gate = Gate::close();
        let call = |index| {
            Libpq::with(settings().replace("disable", "require")).query(&slow(index)).unwrap()
        };
        overlap(call, || gate.open_for(CALLS));
    });
}

#[test]
fn diesel_calls_queue_behind_r2d2() {
    const CONNECTIONS: usize = 10;
    alone(|| {
        let (gate, manager) =
            (Gate::close(), ConnectionManager::<diesel::PgConnection>::new(settings()));
        let pool = r2d2::Pool::builder().max_size(CONNECTIONS as u32).connection_timeout(DEADLINE);
        let pool = pool.build(manager).unwrap();
        let call = move |index| {
            let query = format!("{index} FROM pg_advisory_xact_lock_shared(1)");
            let query = diesel::select(diesel::dsl::sql::<Integer>(&query));
            query.get_result::<i32>(&mut pool.get().unwrap()).unwrap() as usize
        };
        overlap(call, || gate.open_for(CONNECTIONS));
    });
}

#[test]
fn a_cancelled_query_of_the_postgres_crate_fails_and_its_client_is_dropped() {
    alone(|| {
        let gate = Gate::close();
        let query =
            || Client::connect(&settings(), NoTls).unwrap().query_one(&slow(1), &[]).is_err();
        assert!(cancelled(query, || gate.until_holding(1)));
        drop(gate);
        // This has the lock only after the cancelled query has had it.
        drop(Gate::close());
    });
}
