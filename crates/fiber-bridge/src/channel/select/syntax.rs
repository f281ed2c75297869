//! The `select!` macros parse their arms, run one select, and match on its outcome.

/// Waits until one of several channel operations can happen, and carries out only that one.
///
/// | Arm | Runs its body when |
/// |---|---|
/// | `recv(receiver) -> result => body` | a message was received, or the channel is disconnected |
/// | `send(sender, message) -> result => body` | the message was sent, or the channel is disconnected |
/// | `default(timeout) => body` | no other arm could happen within `timeout` |
/// | `default => body` | no other arm can happen now |
///
/// Among arms that are ready, one is picked at random. `message` is evaluated only if its arm is
/// chosen, so a message that was not sent is still the caller's. Keep that expression quick: on a
/// rendezvous channel a receiver is waiting for it.
///
/// ```
/// use std::time::Duration;
/// use fiber_bridge::channel::{self, select};
///
/// let (busy, _busy_queue) = channel::bounded(0);
/// let (idle, idle_queue) = channel::bounded(1);
/// let (_quit, quitting) = channel::unbounded::<()>();
///
/// let job = String::from("resize");
/// select! {
///     send(busy, job) -> sent => sent.unwrap(),
///     send(idle, job) -> sent => sent.unwrap(),
///     recv(quitting) -> _ => println!("dropping {job}"),
///     default(Duration::from_secs(1)) => println!("nobody took {job}"),
/// }
/// assert_eq!(idle_queue.recv().unwrap(), "resize");
/// ```
///
/// There is at most one `default`:
///
/// ```compile_fail
/// fiber_bridge::channel::select! {
///     default => (),
///     default(std::time::Duration::ZERO) => (),
/// }
/// ```
///
/// The arm that sends a message has given it away:
///
/// ```compile_fail,E0382
/// let (sender, _receiver) = fiber_bridge::channel::unbounded();
/// let job = String::new();
/// fiber_bridge::channel::select! {
///     send(sender, job) -> _ => drop(job),
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __channel_select {
    ($($arms:tt)*) => { $crate::__select!(@arm (fair run) [] [] $($arms)*) };
}

/// [`select!`](crate::channel::select) that picks the first arm that is ready.
///
/// ```
/// use fiber_bridge::channel::{self, select_biased};
///
/// let (urgent, urgent_queue) = channel::unbounded();
/// let (routine, routine_queue) = channel::unbounded();
/// routine.send("sweep").unwrap();
/// urgent.send("fire").unwrap();
///
/// let next = select_biased! {
///     recv(urgent_queue) -> job => job,
///     recv(routine_queue) -> job => job,
/// };
/// assert_eq!(next, Ok("fire"));
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __channel_select_biased {
    ($($arms:tt)*) => { $crate::__select!(@arm (biased run) [] [] $($arms)*) };
}

/// [`select!`](crate::channel::select) for async code. It awaits by itself.
///
/// # Cancel safety
///
/// If the enclosing future is dropped while this waits, nothing has been sent or received.
///
/// ```
/// use fiber_bridge::channel::{self, select_async};
///
/// let (sender, receiver) = channel::bounded(0);
/// let task = fiber_bridge::task::spawn(async move {
///     select_async! {
///         recv(receiver) -> number => number.ok(),
///         default(std::time::Duration::from_secs(60)) => None,
///     }
/// });
/// sender.send(7).unwrap();
/// assert_eq!(task.join().unwrap(), Some(7));
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __channel_select_async {
    ($($arms:tt)*) => { $crate::__select!(@arm (fair run_async await) [] [] $($arms)*) };
}

/// [`select_biased!`](crate::channel::select_biased) for async code. It awaits by itself.
#[doc(hidden)]
#[macro_export]
macro_rules! __channel_select_biased_async {
    ($($arms:tt)*) => { $crate::__select!(@arm (biased run_async await) [] [] $($arms)*) };
}

/// Parses arms into `[operations] [default]`, then emits the select and a match on its outcome.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    // One arm, whose comma is optional at the end and after a block.
    (@arm $mode:tt $ops:tt $default:tt
        $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $body:expr $(, $($rest:tt)*)?
    ) => {
        $crate::__select!(@add $mode $ops $default
            ($kind ($($($args)*)?) $($result)?) $body; $($($rest)*)?)
    };
    (@arm $mode:tt $ops:tt $default:tt
        $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $body:block $($rest:tt)*
    ) => {
        $crate::__select!(@add $mode $ops $default
            ($kind ($($($args)*)?) $($result)?) $body; $($rest)*)
    };
    (@arm $mode:tt $ops:tt []) => {
        $crate::__select!(@emit $mode $ops (Wait) ::core::unreachable!())
    };
    (@arm $mode:tt $ops:tt [$otherwise:tt $body:expr]) => {
        $crate::__select!(@emit $mode $ops $otherwise $body)
    };

    (@add $mode:tt [$($ops:tt)*] $default:tt
        (recv ($receiver:expr $(,)?) $result:pat) $body:expr; $($rest:tt)*
    ) => {
        $crate::__select!(@arm $mode [$($ops)* (RecvArm $receiver, [] $result => $body)]
            $default $($rest)*)
    };
    (@add $mode:tt [$($ops:tt)*] $default:tt
        (send ($sender:expr, $message:expr $(,)?) $result:pat) $body:expr; $($rest:tt)*
    ) => {
        $crate::__select!(@arm $mode [$($ops)* (SendArm $sender, [$message] $result => $body)]
            $default $($rest)*)
    };
    (@add $mode:tt $ops:tt [] (default ()) $body:expr; $($rest:tt)*) => {
        $crate::__select!(@arm $mode $ops [(GiveUp) $body] $($rest)*)
    };
    (@add $mode:tt $ops:tt [] (default ($timeout:expr $(,)?)) $body:expr; $($rest:tt)*) => {
        $crate::__select!(@arm $mode $ops [(WaitFor($timeout)) $body] $($rest)*)
    };

    // The arms borrow their channels only in the first statement, so a body may reassign them.
    (@emit ($order:ident $run:ident $($await:tt)?) [$($op:tt)*] ($($otherwise:tt)*) $default:expr) => {{
        let outcome = $crate::channel::__select::Fixed::$order(
            $crate::__select!(@list $($op)*),
            [$($crate::__select!(@unit $op)),*],
        )
        .$run($crate::channel::__select::Otherwise::$($otherwise)*)$(.$await)?;
        $crate::__select!(@match outcome, $default; $($op)*)
    }};
    (@unit $op:tt) => { () };
    (@list) => { () };
    (@list ($arm:ident $channel:expr, $($ignored:tt)*) $($rest:tt)*) => {
        ($crate::channel::__select::$arm::new(&$channel), $crate::__select!(@list $($rest)*))
    };
    (@match $outcome:ident, $default:expr;) => {
        match $outcome {
            () => $default,
        }
    };
    (@match $outcome:ident, $default:expr;
        ($arm:ident $channel:expr, [$($message:expr)?] $result:pat => $body:expr) $($rest:tt)*
    ) => {
        match $outcome {
            $crate::channel::__select::Either::Left(chosen) => {
                let $result = chosen $(.send($message))?;
                $body
            }
            $crate::channel::__select::Either::Right(outcome) => {
                $crate::__select!(@match outcome, $default; $($rest)*)
            }
        }
    };

    ($($unparsed:tt)*) => {
        ::core::compile_error!(
            "expected arms `recv(receiver) -> result => body` or \
             `send(sender, message) -> result => body`, \
             and at most one `default => body` or `default(timeout) => body`"
        )
    };
}
