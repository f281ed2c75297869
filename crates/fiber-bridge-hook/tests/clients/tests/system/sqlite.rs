//! `rusqlite`, which sleeps and tries again while another connection has its lock.

use integration_tests::DEADLINE;
use rusqlite::Connection;

use crate::overlap::{Arrivals, alone, overlap};

#[test]
fn queries_wait_out_a_busy_database() {
    alone(|| {
        let (file, arrivals) = (tempfile::NamedTempFile::new().unwrap(), Arrivals::default());
        let (holder, path, all) =
            (Connection::open(&file).unwrap(), file.path().to_owned(), arrivals.clone());
        holder.execute_batch("BEGIN EXCLUSIVE; CREATE TABLE t AS SELECT 1 AS one").unwrap();
        let call = move |index: usize| {
            let connection = Connection::open(&path).unwrap();
            connection.busy_timeout(DEADLINE).unwrap();
            arrivals.note();
            connection.query_one("SELECT one * ? FROM t", [index], |row| row.get(0)).unwrap()
        };
        overlap(call, || {
            all.until_all();
            holder.execute_batch("COMMIT").unwrap();
        });
    });
}
