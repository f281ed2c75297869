//! `signal::Termination`. Each test signals a process of its own.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};

use fiber_bridge::fiber;
use fiber_bridge::signal::{Signal, Termination};
use integration_tests::{in_child, passes_in_child};
use tokio::signal::unix::{self, SignalKind};

use crate::fixture::{waiting, would_wait};

fn raise(signal: c_int) {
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

/// Installs a handler that blocks `SIGUSR1`, and returns the one that it replaces.
fn install(signal: c_int, handler: libc::sighandler_t, flags: c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid action, and each handler here has the type that its flags say.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler, flags);
        libc::sigaddset(&mut new.sa_mask, libc::SIGUSR1);
        assert_eq!(libc::sigaction(signal, &new, &mut old), 0);
        old
    }
}

/// A signal's handler, its flags, and whether it blocks `SIGUSR1`.
fn action(signal: c_int) -> (libc::sighandler_t, c_int, bool) {
    // SAFETY: zeroes are a valid action, and the call only fills it in.
    unsafe {
        let mut now: libc::sigaction = mem::zeroed();
        assert_eq!(libc::sigaction(signal, ptr::null(), &mut now), 0);
        (now.sa_sigaction, now.sa_flags, libc::sigismember(&now.sa_mask, libc::SIGUSR1) == 1)
    }
}

static CALLS: AtomicUsize = AtomicUsize::new(0);

fn counting_handler() -> libc::sighandler_t {
    extern "C" fn count(_: c_int) {
        CALLS.fetch_add(1, SeqCst);
    }
    count as extern "C" fn(c_int) as libc::sighandler_t
}

#[test]
fn after_the_last_listener_a_signal_ends_the_process() {
    let output = in_child(|| {
        // A background job starts with it ignored.
        install(libc::SIGINT, libc::SIG_DFL, 0);
        let [first, mut last] = [(); 2].map(|()| Termination::new().unwrap());
        drop(first);
        raise(libc::SIGINT);
        println!("survived {}", last.wait().unwrap());
        drop(last);
        raise(libc::SIGINT);
    });
    assert!(String::from_utf8_lossy(&output.stdout).contains("survived SIGINT"));
    assert_eq!(output.status.signal(), Some(libc::SIGINT));
}

#[test]
fn the_users_handler_is_called_as_it_was_installed_and_is_put_back() {
    passes_in_child(|| {
        install(libc::SIGINT, counting_handler(), libc::SA_ONSTACK | libc::SA_NODEFER);
        install(libc::SIGTERM, libc::SIG_IGN, 0);
        let before = [libc::SIGINT, libc::SIGTERM].map(action);
        for round in 1..20 {
            let mut termination = Termination::new().unwrap();
            let (_, flags, has_mask) = action(libc::SIGINT);
            assert_eq!((flags & !libc::SA_SIGINFO, has_mask), (before[0].1, true));
            raise(libc::SIGINT);
            assert_eq!(termination.wait().unwrap(), Signal::Interrupt);
            assert_eq!(CALLS.load(SeqCst), round);
            drop(termination);
            assert_eq!([libc::SIGINT, libc::SIGTERM].map(action), before);
        }
    });
}

#[test]
fn a_handler_for_one_signal_only_is_used_up() {
    passes_in_child(|| {
        install(libc::SIGINT, counting_handler(), libc::SA_RESETHAND);
        let termination = Termination::new().unwrap();
        raise(libc::SIGINT);
        raise(libc::SIGINT);
        drop(termination);
        assert_eq!((CALLS.load(SeqCst), action(libc::SIGINT).0), (1, libc::SIG_DFL));
    });
}

#[test]
fn a_handler_that_is_installed_meanwhile_stays_and_shares_the_signal() {
    passes_in_child(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let early = Termination::new().unwrap();
        let mut theirs = tokio.block_on(async { unix::signal(SignalKind::terminate()) }).unwrap();
        drop(early);
        for _ in 0..20 {
            raise(libc::SIGTERM);
            tokio.block_on(theirs.recv()).unwrap();

            let mut late = Termination::new().unwrap();
            raise(libc::SIGTERM);
            tokio.block_on(theirs.recv()).unwrap();
            assert_eq!(late.wait().unwrap(), Signal::Terminate);
            assert!(would_wait(late.wait_async()), "one signal counts once");
        }
    });
}
