//! A select waits for the first of several channel operations. What is public here is for the
//! macros.
//!
//! `syntax` has the macros and `arms` the list of operations that they build. `dynamic` has
//! [`Select`], whose list is built at run time. `choose` is the procedure that both follow.

#![allow(missing_debug_implementations, reason = "only the macros name these")]

mod arms;
mod choose;
mod dynamic;
mod selected;
mod syntax;

pub use futures::future::Either;

use self::arms::ArmList;
pub use self::arms::{RecvArm, SendArm};
pub use self::choose::Otherwise;
use self::choose::{choose, shuffle};
pub use self::dynamic::Select;
pub use self::selected::SelectedOperation;
use crate::context::block_on;

/// The select of a macro.
pub struct Fixed<A, const N: usize> {
    arms: A,
    /// The order in which the arms are tried.
    order: [usize; N],
}

impl<A: ArmList, const N: usize> Fixed<A, N> {
    /// `count` has an element for each arm.
    pub fn biased(arms: A, count: [(); N]) -> Self {
        let _ = count;
        Self { arms, order: std::array::from_fn(|index| index) }
    }

    pub fn fair(arms: A, count: [(); N]) -> Self {
        let mut select = Self::biased(arms, count);
        shuffle(&mut select.order);
        select
    }

    #[track_caller]
    pub fn run(mut self, otherwise: Otherwise) -> A::Outcome {
        block_on(choose(&mut self.arms, &self.order, otherwise, true));
        self.arms.finish()
    }

    pub async fn run_async(mut self, otherwise: Otherwise) -> A::Outcome {
        choose(&mut self.arms, &self.order, otherwise, false).await;
        self.arms.finish()
    }
}
