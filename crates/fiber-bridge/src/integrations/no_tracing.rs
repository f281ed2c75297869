//! What stands in for `tracing` without that feature.

pub(super) enum Span {}

impl Span {
    pub(super) fn may_be_current() -> bool {
        false
    }

    pub(super) fn current() -> Option<Span> {
        None
    }

    pub(super) fn enter(&self) -> impl Sized {}
}

pub(crate) fn has_room() -> bool {
    true
}

pub(crate) unsafe fn prepare_identity(_number: usize) -> bool {
    false
}
