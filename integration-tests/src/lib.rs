//! What the integration tests share.

mod child;
#[cfg(doctest)]
mod compile_fail;
mod deadline;
mod example;
mod host;
pub mod kernel;
#[cfg(doctest)]
mod manual;
pub mod probe;
pub mod process;
pub mod target;
mod warnings;

pub use child::{in_child, passes_in_child};
pub use deadline::{DEADLINE, eventually, progresses_until, with_deadline};
pub use example::{Listening, example, example_with_features};
pub use host::Host;
pub use warnings::warnings;
