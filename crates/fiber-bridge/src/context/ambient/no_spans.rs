//! `spans.rs` without the `tracing` feature.

#[derive(Default)]
pub(crate) struct Spans {}

pub(crate) struct Aside;

impl Spans {
    #[inline]
    pub(crate) fn note_hosts(&self, _may_suspend: bool) {}

    #[inline]
    pub(crate) fn set_own_aside(&self) -> Aside {
        Aside
    }
}
