//! `signal::Termination`. Each test signals a process of its own.

use std::time::Duration;

use fiber_bridge::fiber;
use fiber_bridge::signal::{Signal, Termination};
use integration_tests::passes_in_child;

use crate::fixture::waiting;

fn raise(signal: libc::c_int) {
    // SAFETY: `raise` has no preconditions.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

#[test]
fn every_listener_is_woken() {
    passes_in_child(|| {
        for (number, signal) in
            [(libc::SIGINT, Signal::Interrupt), (libc::SIGTERM, Signal::Terminate)]
        {
            let listeners =
                [(); 2].map(|()| waiting(|| Termination::new().unwrap().wait().unwrap()));
            raise(number);
            assert_eq!(listeners.map(|listener| listener.join().unwrap()), [signal; 2]);
        }
    });
}

#[test]
fn signals_that_come_between_waits_are_kept() {
    passes_in_child(|| {
        let mut termination = Termination::new().unwrap();
        raise(libc::SIGINT);
        raise(libc::SIGTERM);
        assert_eq!(termination.wait().unwrap(), Signal::Interrupt);
        assert_eq!(termination.wait().unwrap(), Signal::Terminate);
        assert!(fiber::timeout(Duration::from_millis(5), || termination.wait()).is_err());
    });
}
