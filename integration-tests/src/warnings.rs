//! What the library logs.

use std::sync::mpsc::{self, Receiver, Sender};

struct Logger(Sender<String>);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let _nobody_listens = self.0.send(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Every warning from now on. A process has one logger, so this belongs in a child.
pub fn warnings() -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    log::set_logger(Box::leak(Box::new(Logger(sender)))).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    receiver
}
