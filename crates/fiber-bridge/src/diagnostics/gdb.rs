//! The table through which `gdb/fibers.py` finds fibers in a program that has no debug info.

use std::mem::offset_of;
use std::sync::atomic::AtomicUsize;

use crate::carrier::{HEAD_OFFSETS, registry};
use crate::job::{self, Header, JobKind, Options, WaitReason};

/// The script reads these words in order.
#[repr(C)]
struct Table {
    registry: &'static [AtomicUsize; 2],
    kind_words: &'static u8,
    reason_words: &'static u8,
    parked_mask: usize,
    head: [usize; 5],
    job: [usize; 7],
    name_in_options: usize,
    thread_in_options: usize,
}

// Two releases of this crate that can be linked together need two names: it ends with the version.
#[unsafe(export_name = "fiber_bridge_table_0_1")]
#[used]
static TABLE: Table = Table {
    registry: &registry::PUBLISHED,
    kind_words: &JobKind::WORDS.as_bytes()[0],
    reason_words: &WaitReason::WORDS.as_bytes()[0],
    parked_mask: job::PARKED,
    head: HEAD_OFFSETS,
    job: [
        offset_of!(Header, state),
        offset_of!(Header, id),
        offset_of!(Header, kind),
        offset_of!(Header, reason),
        offset_of!(Header, suspended_on),
        offset_of!(Header, site),
        offset_of!(Header, options),
    ],
    name_in_options: offset_of!(Options, name),
    thread_in_options: offset_of!(Options, thread),
};
