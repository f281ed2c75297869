//! `env_logger`, which holds a lock while it writes to a socket that is full.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use log::{Level, LevelFilter, Log, Record};

use crate::overlap::{Arrivals, CALLS, alone, overlap};

const REPEATS: usize = 5000;

#[test]
fn lines_arrive_whole() {
    alone(|| {
        let ((near, far), arrivals) = (UnixStream::pair().unwrap(), Arrivals::default());
        let mut builder = env_logger::Builder::new();
        builder.filter_level(LevelFilter::Info).target(env_logger::Target::Pipe(Box::new(near)));
        builder.format(|out, record| writeln!(out, "{}", record.args()));
        let (logger, all) = (Arc::new(builder.build()), arrivals.clone());
        let line = |index: usize| format!("{index:04}").repeat(REPEATS);
        let call = move |index| {
            arrivals.note();
            logger.log(
                &Record::builder().level(Level::Info).args(format_args!("{}", line(index))).build(),
            );
            index
        };
        overlap(call, || {
            all.until_all();
            let mut lines: Vec<_> =
                BufReader::new(far).lines().take(CALLS).map(Result::unwrap).collect();
            lines.sort();
            assert!(lines.into_iter().eq((0..CALLS).map(line)));
        });
    });
}
