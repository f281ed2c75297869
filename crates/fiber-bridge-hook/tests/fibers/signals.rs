//! Hooked calls in signal handlers.

use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use fiber_bridge::fiber;
use integration_tests::passes_in_child;
use libc::{SIGUSR1, c_int, sighandler_t};

use crate::fixture::*;

unsafe extern "C" {
    fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t;
}

/// It sets `SA_NODEFER`, so that no signal mask gives the handler away.
unsafe extern "C" fn by_action(number: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: all zeros are a valid action, and the caller vouches for the handler.
    unsafe {
        let mut old: libc::sigaction = mem::zeroed();
        let new = libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_NODEFER, ..old };
        assert_eq!(libc::sigaction(number, &new, &mut old), 0);
        old.sa_sigaction
    }
}

/// How a read of a quiet socket ends in a cancelled fiber, which shows whether it was hooked.
fn quiet_read(before: impl FnOnce(c_int) + Send + 'static) -> Result<Option<u8>, i32> {
    in_fiber(|| {
        let (near, _far) = tcp();
        near.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let reader = blocked_in(move || {
            while !fiber::is_cancelled() {
                fiber::yield_now();
            }
            before(std::os::fd::AsRawFd::as_raw_fd(&near));
            read_byte(&near)
        });
        reader.cancel();
        reader.join().unwrap()
    })
}

#[test]
fn a_call_in_a_handler_is_the_real_one_however_that_was_installed() {
    static SHARED: AtomicI32 = AtomicI32::new(0);
    extern "C" fn handler(_: c_int) {
        // SAFETY: the buffer holds one byte, and the address is this thread's `errno`.
        unsafe {
            libc::read(SHARED.load(SeqCst), [0_u8].as_mut_ptr().cast(), 1);
            SHARED.store(*libc::__errno_location(), SeqCst);
        }
    }

    passes_in_child(|| {
        let handler = handler as *const () as usize;
        for install in [by_action, libc::signal, bsd_signal, sysv_signal, __sysv_signal, sigset] {
            // SAFETY: the handler only reads a socket of this test's.
            let afterwards = quiet_read(move |fd| unsafe {
                install(SIGUSR1, handler);
                assert_eq!(install(SIGUSR1, handler), handler, "the program sees its own handler");
                SHARED.store(fd, SeqCst);
                libc::raise(SIGUSR1);
            });
            assert_eq!((SHARED.load(SeqCst), afterwards), (libc::EAGAIN, Err(libc::ECANCELED)));
        }
    });
}

#[test]
fn handlers_that_sleep_and_close_may_interrupt_anything() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handler(_: c_int) {
        // SAFETY: these calls take no pointer, and the descriptor is new.
        unsafe {
            let errno = *libc::__errno_location();
            libc::poll(ptr::null_mut(), 0, 0);
            libc::usleep(1);
            libc::close(libc::dup(2));
            *libc::__errno_location() = errno;
        }
        HANDLED.fetch_add(1, SeqCst);
    }

    passes_in_child(|| {
        // SAFETY: the handler makes only calls that are safe there.
        unsafe { libc::signal(SIGUSR1, handler as *const () as usize) };
        let (near, far) = UnixStream::pair().unwrap();
        let (runtime, target) = (one_worker(), &*Box::leak(Box::new(AtomicI32::new(0))));
        let volley = |fd: c_int| {
            // SAFETY: the buffers hold one byte, and each descriptor is its fiber's own.
            move || unsafe {
                while HANDLED.load(SeqCst) < 300 {
                    target.store(libc::gettid(), SeqCst);
                    libc::write(fd, b"x".as_ptr().cast(), 1);
                    libc::read(fd, [0_u8].as_mut_ptr().cast(), 1);
                    fiber::spawn(|| {});
                }
                libc::close(fd);
            }
        };
        let players = [near, far].map(|end| volley(end.into_raw_fd()));
        let players = players.map(|player| runtime.spawn_fiber(move || hooked(player)));
        let start = Instant::now();
        while !players.iter().all(|player| player.is_finished()) {
            assert!(start.elapsed() < integration_tests::DEADLINE);
            // SAFETY: the signal goes to a thread of this process, which has a handler for it.
            unsafe {
                libc::syscall(libc::SYS_tgkill, libc::getpid(), target.load(SeqCst), SIGUSR1)
            };
            thread::sleep(Duration::from_micros(200));
        }
        players.into_iter().for_each(|player| player.join().unwrap());
    });
}

#[test]
fn with_more_handlers_than_can_be_wrapped_calls_hold_their_threads() {
    let log = passes_in_child(|| {
        for handler in (4096..4096 + 500).chain([libc::SIG_DFL]) {
            // SAFETY: the signal is never sent.
            let last = unsafe { libc::signal(SIGUSR1, handler) };
            assert!([libc::SIG_DFL, handler.wrapping_sub(1), 4595].contains(&last));
        }
        assert_eq!([(); 2].map(|()| quiet_read(|_| {})), [Err(libc::EAGAIN); 2]);
    });
    assert_eq!(log.matches("too many signal handlers").count(), 1, "{log}");
}

#[test]
fn a_signalfd_hears_a_signal_for_the_process_while_a_neighbour_holds_the_worker() {
    extern "C" fn block() {
        // SAFETY: the set is valid for each call.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &only(libc::SIGRTMAX()), ptr::null_mut()) };
    }
    // Every thread must block it, and so the main one before it starts any.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static BLOCK: extern "C" fn() = block;

    fn only(signal: c_int) -> libc::sigset_t {
        // SAFETY: all zeros are an empty set.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, signal);
            set
        }
    }

    // SAFETY: each pointer is valid for its call, and the signal is blocked.
    let events = in_fiber(|| unsafe {
        let (signals, epoll) =
            (libc::signalfd(-1, &only(libc::SIGRTMAX()), 0), libc::epoll_create1(0));
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, signals, &mut event);
        let waiter = blocked_in(move || libc::epoll_wait(epoll, &mut event, 1, -1));
        libc::kill(libc::getpid(), libc::SIGRTMAX());
        while !waiter.is_finished() {
            std::hint::spin_loop();
        }
        waiter.join().unwrap()
    });
    assert_eq!(events, 1);
}
