//! The table through which `gdb/fibers.py` finds fibers in a program that has no debug info.

use std::mem::offset_of;
use std::sync::atomic::AtomicUsize;

use super::job::Header;
use super::{JobKind, Options, WaitReason, state};
use crate::stack::{HEAD_OFFSETS, roster};

/// The script reads these words in order.
#[repr(C)]
struct Table {
    roster: &'static [AtomicUsize; 2],
    kind_words: &'static u8,
    reason_words: &'static u8,
    parked_mask: usize,
    head: [usize; 5],
    job: [usize; 7],
    name_in_options: usize,
}

// Two releases of this crate that can be linked together need two names: it ends with the version.
#[unsafe(export_name = "fiber_bridge_table_0_1")]
#[used]
static TABLE: Table = Table {
    roster: &roster::PUBLISHED,
    kind_words: &JobKind::WORDS.as_bytes()[0],
    reason_words: &WaitReason::WORDS.as_bytes()[0],
    parked_mask: state::PARKED,
    head: HEAD_OFFSETS,
    job: [
        offset_of!(Header, state),
        offset_of!(Header, id),
        offset_of!(Header, kind),
        offset_of!(Header, reason),
        offset_of!(Header, worker),
        offset_of!(Header, site),
        offset_of!(Header, options),
    ],
    name_in_options: offset_of!(Options, name),
};
