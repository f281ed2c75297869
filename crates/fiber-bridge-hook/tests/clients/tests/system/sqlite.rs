//! `rusqlite`.

use std::sync::mpsc;
use std::time::Duration;

use rusqlite::Connection;

use crate::overlap::{alone, hooked, one_worker};

#[test]
fn a_query_waits_for_a_lock_that_a_neighbour_releases() {
    alone(|| {
        let (runtime, file) = (one_worker(), tempfile::NamedTempFile::new().unwrap());
        let [holder, waiter] = [(); 2].map(|()| Connection::open(&file).unwrap());
        holder.execute_batch("BEGIN EXCLUSIVE; CREATE TABLE t AS SELECT 7 AS i").unwrap();
        waiter.busy_timeout(Duration::from_secs(1000)).unwrap();
        let (started, has_started) = mpsc::channel();
        let query = runtime.spawn_fiber(move || {
            started.send(()).unwrap();
            hooked(move || waiter.query_one("SELECT i FROM t", [], |row| row.get(0)))
        });
        has_started.recv().unwrap();
        runtime.spawn_fiber(move || holder.execute_batch("COMMIT"));
        assert_eq!(query.join().unwrap(), Ok(7));
    });
}
