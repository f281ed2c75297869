//! The `redis` crate and hiredis, against redis-server.

use std::ffi::{CString, c_char, c_int, c_void};

use fiber_bridge::fiber;
use integration_tests::{DEADLINE, eventually};
use redis::{Commands, Connection};

use crate::overlap::{CALLS, alone, cancelled, overlap};

fn connect() -> Connection {
    let address = ("127.0.0.1", super::port("HOOK_TEST_REDIS_PORT"));
    redis::Client::open(address).unwrap().get_connection().unwrap()
}

fn until_blocked(clients: usize) {
    let mut control = connect();
    eventually("the clients are blocked", || {
        let info: String = redis::cmd("INFO").arg("clients").query(&mut control).unwrap();
        info.contains(&format!("blocked_clients:{clients}\r"))
    });
}

/// Gives each client its index, once all are waiting for one.
fn release() {
    release_when_blocked(CALLS);
}

fn release_when_blocked(clients: usize) {
    until_blocked(clients);
    let mut control = connect();
    (0..CALLS).for_each(|index| control.rpush(index, index).unwrap());
}

#[test]
fn redis_calls_overlap() {
    let call = |index| connect().blpop::<_, (usize, usize)>(index, 0.0).unwrap().1;
    alone(move || overlap(call, release));
}

#[test]
fn a_cancelled_redis_connection_answers_nothing_more() {
    let calls = || {
        let mut connection = connect();
        let first = connection.blpop::<_, (String, usize)>("never", 0.0);
        (first.is_err(), fiber::shield(|| connection.ping::<String>()).is_err())
    };
    alone(move || {
        assert_eq!(cancelled(calls, || until_blocked(1)), (true, true));
        until_blocked(0);
    });
}

#[link(name = "hiredis")]
unsafe extern "C" {
    fn redisConnect(host: *const c_char, port: c_int) -> *mut c_void;
    fn redisCommand(context: *mut c_void, format: *const c_char, ...) -> *mut Reply;
    fn freeReplyObject(reply: *mut Reply);
    fn redisFree(context: *mut c_void);
}

/// The start of a `redisReply`, which is the same in every version.
#[repr(C)]
struct Reply {
    kind: c_int,
    integer: i64,
}

struct Hiredis(*mut c_void);

impl Hiredis {
    fn connect() -> Hiredis {
        // SAFETY: the host is a C string.
        Hiredis(unsafe {
            redisConnect(c"127.0.0.1".as_ptr(), super::port("HOOK_TEST_REDIS_PORT").into())
        })
    }

    /// The reply's integer, if there is a reply.
    fn command(&self, text: &str) -> Option<i64> {
        let text = CString::new(text).unwrap();
        // SAFETY: the context is live, no text here has a `%`, and the reply is freed once.
        unsafe {
            let reply = redisCommand(self.0, text.as_ptr());
            let integer = reply.as_ref()?.integer;
            freeReplyObject(reply);
            Some(integer)
        }
    }
}

impl Drop for Hiredis {
    fn drop(&mut self) {
        // SAFETY: this is the context's last use.
        unsafe { redisFree(self.0) };
    }
}

#[test]
fn hiredis_calls_overlap() {
    let call = |index| {
        let client = Hiredis::connect();
        client.command(&format!("BLPOP {index} 0")).unwrap();
        client.command(&format!("SET sum-{index} 0")).unwrap();
        client.command(&format!("INCRBY sum-{index} {index}")).unwrap() as usize
    };
    alone(move || overlap(call, release));
}

#[test]
fn a_cancelled_hiredis_connection_answers_nothing_more() {
    let calls = || {
        let client = Hiredis::connect();
        (client.command("BLPOP never 0"), fiber::shield(|| client.command("PING")))
    };
    alone(move || {
        assert_eq!(cancelled(calls, || until_blocked(1)), (None, None));
        until_blocked(0);
    });
}

#[test]
fn redis_calls_queue_behind_r2d2() {
    const CONNECTIONS: usize = 20;
    alone(|| {
        let client = redis::Client::open(("127.0.0.1", super::port("HOOK_TEST_REDIS_PORT")));
        let pool = r2d2::Pool::builder().max_size(CONNECTIONS as u32).connection_timeout(DEADLINE);
        let pool = pool.build(client.unwrap()).unwrap();
        let call =
            move |index| pool.get().unwrap().blpop::<_, (usize, usize)>(index, 0.0).unwrap().1;
        overlap(call, || release_when_blocked(CONNECTIONS));
    });
}
