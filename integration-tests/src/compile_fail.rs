//! What must not compile, one claim a case. Each is a small change to this, which does:
//!
//! ```
//! use std::{mem, rc::Rc};
//! use fiber_bridge::{fiber, fiber_local, task};
//!
//! fn send(_: impl Send) {}
//! fiber_local!(inherit static INHERITED: u32 = 0);
//! fiber_local!(static LOCAL: Rc<u32> = Rc::new(0));
//!
//! let text = String::new();
//! assert_eq!(fiber::unblock(|| text.len()), 0);
//! assert_eq!(LOCAL.with(|local| **local), 0);
//! send(fiber::run(|| ()));
//! send(fiber::Coroutine::<(), ()>::new(|_, ()| drop(Rc::new(0))));
//! mem::forget(fiber::host(async move { text.len() }));
//! send(fiber::spawn(|| ()));
//! send(task::spawn(async {}));
//! ```
//!
//! The futures of `run` and `host` can be forgotten, so neither can borrow.
//!
//! ```compile_fail,E0373
//! let text = String::new();
//! std::mem::forget(fiber_bridge::fiber::run(|| text.len()));
//! ```
//!
//! ```compile_fail,E0373
//! let text = String::new();
//! std::mem::forget(fiber_bridge::fiber::host(async { text.len() }));
//! ```
//!
//! What goes to another thread, or comes back from one, is `Send`.
//!
//! ```compile_fail,E0277
//! let shared = std::rc::Rc::new(0);
//! fiber_bridge::fiber::spawn(move || drop(shared));
//! ```
//!
//! ```compile_fail,E0277
//! let shared = std::rc::Rc::new(0);
//! let _run = fiber_bridge::fiber::run(move || drop(shared));
//! ```
//!
//! ```compile_fail,E0277
//! let shared = std::rc::Rc::new(0);
//! let _host = fiber_bridge::fiber::host(futures::future::lazy(move |_| drop(shared)));
//! ```
//!
//! ```compile_fail,E0277
//! fiber_bridge::fiber::Coroutine::<(), _>::new(|yielder, ()| yielder.suspend(std::rc::Rc::new(0)));
//! ```
//!
//! ```compile_fail,E0277
//! fiber_bridge::task::spawn(async { std::rc::Rc::new(0) });
//! ```
//!
//! ```compile_fail,E0277
//! let shared = std::rc::Rc::new(0);
//! fiber_bridge::fiber::unblock(|| *shared);
//! ```
//!
//! ```compile_fail,E0277
//! fiber_bridge::fiber_local!(inherit static INHERITED: std::rc::Rc<u32> = std::rc::Rc::new(0));
//! ```
//!
//! A fiber-local cannot be borrowed beyond `with`.
//!
//! ```compile_fail
//! fiber_bridge::fiber_local!(static LOCAL: u32 = 0);
//! assert_eq!(*LOCAL.with(|local| local), 0);
//! ```
//!
//! Sharing thread-locals is `unsafe`.
//!
//! ```compile_fail,E0133
//! let _builder = fiber_bridge::Runtime::builder().share_thread_locals();
//! ```
