//! The places where synchronous code can run.

use std::panic;

use fiber_bridge::{JoinError, Runtime, fiber};

use crate::with_deadline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Fiber,
    /// An async task of ours, with no wrapper.
    Task,
    /// `Runtime::block_on` on a `use_caller` runtime.
    Caller,
    /// `fiber::run` on single-threaded tokio.
    Tokio,
    /// `fiber::host` on smol.
    Smol,
    /// `fiber::run` on `futures::executor`.
    Futures,
    Thread,
}

impl Host {
    pub const ALL: [Host; 7] = [
        Host::Fiber,
        Host::Task,
        Host::Caller,
        Host::Tokio,
        Host::Smol,
        Host::Futures,
        Host::Thread,
    ];

    /// Runs `test` there, with a deadline, and passes its panic on.
    pub fn run<T: Send + 'static>(self, test: impl FnOnce() -> T + Send + 'static) -> T {
        let ours =
            |use_caller| Runtime::builder().workers(2).use_caller(use_caller).build().unwrap();
        let resume = |error: JoinError| panic::resume_unwind(error.into_panic());
        with_deadline(move || match self {
            Host::Fiber => ours(false).spawn_fiber(test).join().unwrap_or_else(resume),
            Host::Task => ours(false).spawn(async { test() }).join().unwrap_or_else(resume),
            Host::Caller => ours(true).block_on(async { test() }),
            Host::Tokio => {
                let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
                tokio.unwrap().block_on(fiber::run(test))
            }
            Host::Smol => smol::block_on(fiber::host(async { test() })),
            Host::Futures => futures::executor::block_on(fiber::run(test)),
            Host::Thread => test(),
        })
    }
}

/// Makes a module of tests of each function, one for every [`Host`]. They get its attributes.
#[macro_export]
macro_rules! on_every_host {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        fn $name() $body

        mod $name {
            $crate::on_every_host!(@tests $name [$(#[$attribute])*]:
                fiber Fiber, task Task, caller Caller, tokio Tokio, smol Smol, futures Futures, thread Thread);
        }
    )*};
    (@tests $name:ident $attributes:tt: $($test:ident $host:ident),*) => {$(
        $crate::on_every_host!(@test $name $attributes $test $host);
    )*};
    (@test $name:ident [$($attribute:tt)*] $test:ident $host:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            $crate::Host::$host.run(super::$name);
        }
    };
}
