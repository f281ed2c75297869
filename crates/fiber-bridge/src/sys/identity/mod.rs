//! A thread's identity without its kernel thread.
//!
//! All that makes code feel that it is on one particular thread hangs on the *thread pointer*: the
//! thread-locals of every language, `errno`, `pthread_self`, the id by which recursive locks know
//! their owner, and the state of a panic or a C++ exception. An [`Identity`] is a block of memory
//! that glibc takes for a thread's. A kernel thread *enters* it by pointing its thread pointer
//! there, and what it pointed at before is the identity's *home* for that time.
//!
//! `pointer` has the register, `glibc` finds out how this C library lays a thread out, `table` holds
//! the blocks, `borrowed` enters, leaves and ends them, and `self_test` decides whether all that
//! works here. On a platform that can have none, `unsupported` takes this file's place.
//!
//! The compiler assumes that the thread pointer never changes within a function. So a function
//! that changes it is never inlined, and reaches no thread-local itself.

mod borrowed;
mod glibc;
mod interposed;
mod pointer;
mod self_test;
mod table;

pub(crate) use borrowed::{Identity, at_home, current_number, prefetch};
#[cfg(feature = "tracing")]
pub(crate) use borrowed::{destroy_thread_locals, next_number};
pub use interposed::describe_threads_with;
pub(crate) use self_test::self_test;
