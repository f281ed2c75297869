//! What the integration tests share.

mod child;
mod deadline;
mod host;
pub mod process;

pub use child::{in_child, passes_in_child};
pub use deadline::{DEADLINE, eventually, with_deadline};
pub use host::Host;
